/* A pass over some inputs of a dataset, in the order of its rows, without a plan. */
#pragma once

#include "data/dataset.h"

typedef struct {
    int input;
    bool is_raw; /* in the data's own units, not as the net sees it */
    int64_t elements;
    const double *row; /* during a visit */
    double *block;
} ScannedInput;

/* Start with the first three set. */
typedef struct {
    Arena *arena;
    const Dataset *dataset;
    int threads; /* the most; 0: one for each core */
    VEC(ScannedInput *) inputs;
} InputScan;

/* Before the first pass. An input is read once, however often it is asked for. */
ScannedInput *scan_input(InputScan *scan, int input, bool is_raw);
/* Blocks, and visits each row on the caller's thread. Does nothing without inputs. */
bool scan_rows(InputScan *scan, void (*visit)(void *context, int64_t row), void *context, Error *error);
