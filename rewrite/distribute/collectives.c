#include "rewrite/distribute/collectives.h"

#include "graph/builder.h"

typedef struct {
    Physical *physical;
    const Node *like;
    const ValueId *partials;
    const char *name;
    ValueId *nearest;
} Collective;

/* `rotation` picks a subgroup at each level, so a group's root is also the root of its own subgroup. */
static PlaceId root_of(const Group *group, int rotation)
{
    while (group->subgroups.count) {
        int count = group->subgroups.count;
        group = &group->subgroups.items[rotation % count];
        rotation /= count;
    }
    return group->members.items[0];
}

static ValueId relay(const Collective *collective, ValueId id, PlaceId place)
{
    Physical *physical = collective->physical;
    Value value = physical_value(physical, id);
    if (value.place == place)
        return id;
    ValueId copy = new_transient(physical, value, name_on(physical, collective->name, place), place);
    emit_like(physical, collective->like, &op_copy, place, VALUES(id), VALUES(copy));
    return copy;
}

static void broadcast_down(const Collective *collective, const Group *group, ValueId value, int rotation)
{
    if (!group->subgroups.count) {
        collective->nearest[group->members.items[0]] = value;
        return;
    }
    rotation /= group->subgroups.count;
    vec_each (const Group, subgroup, group->subgroups) {
        /* A single device needs no relay: the `copies` pass brings it what it reads. */
        ValueId nearer = value;
        if (subgroup->subgroups.count)
            nearer = relay(collective, value, root_of(subgroup, rotation));
        broadcast_down(collective, subgroup, nearer, rotation);
    }
}

void broadcast(Physical *physical, const Node *like, const Group *group, ValueId value, ValueId *nearest)
{
    Collective collective = {physical, like, .name = physical_value(physical, value).name,
                             .nearest = nearest};
    broadcast_down(&collective, group, value, 0);
}

static ValueId reduce_within_machine(const Collective *collective, const Group *group, int rotation)
{
    if (!group->subgroups.count)
        return collective->partials[group->members.items[0]];
    ValueId sums[MAX_SUBGROUPS];
    for (int k = 0; k < group->subgroups.count; k++)
        sums[k] =
            reduce_within_machine(collective, &group->subgroups.items[k], rotation / group->subgroups.count);
    return emit_accumulate(collective->physical, collective->like, (IntVec){sums, group->subgroups.count, 0},
                           collective->name, root_of(group, rotation));
}

/* Like recursive doubling, with a radix of up to four: in each round, every machine adds one sum from each
 * subgroup. Returns the group's total, once for each of its machines. */
static IntVec all_reduce_across_machines(const Collective *collective, const Group *group, int rotation)
{
    Physical *physical = collective->physical;
    if (!group->spans_machines)
        return ints_copy(physical->scratch, (int[]){reduce_within_machine(collective, group, rotation)}, 1);
    int count = group->subgroups.count;
    IntVec of_subgroup[MAX_SUBGROUPS],
        totals = {.items = arena_new(physical->scratch, ValueId, group->members.count)};
    for (int k = 0; k < count; k++)
        of_subgroup[k] = all_reduce_across_machines(collective, &group->subgroups.items[k], rotation);
    for (int own = 0; own < count; own++) {
        for (int machine = 0; machine < of_subgroup[own].count; machine++) {
            ValueId sums[MAX_SUBGROUPS];
            for (int k = 0; k < count; k++)
                sums[k] = of_subgroup[k].items[machine * of_subgroup[k].count / of_subgroup[own].count];
            totals.items[totals.count++] =
                emit_accumulate(physical, collective->like, (IntVec){sums, count, 0}, collective->name,
                                physical_value(physical, sums[own]).place);
        }
    }
    return totals;
}

/* Returns the totals that are left for later machines. */
static const ValueId *broadcast_in_each_machine(const Collective *collective, const Group *group,
                                                const ValueId *totals, int rotation)
{
    if (!group->spans_machines) {
        broadcast_down(collective, group, *totals, rotation);
        return totals + 1;
    }
    vec_each (const Group, subgroup, group->subgroups)
        totals = broadcast_in_each_machine(collective, subgroup, totals, rotation);
    return totals;
}

void all_reduce(Physical *physical, const Node *like, const Group *group, const ValueId *partials,
                const char *name, int rotation, ValueId *nearest)
{
    Collective collective = {physical, like, partials, name, nearest};
    IntVec totals = all_reduce_across_machines(&collective, group, rotation);
    broadcast_in_each_machine(&collective, group, totals.items, rotation);
}
