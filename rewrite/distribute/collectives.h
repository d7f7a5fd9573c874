/* Broadcast and all-reduce along a group's tree, in few rounds: for small values, where latency is the cost
 * and not bandwidth. The tables are indexed by place, and only the group's entries are used. `like` is as for
 * emit_like. */
#pragma once

#include "rewrite/distribute/physical.h"

/* Tree broadcast from the group's root. Fills `nearest` with the copy that each device should read, which is
 * on it or on a close neighbour. */
void broadcast(Physical *physical, const Node *like, const Group *group, ValueId value, ValueId *nearest);

/* Does the work of the members' `all_reduce` nodes: reduces to a root in each machine, all-reduces among
 * these roots, and broadcasts from each. All add the same numbers in the same order, and so get the same
 * bits. */
void all_reduce_small(Physical *physical, const Node *like, const Node *const *nodes, IntVec members,
                      int operation);

/* Joins the terms by a DfrunReduction, from the left, on the result's device. */
void emit_reduction_into(Physical *physical, const Node *like, int operation, IntVec terms, ValueId result);
