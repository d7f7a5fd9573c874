/* Seeded random models and placements, for the promise that placement does not change the numbers. */
#pragma once

#include "base/vec.h"

typedef struct {
    const char *text; /* the model file */
    StringVec nodes;
} RandomNet;

/* Small and well conditioned, so that rounding stays far below any real mistake. */
RandomNet random_net(uint64_t seed, bool has_transformer);

/* The devices that placements are drawn from, such as "cpu:3" or "1/cpu:0", and flags that all of them get.
 */
typedef struct {
    const char *devices[8];
    const char *flags; /* may be NULL */
} Machines;

/* Flags for the command line. */
const char *random_placement(const RandomNet *net, const Machines *machines, uint64_t seed);

/* Trains the net of this seed on one device and under random placements, and compares the runs. */
void check_random_net(uint64_t seed, const Machines *machines);
