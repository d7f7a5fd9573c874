/* Operands without rows. Each device keeps one running term of a sum, and the terms are added in a fixed
 * order: here for the readers of a small sum, and in sharded_update.c for a gradient. */
#include "graph/builder.h"
#include "rewrite/distribute/collectives.h"
#include "rewrite/distribute/expansion.h"

static ValueId *table_by_place(const Expansion *expansion)
{
    return arena_indices(expansion->physical.scratch, expansion->blueprint->places.count);
}

ValueId term_on(const Expansion *expansion, ValueId logical, PlaceId place)
{
    const Trace *trace = &expansion->traces[logical];
    return trace->terms ? trace->terms[place] : NONE;
}

void forget_terms(Expansion *expansion, ValueId logical)
{
    Trace *trace = &expansion->traces[logical];
    trace->contributors.count = 0;
    trace->terms = trace->nearest = NULL;
}

void add_term(Expansion *expansion, const Node *writer, ValueId logical, ValueId term)
{
    ValueId sum = expansion->traces[logical].whole_sum;
    Trace *trace = &expansion->traces[sum];
    if (!trace->is_read)
        return;
    if (!trace->terms)
        trace->terms = table_by_place(expansion);
    ValueId *running = &trace->terms[writer->place];
    if (*running != NONE) {
        const char *name = arena_printf(expansion->physical.block->arena, "%s.so_far",
                                        expansion->logical.values.items[sum].name);
        *running = add_up(&expansion->physical, writer, VALUES(*running, term), name, writer->place);
    } else {
        *running = term;
        vec_push(expansion->physical.scratch, &trace->contributors, writer->place);
    }
}

/* Two devices swap terms and both add, which takes one round wherever they are. */
static ValueId add_for_reader(Expansion *expansion, const Node *reader, ValueId logical)
{
    const Value *sum = &expansion->logical.values.items[logical];
    const Trace *trace = &expansion->traces[logical];
    const PlaceId *from = trace->contributors.items;
    Physical *physical = &expansion->physical;
    Node beside = *reader;
    beside.bucket = NONE;
    beside.phase = sum->kind == VALUE_STEP_SUM && reader->state == NONE ? PHASE_PRELUDE : reader->phase;
    if (trace->contributors.count == 2)
        return add_up(physical, &beside, VALUES(trace->terms[from[0]], trace->terms[from[1]]), sum->name,
                      reader->place);
    if (trace->nearest[from[0]] == NONE) {
        Group group = group_of(expansion->blueprint, physical->scratch, trace->contributors);
        add_up_for_all(physical, &beside, &group, trace->terms, sum->name, expansion->turn++, trace->nearest);
    }
    return trace->nearest[trace->terms[reader->place] == NONE ? from[0] : reader->place];
}

static ValueId fetch_total(Expansion *expansion, const Node *reader, ValueId logical)
{
    const Trace *trace = &expansion->traces[logical];
    ValueId first = trace->terms[trace->contributors.items[0]];
    if (expansion->logical.values.items[logical].kind == VALUE_MICROBATCH_SUM &&
        !expansion->blueprint->recipe->sync_batch_norm)
        return reader->state == NONE && trace->terms[reader->place] != NONE ? trace->terms[reader->place]
                                                                            : first;
    return trace->contributors.count == 1 ? first : add_for_reader(expansion, reader, logical);
}

static ValueId feed_scalar(Expansion *expansion, const Node *reader, ValueId logical)
{
    const Value *value = &expansion->logical.values.items[logical];
    ValueId scalar = add_transient(&expansion->physical, *value, value->name, reader->place);
    feed_value(expansion, reader, logical, scalar, 0);
    return scalar;
}

ValueId fetch_whole(Expansion *expansion, const Node *reader, ValueId logical)
{
    const Value *value = &expansion->logical.values.items[logical];
    if (value->state != NONE)
        return state_on(&expansion->physical, value->state, reader->place);
    Trace *trace = &expansion->traces[logical];
    if (!trace->nearest)
        trace->nearest = table_by_place(expansion);
    ValueId *nearest = &trace->nearest[reader->place];
    if (*nearest == NONE)
        *nearest = (value_is_sum(value) ? fetch_total : feed_scalar)(expansion, reader, logical);
    return *nearest;
}

void output_terms(Expansion *expansion, Node output)
{
    const Trace *trace = &expansion->traces[output.in.items[0]];
    vec_each (const int, place, trace->contributors) {
        output.in = ints_copy(expansion->physical.block->arena, &trace->terms[*place], 1);
        output.place = *place;
        block_add_node(expansion->physical.block, output);
    }
}
