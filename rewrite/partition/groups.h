/* The tree of the hierarchical collectives: the devices of a rank, then the ranks of a machine, then the
 * machines. A group has only a few subgroups, so each round of a collective costs a device a few messages,
 * and the rounds grow with the logarithm of the number of devices. */
#pragma once

#include "graph/placement.h"

enum { MAX_SUBGROUPS = 8 };

typedef struct Group {
    /* Its places, in the order in which they take the shards of something that the group splits evenly. This
     * order puts each one's shard inside the one that it has in its own subgroup, as nearly as the subgroups'
     * sizes allow. */
    IntVec members;
    VEC(struct Group) subgroups; /* none for a single device */
    bool spans_machines;
} Group;

/* `members` are distinct places, at least one. `machine_of_rank` NULL: each rank has its own machine. */
Group group_make(Arena *arena, PlaceVec places, const int *machine_of_rank, IntVec members);

/* Members begin … end-1 of a group. */
typedef struct {
    int begin, end;
} MemberRange;

/* The members, in a group of `count`, whose shards overlap that of `member` in a group of `of`. */
static inline MemberRange members_overlapping(int count, int member, int of)
{
    return (MemberRange){(int)((int64_t)member * count / of),
                         (int)divide_up((int64_t)(member + 1) * count, of)};
}
