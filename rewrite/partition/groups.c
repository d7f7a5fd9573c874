#include "rewrite/partition/groups.h"

#include <stdlib.h>

enum { MACHINE, RANK, DEVICE, TIERS };

/* A copy within a rank is cheaper than a message. */
static const int most_parts[TIERS] = {[MACHINE] = 4, [RANK] = 4, [DEVICE] = MAX_GROUP_PARTS};

typedef struct {
    int address[TIERS]; /* the last is its position in the caller's list */
    PlaceId place;
} GroupMember;

static int first_difference(const GroupMember *a, const GroupMember *b)
{
    return a->address[MACHINE] != b->address[MACHINE] ? MACHINE
           : a->address[RANK] != b->address[RANK]     ? RANK
                                                      : DEVICE;
}

static int compare_members(const void *a, const void *b)
{
    const GroupMember *left = a, *right = b;
    int tier = first_difference(left, right);
    return (left->address[tier] > right->address[tier]) - (left->address[tier] < right->address[tier]);
}

/* The fewest parts that do not cost another round. */
static int count_parts(int units, int most)
{
    int reach = 1;
    while (reach * most < units)
        reach *= most;
    return (int)divide_up(units, reach);
}

/* Merges the parts' seats by the middles of their stretches. */
static void fill_seats(Arena *arena, Group *group, int count)
{
    const Group *parts = group->parts.items;
    int64_t taken[MAX_GROUP_PARTS] = {0};
    while (group->seats.count < count) {
        int first = 0;
        for (int k = 1; k < group->parts.count; k++)
            if ((2 * taken[k] + 1) * parts[first].seats.count < (2 * taken[first] + 1) * parts[k].seats.count)
                first = k;
        vec_push(arena, &group->seats, parts[first].seats.items[taken[first]++]);
    }
}

/* The units are the machines, ranks or devices: whichever come first of which there are several. */
static Group divide(Arena *arena, const GroupMember *members, int count)
{
    if (count == 1)
        return (Group){.seats = ints_copy(arena, &members->place, 1)};
    int tier = first_difference(members, &members[count - 1]);
    int *starts = arena_new(arena, int, count + 1), units = 1;
    for (int k = 1; k < count; k++)
        if (members[k].address[tier] != members[k - 1].address[tier])
            starts[units++] = k;
    starts[units] = count;

    Group group = {.spans_machines = tier == MACHINE};
    int parts = count_parts(units, most_parts[tier]);
    for (int k = 0; k < parts; k++) {
        int begin = starts[units * k / parts], end = starts[units * (k + 1) / parts];
        Group part = divide(arena, members + begin, end - begin);
        vec_push(arena, &group.parts, part);
    }
    fill_seats(arena, &group, count);
    return group;
}

Group group_make(Arena *arena, PlaceVec places, const int *machine_of_rank, IntVec members)
{
    GroupMember *sorted = arena_new(arena, GroupMember, members.count);
    for (int k = 0; k < members.count; k++) {
        int rank = places.items[members.items[k]].rank;
        sorted[k] =
            (GroupMember){{machine_of_rank ? machine_of_rank[rank] : rank, rank, k}, members.items[k]};
    }
    qsort(sorted, (size_t)members.count, sizeof *sorted, compare_members);
    return divide(arena, sorted, members.count);
}
