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

/* `members` are distinct places, at least one, in any order. `machine_of_rank` NULL: each rank has its own
 * machine. */
Group group_make(Arena *arena, PlaceVec places, const int *machine_of_rank, IntVec members);

/* Elements offset … offset+count-1 of a dense tensor, and the device that keeps them. */
typedef struct {
    PlaceId owner;
    int64_t offset, count;
} StateShard;
typedef VEC(StateShard) StateShardVec;

/* Where the shards of so many members begin, and the last ends, if they split tensors evenly that are laid
 * end to end. `starts` has the same for the tensors. A bound depends only on member / members, so groups of
 * different sizes cut in the same places. */
int64_t *even_bounds(Arena *arena, const int64_t *starts, int tensors, int members);
/* What lies between two neighbouring bounds of the tensor that begins at `start`. It may be empty. */
StateShard shard_between(const int64_t *bounds, int64_t start, int64_t size);
