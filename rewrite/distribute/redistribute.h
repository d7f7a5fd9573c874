/* The one way from a sharding to another, along any axis of the grid: rows' sums, features, gradients and
 * sharded weights all go through it. */
#pragma once

#include "graph/sharding/sharding.h"
#include "rewrite/distribute/physical.h"

/* Tensors that travel together, among the devices along one axis. */
typedef struct {
    const Group *group;
    const Value *tensors; /* the name, type, kind and shape of each, when it is whole */
    int count;
    const int64_t *bounds; /* where each member's shard begins and ends, with the tensors laid end to end */
    int operation;         /* the DfrunReduction that joins partial results */
} Bundle;

/* Adds a collective: an all-reduce from partial to whole, a reduce-scatter from partial to split, or an
 * all-gather from split to whole. The lists are by member, with operands as in graph/ops/ops.h. Returns
 * `results`, or new values if that is NULL. `like` is as for emit_like. */
const IntVec *redistribute(Physical *physical, const Node *like, Bundle bundle, Spread from, Spread to,
                           const IntVec *given, const IntVec *results);

/* All-gathers a bucket's shards. Returns the whole parts, by holder: their replicas, or new values. A sharded
 * part travels rounded if it can. */
const IntVec *gather_bucket(Physical *physical, const Node *like, const StateBucket *bucket);
