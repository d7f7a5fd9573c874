/* The tree along which devices add up and hand out values: the devices of a rank, then the ranks of a
 * machine, then the machines. A group has only a few parts, so each round of a collective costs a device a
 * few messages, and the rounds grow with the logarithm of the number of devices. */
#pragma once

#include "graph/placement.h"

enum { MAX_GROUP_PARTS = 8 };

typedef struct Group {
    /* Its places. When a group divides something evenly, they take the stretches in this order, which puts
     * each one's stretch inside the one that it has in its own part, as nearly as the parts' sizes allow. */
    IntVec seats;
    VEC(struct Group) parts; /* none for a single device */
    bool spans_machines;
} Group;

/* `members` are distinct places, at least one. `machine_of_rank` NULL: each rank has its own machine. */
Group group_make(Arena *arena, PlaceVec places, const int *machine_of_rank, IntVec members);

/* The seats, in a group of `count`, whose stretches overlap that of `seat` in a group of `of`. */
typedef struct {
    int begin, end;
} SeatRange;

static inline SeatRange seats_overlapping(int count, int seat, int of)
{
    return (SeatRange){(int)((int64_t)seat * count / of), (int)divide_up((int64_t)(seat + 1) * count, of)};
}
