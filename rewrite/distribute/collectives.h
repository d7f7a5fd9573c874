/* Broadcast and all-reduce along a group's tree, in few rounds: for small values, where latency is the cost
 * and not bandwidth. Gradients use sharded_update.c. The tables are indexed by place, and only the group's
 * entries are used. `like` is as for emit_like. Both functions fill `nearest` with the copy that each device
 * should read, which is on it or on a close neighbour. */
#pragma once

#include "rewrite/distribute/physical.h"

/* Tree broadcast from the group's root. */
void broadcast(Physical *physical, const Node *like, const Group *group, ValueId value, ValueId *nearest);

/* Hierarchical all-reduce: reduces to a root in each machine, all-reduces among these roots, and broadcasts
 * from each. `rotation` picks the roots. All add the same numbers in the same order, and so get the same
 * bits. */
void all_reduce(Physical *physical, const Node *like, const Group *group, const ValueId *partials,
                const char *name, int rotation, ValueId *nearest);
