/* Operands without rows. Each device keeps a running partial sum, and these are reduced where they are read.
 */
#include "rewrite/distribute/expansion.h"

static ValueId *table_by_place(const Expansion *expansion)
{
    return arena_indices(expansion->physical.scratch, expansion->blueprint->places.count);
}

Sum *sum_of(Expansion *expansion, ValueId logical, int member)
{
    ValueInfo *info = &expansion->infos[logical];
    bool is_split = info->sharding.spread == SPREAD_SPLIT;
    if (!info->sums)
        info->sums = arena_new(expansion->physical.scratch, Sum, is_split ? info->sharding.members : 1);
    return &info->sums[is_split ? member : 0];
}

void add_partial(Expansion *expansion, const Reader *writer, ValueId logical, ValueId partial)
{
    Physical *physical = &expansion->physical;
    logical = expansion->infos[logical].enclosing_sum;
    if (!expansion->infos[logical].is_read)
        return;
    const Value *whole = logical_value(expansion, logical);
    Sum *sum = sum_of(expansion, logical, writer->member);
    PlaceId place = writer->node.place;
    if (!sum->partials)
        sum->partials = table_by_place(expansion);
    partial =
        view_of(physical, partial, 0,
                member_shape(expansion->infos[logical].sharding, whole->shape, writer->member), whole->name);
    if (sum->partials[place] != NONE) {
        const char *name = arena_printf(physical->block->arena, "%s.so_far", whole->name);
        partial =
            emit_accumulate(physical, &writer->node, VALUES(sum->partials[place], partial), name, place);
    } else {
        vec_push(physical->scratch, &sum->contributors, place);
    }
    sum->partials[place] = partial;
}

static void find_totals(Expansion *expansion, const Reader *reader, ValueId logical, Sum *sum)
{
    Physical *physical = &expansion->physical;
    Value total = physical_value(physical, sum->partials[sum->contributors.items[0]]);
    total.name = logical_value(expansion, logical)->name;
    Node like = reader->node;
    like.bucket = NONE;
    if (total.kind == VALUE_STEP_SUM && like.state == NONE)
        like.phase = PHASE_PRELUDE;
    const Group *group = group_among(physical, sum->contributors);
    IntVec *terms = arena_new(physical->scratch, IntVec, group->members.count);
    for (int k = 0; k < group->members.count; k++)
        terms[k] = (IntVec){&sum->partials[group->members.items[k]], 1, 0};
    const IntVec *totals = redistribute(physical, &like, (Bundle){group, &total, .count = 1}, SPREAD_PARTIAL,
                                        SPREAD_WHOLE, terms, NULL);
    sum->totals = table_by_place(expansion);
    for (int k = 0; k < group->members.count; k++)
        sum->totals[group->members.items[k]] = totals[k].items[0];
}

/* A reader that added nothing takes its set's, or else the first device's. */
static ValueId nearest_in(const Sum *sum, const ValueId *by_place, const Reader *reader)
{
    if (by_place[reader->node.place] != NONE)
        return by_place[reader->node.place];
    return by_place[by_place[reader->first_member] != NONE ? reader->first_member
                                                           : sum->contributors.items[0]];
}

static ValueId fetch_total(Expansion *expansion, const Reader *reader, ValueId logical)
{
    Sum *sum = sum_of(expansion, logical, reader->member);
    /* Each share then uses its own partial sum, and running statistics follow the first one's. */
    if (logical_value(expansion, logical)->kind == VALUE_MICROBATCH_SUM &&
        !expansion->blueprint->recipe->sync_batch_norm)
        return reader->node.state == NONE ? nearest_in(sum, sum->partials, reader)
                                          : sum->partials[sum->contributors.items[0]];
    if (!sum->totals)
        find_totals(expansion, reader, logical, sum);
    return nearest_in(sum, sum->totals, reader);
}

static ValueId fetch_scalar(Expansion *expansion, Reader reader, ValueId logical)
{
    ValueInfo *info = &expansion->infos[logical];
    if (!info->scalars)
        info->scalars = table_by_place(expansion);
    reader.rows = (RowRange){0};
    if (info->scalars[reader.node.place] == NONE)
        info->scalars[reader.node.place] = feed_value(expansion, &reader, logical);
    return info->scalars[reader.node.place];
}

ValueId fetch_whole(Expansion *expansion, const Reader *reader, ValueId logical)
{
    const Value *value = logical_value(expansion, logical);
    const ValueInfo *info = &expansion->infos[logical];
    if (value->state != NONE)
        return fetch_state(expansion, reader, value->state);
    if (value_is_sum(value))
        return fetch_total(expansion, reader, logical);
    if (is_fed(info))
        return fetch_scalar(expansion, *reader, logical);
    return view_of(&expansion->physical, fetch_whole(expansion, reader, info->writer->in.items[0]), 0,
                   member_shape(info->sharding, value->shape, reader->member), value->name);
}

void output_partials(Expansion *expansion, Node output)
{
    Sum *sum = sum_of(expansion, output.in.items[0], 0);
    output.shares = (ShareVec){0};
    vec_each (const int, place, sum->contributors) {
        output.in = ints_copy(expansion->physical.block->arena, &sum->partials[*place], 1);
        output.place = *place;
        block_add_node(expansion->physical.block, output);
    }
    *sum = (Sum){0};
}
