#include "rewrite/distribute/collectives.h"

#include "graph/builder.h"

typedef struct {
    Physical *physical;
    const Node *beside;
    const ValueId *terms;
    const char *name;
    ValueId *nearest;
} Collective;

/* A group's leader also leads its own part. */
static PlaceId leader_of(const Group *group, int turn)
{
    while (group->parts.count) {
        int count = group->parts.count;
        group = &group->parts.items[turn % count];
        turn /= count;
    }
    return group->seats.items[0];
}

static ValueId relay(const Collective *collective, ValueId id, PlaceId place)
{
    Physical *physical = collective->physical;
    Value value = physical_value(physical, id);
    if (value.place == place)
        return id;
    ValueId copy = add_transient(physical, value, name_on(physical, collective->name, place), place);
    add_beside(physical, collective->beside, &op_copy, place, VALUES(id), VALUES(copy));
    return copy;
}

static void hand_down(const Collective *collective, const Group *group, ValueId value, int turn)
{
    if (!group->parts.count) {
        collective->nearest[group->seats.items[0]] = value;
        return;
    }
    turn /= group->parts.count;
    vec_each (const Group, part, group->parts)
        hand_down(collective, part,
                  part->parts.count ? relay(collective, value, leader_of(part, turn)) : value, turn);
}

void broadcast(Physical *physical, const Node *beside, const Group *group, ValueId value, ValueId *nearest)
{
    hand_down(&(Collective){physical, beside, NULL, physical_value(physical, value).name, nearest}, group,
              value, 0);
}

static ValueId add_within_machine(const Collective *collective, const Group *group, int turn)
{
    if (!group->parts.count)
        return collective->terms[group->seats.items[0]];
    ValueId sums[MAX_GROUP_PARTS];
    for (int k = 0; k < group->parts.count; k++)
        sums[k] = add_within_machine(collective, &group->parts.items[k], turn / group->parts.count);
    return add_up(collective->physical, collective->beside, (IntVec){sums, group->parts.count, 0},
                  collective->name, leader_of(group, turn));
}

/* The group's sum, once for each of its machines. */
static IntVec add_across_machines(const Collective *collective, const Group *group, int turn)
{
    Physical *physical = collective->physical;
    if (!group->spans_machines)
        return ints_copy(physical->scratch, (int[]){add_within_machine(collective, group, turn)}, 1);
    int count = group->parts.count;
    IntVec of_part[MAX_GROUP_PARTS],
        totals = {.items = arena_new(physical->scratch, ValueId, group->seats.count)};
    for (int k = 0; k < count; k++)
        of_part[k] = add_across_machines(collective, &group->parts.items[k], turn);
    for (int own = 0; own < count; own++) {
        for (int machine = 0; machine < of_part[own].count; machine++) {
            ValueId sums[MAX_GROUP_PARTS];
            for (int k = 0; k < count; k++)
                sums[k] = of_part[k].items[machine * of_part[k].count / of_part[own].count];
            totals.items[totals.count++] =
                add_up(physical, collective->beside, (IntVec){sums, count, 0}, collective->name,
                       physical_value(physical, sums[own]).place);
        }
    }
    return totals;
}

/* Returns the totals that are left for later machines. */
static const ValueId *hand_down_in_each_machine(const Collective *collective, const Group *group,
                                                const ValueId *totals, int turn)
{
    if (!group->spans_machines) {
        hand_down(collective, group, *totals, turn);
        return totals + 1;
    }
    vec_each (const Group, part, group->parts)
        totals = hand_down_in_each_machine(collective, part, totals, turn);
    return totals;
}

void add_up_for_all(Physical *physical, const Node *beside, const Group *group, const ValueId *terms,
                    const char *name, int turn, ValueId *nearest)
{
    Collective collective = {physical, beside, terms, name, nearest};
    hand_down_in_each_machine(&collective, group, add_across_machines(&collective, group, turn).items, turn);
}
