/* The tree along which devices add up and hand out values: the devices of a rank, then the ranks of a
 * machine, then the machines. A group has only a few parts, so each round of a collective costs a device a
 * few messages, and the rounds grow with the logarithm of the number of devices. */
#pragma once

#include "graph/placement.h"

enum { MAX_SUBGROUPS = 8 };

typedef struct Group {
    /* Its places. When a group divides something evenly, they take the stretches in this order, which puts
     * each one's stretch inside the one that it has in its own part, as nearly as the parts' sizes allow. */
    IntVec members;
    VEC(struct Group) subgroups; /* none for a single device */
    bool spans_machines;
} Group;

/* `members` are distinct places, at least one. `machine_of_rank` NULL: each rank has its own machine. */
Group group_make(Arena *arena, PlaceVec places, const int *machine_of_rank, IntVec members);

/* The seats, in a group of `count`, whose stretches overlap that of `member` in a group of `of`. */
typedef struct {
    int begin, end;
} MemberRange;

static inline MemberRange members_overlapping(int count, int member, int of)
{
    return (MemberRange){(int)((int64_t)member * count / of),
                         (int)divide_up((int64_t)(member + 1) * count, of)};
}
