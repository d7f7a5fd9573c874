/* One node, run by the CPU in memory of its own, for a device that has no kernel for it. */
#pragma once

#include "devices/backend.h"

/* Its Kernel.method. */
#define STAND_IN_METHOD "on the CPU"

typedef struct StandIn StandIn;

typedef struct {
    void *address;
    size_t size;
} HostBytes;

/* Borrows the CPU's context, and the node's settings. */
StandIn *stand_in_make(Context *cpu, const Block *block, const Node *node, Error *error);
void stand_in_free(StandIn *stand_in);

/* Where to put an input, or find an output. */
HostBytes stand_in_operand(const StandIn *stand_in, bool is_output, int index);
bool stand_in_run(const StandIn *stand_in, Error *error);
