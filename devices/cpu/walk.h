/* How loops step through tensors that are broadcast, sliced or transposed. */
#pragma once

#include "graph/shape.h"

enum { WALK_OUT, WALK_FIRST, WALK_SECOND, WALK_OPERANDS };

/* A strided iteration over up to three tensors at once. Strides are in elements, and 0 along a dimension that
 * is broadcast. */
typedef struct {
    int rank;
    int64_t dims[MAX_RANK];
    int64_t strides[MAX_RANK][WALK_OPERANDS];
} Walk;
