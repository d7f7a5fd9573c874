#include "rewrite/partition/groups.h"

#include <stdlib.h>

enum { MACHINE, RANK, DEVICE, TIERS };

enum { SHARD_MULTIPLE = 64 }; /* whole cache lines */

/* A copy within a rank is cheaper than a message. */
static const int max_fanout[TIERS] = {[MACHINE] = 4, [RANK] = 4, [DEVICE] = MAX_SUBGROUPS};

typedef struct {
    int at[TIERS]; /* the last is its place */
} DeviceAddress;

static int first_difference(const DeviceAddress *a, const DeviceAddress *b)
{
    if (a->at[MACHINE] != b->at[MACHINE])
        return MACHINE;
    return a->at[RANK] != b->at[RANK] ? RANK : DEVICE;
}

static int compare_addresses(const void *a, const void *b)
{
    const DeviceAddress *left = a, *right = b;
    int tier = first_difference(left, right);
    return (left->at[tier] > right->at[tier]) - (left->at[tier] < right->at[tier]);
}

/* The fewest subgroups that do not cost another round. */
static int count_subgroups(int units, int most)
{
    int reach = 1;
    while (reach * most < units)
        reach *= most;
    return (int)divide_up(units, reach);
}

/* A k-way merge of the subgroups' members by the midpoints of their shards, (2 · index + 1) / (2 · size). */
static void merge_members(Arena *arena, Group *group, int count)
{
    const Group *subgroups = group->subgroups.items;
    int64_t taken[MAX_SUBGROUPS] = {0};
    while (group->members.count < count) {
        int first = 0;
        for (int k = 1; k < group->subgroups.count; k++)
            if ((2 * taken[k] + 1) * subgroups[first].members.count <
                (2 * taken[first] + 1) * subgroups[k].members.count)
                first = k;
        vec_push(arena, &group->members, subgroups[first].members.items[taken[first]++]);
    }
}

/* Splits at the highest tier in which the addresses differ. The units are its machines, ranks or devices. */
static Group build_tree(Arena *arena, const DeviceAddress *addresses, int count)
{
    if (count == 1)
        return (Group){.members = ints_copy(arena, &addresses->at[DEVICE], 1)};
    int tier = first_difference(addresses, &addresses[count - 1]);
    int *starts = arena_new(arena, int, count + 1), units = 1;
    for (int k = 1; k < count; k++)
        if (addresses[k].at[tier] != addresses[k - 1].at[tier])
            starts[units++] = k;
    starts[units] = count;

    Group group = {.spans_machines = tier == MACHINE};
    int subgroups = count_subgroups(units, max_fanout[tier]);
    for (int k = 0; k < subgroups; k++) {
        int begin = starts[units * k / subgroups], end = starts[units * (k + 1) / subgroups];
        Group subgroup = build_tree(arena, addresses + begin, end - begin);
        vec_push(arena, &group.subgroups, subgroup);
    }
    merge_members(arena, &group, count);
    return group;
}

Group group_make(Arena *arena, PlaceVec places, const int *machine_of_rank, IntVec members)
{
    DeviceAddress *sorted = arena_new(arena, DeviceAddress, members.count);
    for (int k = 0; k < members.count; k++) {
        int rank = places.items[members.items[k]].rank;
        sorted[k] = (DeviceAddress){{machine_of_rank ? machine_of_rank[rank] : rank, rank, members.items[k]}};
    }
    qsort(sorted, (size_t)members.count, sizeof *sorted, compare_addresses);
    return build_tree(arena, sorted, members.count);
}

int64_t *even_bounds(Arena *arena, const int64_t *starts, int tensors, int members)
{
    int64_t *bounds = arena_new(arena, int64_t, members + 1), total = starts[tensors];
    for (int member = 1; member <= members; member++) {
        /* ⌈total · member / members⌉, without overflow. */
        int64_t cut = total / members * member + divide_up(total % members * member, members);
        while (cut > starts[1])
            starts++;
        bounds[member] = min_i64(starts[0] + round_up(cut - starts[0], SHARD_MULTIPLE), starts[1]);
    }
    return bounds;
}

StateShard shard_between(const int64_t *bounds, int64_t start, int64_t size)
{
    int64_t begin = max_i64(bounds[0] - start, 0), end = min_i64(bounds[1] - start, size);
    return (StateShard){NONE, begin, max_i64(end - begin, 0)};
}
