/* Giving every device of a group the same value, in few rounds: what is right when messages, not bytes, are
 * the cost. The tables are indexed by place, and only the group's entries are used. New nodes belong to the
 * same work as `like`, which may be NULL.
 *
 * Both fill `nearest` with the copy that each device should read, which is on it or on a close neighbour. */
#pragma once

#include "rewrite/distribute/physical.h"

/* Hands a value down the group's tree. */
void broadcast(Physical *physical, const Node *like, const Group *group, ValueId value, ValueId *nearest);

/* One device adds for each machine; `rotation` picks it. These devices then swap sums with each other, and
 * all add the same numbers in the same order, so that all get the same bits. */
void all_reduce(Physical *physical, const Node *like, const Group *group, const ValueId *partials,
                const char *name, int rotation, ValueId *nearest);
