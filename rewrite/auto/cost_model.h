/* The cost model: an op is so much work of each kind, and a device does each kind at its own rate. */
#pragma once

#include "graph/cluster.h"
#include "graph/op.h"

typedef struct {
    double amounts[WORK_KIND_COUNT];
} OpCost;

/* Zero for the engine's own ops, and for those that only alias their input. */
OpCost node_cost(const Block *block, const Node *node);

/* Of the bytes that count as WORK_MEMORY_BYTES, moves to WORK_CACHED_BYTES what its launches find in a cache.
 */
OpCost with_cached_bytes(OpCost cost);

void op_cost_add(OpCost *sum, OpCost term);
void op_cost_add_times(OpCost *sum, OpCost term, double factor);
double op_cost_seconds(OpCost cost, Speed speed);
