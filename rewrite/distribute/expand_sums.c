/* Operands without rows. Each device keeps a running partial sum, and these are reduced in a fixed order:
 * here by an all-reduce for the readers of a small sum, and in sharded_update.c for a gradient. */
#include "graph/builder.h"
#include "rewrite/distribute/collectives.h"
#include "rewrite/distribute/expansion.h"

static ValueId *table_by_place(const Expansion *expansion)
{
    return arena_indices(expansion->physical.scratch, expansion->blueprint->places.count);
}

ValueId partial_on(const Expansion *expansion, ValueId logical, PlaceId place)
{
    const ValueInfo *info = &expansion->infos[logical];
    return info->partials ? info->partials[place] : NONE;
}

void reset_partials(Expansion *expansion, ValueId logical)
{
    ValueInfo *info = &expansion->infos[logical];
    info->contributors.count = 0;
    info->partials = info->nearest = NULL;
}

void add_partial(Expansion *expansion, const Node *writer, ValueId logical, ValueId partial)
{
    ValueId sum = expansion->infos[logical].enclosing_sum;
    ValueInfo *info = &expansion->infos[sum];
    if (!info->is_read)
        return;
    if (!info->partials)
        info->partials = table_by_place(expansion);
    partial = view_of(&expansion->physical, partial, 0, expansion->logical.values.items[sum].shape,
                      expansion->logical.values.items[sum].name);
    ValueId *running = &info->partials[writer->place];
    if (*running != NONE) {
        const char *name = arena_printf(expansion->physical.block->arena, "%s.so_far",
                                        expansion->logical.values.items[sum].name);
        *running =
            emit_accumulate(&expansion->physical, writer, VALUES(*running, partial), name, writer->place);
    } else {
        *running = partial;
        vec_push(expansion->physical.scratch, &info->contributors, writer->place);
    }
}

/* Two devices exchange their partial sums and both add, which takes one round wherever they are. */
static ValueId all_reduce_for_reader(Expansion *expansion, const Node *reader, ValueId logical)
{
    const Value *sum = &expansion->logical.values.items[logical];
    const ValueInfo *info = &expansion->infos[logical];
    const PlaceId *from = info->contributors.items;
    Physical *physical = &expansion->physical;
    Node like = *reader;
    like.bucket = NONE;
    if (sum->kind == VALUE_STEP_SUM && reader->state == NONE)
        like.phase = PHASE_PRELUDE;
    if (info->contributors.count == 2)
        return emit_accumulate(physical, &like, VALUES(info->partials[from[0]], info->partials[from[1]]),
                               sum->name, reader->place);
    if (info->nearest[from[0]] == NONE) {
        Group group = group_of(expansion->blueprint, physical->scratch, info->contributors);
        all_reduce(physical, &like, &group, info->partials, sum->name, expansion->rotation++, info->nearest);
    }
    bool reader_contributes = info->partials[reader->place] != NONE;
    return info->nearest[reader_contributes ? reader->place : from[0]];
}

static ValueId fetch_total(Expansion *expansion, const Node *reader, ValueId logical)
{
    const ValueInfo *info = &expansion->infos[logical];
    ValueId first = info->partials[info->contributors.items[0]];
    bool stays_local = expansion->logical.values.items[logical].kind == VALUE_MICROBATCH_SUM &&
                       !expansion->blueprint->recipe->sync_batch_norm;
    if (stays_local) {
        /* Each device uses its own partial sum, and running statistics follow the first device's. */
        ValueId own = info->partials[reader->place];
        return reader->state == NONE && own != NONE ? own : first;
    }
    return info->contributors.count == 1 ? first : all_reduce_for_reader(expansion, reader, logical);
}

static ValueId feed_scalar(Expansion *expansion, const Node *reader, ValueId logical)
{
    const Value *value = &expansion->logical.values.items[logical];
    ValueId scalar = new_transient(&expansion->physical, *value, value->name, reader->place);
    feed_value(expansion, reader, logical, scalar, 0);
    return scalar;
}

ValueId fetch_whole(Expansion *expansion, const Node *reader, ValueId logical)
{
    const Value *value = &expansion->logical.values.items[logical];
    if (value->state != NONE)
        return state_on(&expansion->physical, value->state, reader->place);
    ValueInfo *info = &expansion->infos[logical];
    if (info->reshaped != NONE)
        return view_of(&expansion->physical, fetch_whole(expansion, reader, info->reshaped), 0, value->shape,
                       value->name);
    if (!info->nearest)
        info->nearest = table_by_place(expansion);
    ValueId *nearest = &info->nearest[reader->place];
    if (*nearest != NONE)
        return *nearest;
    if (value_is_sum(value))
        *nearest = fetch_total(expansion, reader, logical);
    else
        *nearest = feed_scalar(expansion, reader, logical);
    return *nearest;
}

void output_partials(Expansion *expansion, Node output)
{
    const ValueInfo *info = &expansion->infos[output.in.items[0]];
    vec_each (const int, place, info->contributors) {
        output.in = ints_copy(expansion->physical.block->arena, &info->partials[*place], 1);
        output.place = *place;
        block_add_node(expansion->physical.block, output);
    }
}
