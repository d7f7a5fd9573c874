/* Operands without rows. Each device keeps one running term of a sum, and the terms are added in a fixed
 * order: for every reader of a small sum, and piece by piece, on its owner, for a gradient. */
#include <assert.h>

#include "graph/builder.h"
#include "rewrite/expansion.h"

static ValueId recall(const Expansion *expansion, ValueId logical, int index, PlaceId place)
{
    int key[] = {logical, index, place};
    return map_get_bytes(&expansion->made, key, sizeof key);
}

static ValueId remember(Expansion *expansion, ValueId logical, int index, PlaceId place, ValueId value)
{
    int key[] = {logical, index, place};
    map_put_bytes(expansion->physical.scratch, &expansion->made, key, sizeof key, value);
    return value;
}

static ValueId add_up(Physical *physical, const Node *beside, IntVec terms, const char *name, PlaceId place)
{
    assert(terms.count > 0);
    ValueId total = add_transient(physical, physical_value(physical, terms.items[0]), name, place);
    add_beside(physical, beside, &op_accumulate, place, terms, VALUES(total));
    return total;
}

static ValueId *term_on(const Expansion *expansion, IntVec terms, PlaceId place)
{
    vec_each (int, term, terms)
        if (physical_value(&expansion->physical, *term).place == place)
            return term;
    return NULL;
}

void add_term(Expansion *expansion, const Node *writer, ValueId logical, ValueId term)
{
    ValueId sum = expansion->traces[logical].whole_sum;
    Trace *trace = &expansion->traces[sum];
    if (!trace->is_read)
        return;
    ValueId *running = term_on(expansion, trace->terms, writer->place);
    if (running) {
        const char *name = arena_printf(expansion->physical.block->arena, "%s.so_far",
                                        expansion->logical.values.items[sum].name);
        *running = add_up(&expansion->physical, writer, VALUES(*running, term), name, writer->place);
    } else {
        vec_push(expansion->physical.scratch, &trace->terms, term);
    }
}

/* Two devices swap terms and both add. With more, one adds for all, so that the messages grow with the
 * number of devices and not with its square. */
static ValueId fetch_total(Expansion *expansion, const Node *reader, ValueId logical)
{
    const Value *sum = &expansion->logical.values.items[logical];
    IntVec terms = expansion->traces[logical].terms;
    if (sum->kind == VALUE_MICROBATCH_SUM && !expansion->blueprint->recipe->sync_batch_norm) {
        const ValueId *own = reader->state == NONE ? term_on(expansion, terms, reader->place) : NULL;
        return own ? *own : terms.items[0];
    }
    if (terms.count == 1)
        return terms.items[0];
    int microbatch = sum->kind == VALUE_MICROBATCH_SUM ? reader->microbatch : NONE;
    PlaceId place = terms.count == 2 ? reader->place : NONE;
    ValueId total = recall(expansion, logical, microbatch, place);
    if (total != NONE)
        return total;
    PlaceId adder =
        place != NONE
            ? place
            : physical_value(&expansion->physical, terms.items[expansion->next_root++ % terms.count]).place;
    Node beside = *reader;
    beside.bucket = NONE;
    beside.phase = sum->kind == VALUE_STEP_SUM && reader->state == NONE ? PHASE_PRELUDE : reader->phase;
    return remember(expansion, logical, microbatch, place,
                    add_up(&expansion->physical, &beside, terms, sum->name, adder));
}

ValueId fetch_whole(Expansion *expansion, const Node *reader, ValueId logical)
{
    const Value *value = &expansion->logical.values.items[logical];
    if (value->state != NONE)
        return state_on(&expansion->physical, value->state, reader->place);
    if (value_is_sum(value))
        return fetch_total(expansion, reader, logical);
    ValueId scalar = recall(expansion, logical, NONE, reader->place);
    if (scalar != NONE)
        return scalar;
    scalar = add_transient(&expansion->physical, *value, value->name, reader->place);
    feed_value(expansion, reader, logical, scalar, 0);
    return remember(expansion, logical, NONE, reader->place, scalar);
}

void output_terms(Expansion *expansion, Node output)
{
    IntVec terms = expansion->traces[output.in.items[0]].terms;
    vec_each (const int, term, terms) {
        output.in = ints_copy(expansion->physical.block->arena, term, 1);
        output.place = physical_value(&expansion->physical, *term).place;
        block_add_node(expansion->physical.block, output);
    }
}

static PieceVec pieces_of(const Expansion *expansion, const Node *node)
{
    return expansion->blueprint->residences[node->state].pieces;
}

/* The summed gradient of one piece, on its owner. It is the first input of whatever works on a piece. */
static ValueId fetch_gradient(Expansion *expansion, const Node *node, int index)
{
    Physical *physical = &expansion->physical;
    ValueId logical = node->in.items[0];
    Piece piece = pieces_of(expansion, node).items[index];
    ValueId total = recall(expansion, logical, index, piece.owner);
    if (total != NONE)
        return total;
    IntVec parts = {0};
    vec_each (const int, term, expansion->traces[logical].terms)
        vec_push(physical->scratch, &parts, view_of_piece(physical, *term, piece));
    if (parts.count == 1) {
        total = parts.items[0];
    } else {
        const char *name =
            arena_printf(physical->block->arena, "%s.grad",
                         physical_value(physical, state_piece(physical, node->state, index)).name);
        total = add_up(physical, node, parts, name, piece.owner);
    }
    return remember(expansion, logical, index, piece.owner, total);
}

static void expand_on_piece(Expansion *expansion, const Node *logical, int index)
{
    Physical *physical = &expansion->physical;
    const Value *values = expansion->logical.values.items;
    Node node = *logical;
    node.place = pieces_of(expansion, logical).items[index].owner;
    node.in = ints_copy(physical->block->arena, logical->in.items, logical->in.count);
    node.out = ints_copy(physical->block->arena, logical->out.items, logical->out.count);
    vec_each (int, input, node.in)
        *input = input == node.in.items         ? fetch_gradient(expansion, logical, index)
                 : values[*input].state != NONE ? state_piece(physical, values[*input].state, index)
                                                : fetch_whole(expansion, &node, *input);
    vec_each (int, output, node.out)
        *output = values[*output].state != NONE
                      ? state_piece(physical, values[*output].state, index)
                      : add_transient(physical, values[*output], values[*output].name, node.place);
    block_add_node(physical->block, node);
    add_term(expansion, &node, logical->out.items[0], node.out.items[0]);
}

/* One copy takes all that `owner` has updated in these nodes to another holder. */
static void hand_back(Expansion *expansion, NodeVec nodes, PlaceId owner, PlaceId holder)
{
    Physical *physical = &expansion->physical;
    IntVec from = {0}, to = {0};
    vec_each (const Node, node, nodes) {
        PieceVec pieces = pieces_of(expansion, node);
        bool updates = ints_find(node->out, expansion->blueprint->state.items[node->state].value) != NONE;
        for (int k = 0; updates && k < pieces.count; k++) {
            if (pieces.items[k].owner != owner)
                continue;
            vec_push(physical->scratch, &from, state_piece(physical, node->state, k));
            vec_push(physical->scratch, &to,
                     view_of_piece(physical, state_on(physical, node->state, holder), pieces.items[k]));
        }
    }
    if (from.count)
        add_beside(physical, &nodes.items[0], &op_copy, holder, from, to);
}

static void for_pieces_of(Expansion *expansion, NodeVec nodes, PlaceId owner, bool only_gradients)
{
    vec_each (const Node, node, nodes) {
        PieceVec pieces = pieces_of(expansion, node);
        for (int k = 0; node->op != &op_output && k < pieces.count; k++) {
            if (pieces.items[k].owner == owner && only_gradients)
                fetch_gradient(expansion, node, k);
            else if (pieces.items[k].owner == owner)
                expand_on_piece(expansion, node, k);
        }
    }
}

/* An owner's sums stand together, so that their terms can travel in one copy. */
void expand_on_owners(Expansion *expansion, NodeVec nodes)
{
    IntVec holders = expansion->blueprint->residences[nodes.items[0].state].holders;
    vec_each (const int, owner, holders)
        for_pieces_of(expansion, nodes, *owner, true);
    vec_each (const int, owner, holders)
        for_pieces_of(expansion, nodes, *owner, false);
    vec_each (const int, owner, holders)
        vec_each (const int, holder, holders)
            if (*holder != *owner)
                hand_back(expansion, nodes, *owner, *holder);
    vec_each (const Node, node, nodes)
        if (node->op == &op_output)
            output_terms(expansion, *node);
}
