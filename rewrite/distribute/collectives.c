#include "rewrite/distribute/collectives.h"

#include <assert.h>

#include "graph/builder.h"
#include "graph/elementwise.h"

typedef struct {
    Physical *physical;
    const Node *like;
    const char *name;
    ValueId *nearest;
    /* Of an all-reduce: */
    const Node *const *nodes;
    int operation;
} Collective;

static const Setting *extreme_of(Arena *arena, int operation, int count)
{
    Formula formula = {.arena = arena};
    InstructionId result = formula_input(&formula, 0);
    for (int k = 1; k < count; k++)
        result = formula_binary(&formula, operation == DFRUN_REDUCE_MAX ? DFRUN_MAX : DFRUN_MIN, result,
                                formula_input(&formula, k));
    formula_add_result(&formula, result);
    return formula_settings(arena, &op_map, &formula);
}

void emit_reduction_into(Physical *physical, const Node *like, int operation, IntVec terms, ValueId result)
{
    PlaceId place = physical_value(physical, result).place;
    if (terms.count > 1 && operation != DFRUN_REDUCE_SUM)
        emit_with(physical, like, &op_map, extreme_of(physical->block->arena, operation, terms.count), place,
                  terms, VALUES(result));
    else
        emit_like(physical, like, terms.count > 1 ? &op_accumulate : &op_copy, place, terms, VALUES(result));
}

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

/* An all-reduce's total goes straight into the place's result. */
static ValueId value_on(const Collective *collective, ValueId like, PlaceId place, bool is_total)
{
    Physical *physical = collective->physical;
    if (is_total && collective->nodes)
        return collective->nodes[place]->out.items[0];
    return new_transient(physical, physical_value(physical, like), name_on(physical, collective->name, place),
                         place);
}

static ValueId relay(const Collective *collective, ValueId id, PlaceId place)
{
    if (physical_value(collective->physical, id).place == place)
        return id;
    ValueId copy = value_on(collective, id, place, true);
    emit_like(collective->physical, collective->like, &op_copy, place, VALUES(id), VALUES(copy));
    return copy;
}

static void broadcast_down(const Collective *collective, const Group *group, ValueId value, int rotation)
{
    if (!group->subgroups.count) {
        PlaceId place = group->members.items[0];
        /* Else the `copies` pass brings the device what it reads. */
        if (collective->nodes)
            relay(collective, value, place);
        else
            collective->nearest[place] = value;
        return;
    }
    rotation /= group->subgroups.count;
    vec_each (const Group, subgroup, group->subgroups) {
        ValueId nearer = value;
        if (subgroup->subgroups.count)
            nearer = relay(collective, value, root_of(subgroup, rotation));
        broadcast_down(collective, subgroup, nearer, rotation);
    }
}

void broadcast(Physical *physical, const Node *like, const Group *group, ValueId value, ValueId *nearest)
{
    Collective collective = {physical, like, physical_value(physical, value).name, .nearest = nearest};
    broadcast_down(&collective, group, value, 0);
}

static ValueId reduce_on(const Collective *collective, IntVec terms, PlaceId place, bool is_total)
{
    ValueId sum = value_on(collective, terms.items[0], place, is_total);
    emit_reduction_into(collective->physical, collective->like, collective->operation, terms, sum);
    return sum;
}

static ValueId reduce_within_machine(const Collective *collective, const Group *group, int rotation,
                                     bool is_total)
{
    if (!group->subgroups.count)
        return collective->nodes[group->members.items[0]]->in.items[0];
    int count = group->subgroups.count;
    ValueId sums[MAX_SUBGROUPS] = {0};
    for (int k = 0; k < count; k++)
        sums[k] = reduce_within_machine(collective, &group->subgroups.items[k], rotation / count, false);
    return reduce_on(collective, (IntVec){sums, count, 0}, root_of(group, rotation), is_total);
}

/* Like recursive doubling, with a radix of up to four: in each round, every machine adds one sum from each
 * subgroup. Returns the group's sum, once for each of its machines. */
static IntVec all_reduce_across_machines(const Collective *collective, const Group *group, int rotation,
                                         bool is_total)
{
    Physical *physical = collective->physical;
    if (!group->spans_machines)
        return ints_copy(physical->scratch,
                         (int[]){reduce_within_machine(collective, group, rotation, is_total)}, 1);
    int count = group->subgroups.count;
    IntVec of_subgroup[MAX_SUBGROUPS],
        totals = {.items = arena_new(physical->scratch, ValueId, group->members.count)};
    for (int k = 0; k < count; k++)
        of_subgroup[k] = all_reduce_across_machines(collective, &group->subgroups.items[k], rotation, false);
    for (int own = 0; own < count; own++) {
        for (int machine = 0; machine < of_subgroup[own].count; machine++) {
            ValueId sums[MAX_SUBGROUPS];
            for (int k = 0; k < count; k++)
                sums[k] = of_subgroup[k].items[machine * of_subgroup[k].count / of_subgroup[own].count];
            totals.items[totals.count++] = reduce_on(collective, (IntVec){sums, count, 0},
                                                     physical_value(physical, sums[own]).place, is_total);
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

/* Up to two terms go straight to every member, which takes one round wherever they are. The roots of a tree
 * rotate from one collective to the next. */
void all_reduce_small(Physical *physical, const Node *like, const Node *const *nodes, IntVec members,
                      int operation)
{
    Collective collective = {physical, like, node_output(physical->block, nodes[members.items[0]], 0)->name,
                             .nodes = nodes, operation};
    IntVec contributors = {0}, terms = {0};
    vec_each (const int, place, members) {
        if (nodes[*place]->in.count) {
            vec_push(physical->scratch, &contributors, *place);
            vec_push(physical->scratch, &terms, nodes[*place]->in.items[0]);
        }
    }
    assert(terms.count > 0);
    if (terms.count > 2) {
        const Group *group = group_among(physical, contributors);
        IntVec totals = all_reduce_across_machines(&collective, group, like->channel, true);
        broadcast_in_each_machine(&collective, group, totals.items, like->channel);
    }
    vec_each (const int, place, members) {
        if (terms.count <= 2)
            reduce_on(&collective, terms, *place, true);
        else if (!nodes[*place]->in.count)
            relay(&collective, nodes[contributors.items[0]]->out.items[0], *place);
    }
}
