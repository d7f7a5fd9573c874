/* Work on trained parameters, a bucket at a time. Gradients are added from the smallest groups of holders to
 * the largest, and each group divides the bucket anew, so that a device's stretch shrinks from round to
 * round. The last round leaves each piece on its owner, and updated weights go back the same way. However
 * many devices there are, each sends about twice the bucket in all. */
#include "graph/builder.h"
#include "rewrite/distribute/expansion.h"

typedef struct {
    Expansion *expansion;
    Physical *physical;
    VEC(const Node *) nodes; /* one for each tensor of the bucket */
} Exchange;

/* By seat, then by tensor: the group's sum over that seat's piece. NONE for an empty piece, and where none of
 * the group has a term. */
typedef ValueId *Sums;

static ValueId *sum_at(const Exchange *exchange, Sums sums, int seat, int tensor)
{
    return &sums[(size_t)seat * (size_t)exchange->nodes.count + (size_t)tensor];
}

static int state_of(const Exchange *exchange, int tensor)
{
    return exchange->nodes.items[tensor]->state;
}

static Piece piece_at(const Exchange *exchange, const Group *group, int seat, int tensor)
{
    return piece_of_seat(&exchange->expansion->blueprint->state_placements[state_of(exchange, tensor)], group,
                         seat);
}

static int64_t end_of(Piece piece)
{
    return piece.offset + piece.count;
}

/* Elements of the gradient, from a value that holds those of `held`. */
static ValueId view_within(const Exchange *exchange, ValueId value, Piece held, Piece wanted)
{
    wanted.offset -= held.offset;
    return view_of_piece(exchange->physical, value, wanted);
}

/* Each part's sum over the start of `wanted`, which is shortened to what all of them have in one place. */
static IntVec find_terms(const Exchange *exchange, const Group *group, const Sums *of_part, int seat,
                         int tensor, Piece *wanted, ValueId *terms)
{
    Piece held[MAX_GROUP_PARTS];
    int count = 0;
    for (int k = 0; k < group->parts.count; k++) {
        const Group *part = &group->parts.items[k];
        int source = seats_overlapping(part->seats.count, seat, group->seats.count).begin;
        while (end_of(held[count] = piece_at(exchange, part, source, tensor)) <= wanted->offset)
            source++;
        terms[count] = *sum_at(exchange, of_part[k], source, tensor);
        if (terms[count] != NONE)
            wanted->count = min_i64(wanted->count, end_of(held[count++]) - wanted->offset);
    }
    for (int k = 0; k < count; k++)
        terms[k] = view_within(exchange, terms[k], held[k], *wanted);
    return (IntVec){terms, count, 0};
}

static ValueId new_sum(const Exchange *exchange, int tensor, Piece piece)
{
    Physical *physical = exchange->physical;
    Value sum = physical_value(physical, state_on(physical, state_of(exchange, tensor), piece.owner));
    sum = cut_to_piece(physical, sum, piece);
    sum.kind = VALUE_STEP_SUM;
    return add_transient(physical, sum, arena_printf(physical->block->arena, "%s.grad", sum.name),
                         piece.owner);
}

static ValueId add_piece(const Exchange *exchange, const Group *group, const Sums *of_part, int seat,
                         int tensor)
{
    Piece piece = piece_at(exchange, group, seat, tensor);
    ValueId sum = NONE, room[MAX_GROUP_PARTS];
    for (Piece run = piece; run.count; run = (Piece){piece.owner, end_of(run), end_of(piece) - end_of(run)}) {
        IntVec terms = find_terms(exchange, group, of_part, seat, tensor, &run, room);
        if (terms.count < 2 && run.count == piece.count)
            return terms.count ? terms.items[0] : NONE;
        sum = sum == NONE ? new_sum(exchange, tensor, piece) : sum;
        add_beside(exchange->physical, exchange->nodes.items[tensor], &op_accumulate, piece.owner, terms,
                   VALUES(view_within(exchange, sum, piece, run)));
    }
    return sum;
}

/* A seat's sums stand together, so that their terms can travel in one copy from each device. */
static Sums add_gradients_of(const Exchange *exchange, const Group *group)
{
    Sums of_part[MAX_GROUP_PARTS];
    for (int k = 0; k < group->parts.count; k++)
        of_part[k] = add_gradients_of(exchange, &group->parts.items[k]);
    Sums sums =
        arena_new(exchange->physical->scratch, ValueId, (int64_t)group->seats.count * exchange->nodes.count);
    for (int seat = 0; seat < group->seats.count; seat++)
        for (int tensor = 0; tensor < exchange->nodes.count; tensor++)
            *sum_at(exchange, sums, seat, tensor) =
                group->parts.count ? add_piece(exchange, group, of_part, seat, tensor)
                                   : term_on(exchange->expansion, exchange->nodes.items[tensor]->in.items[0],
                                             group->seats.items[0]);
    return sums;
}

/* Once, although with clipping both the norm and the update need them. */
static void find_gradients(const Exchange *exchange, const Group *group)
{
    IntVec *gradients = exchange->expansion->gradients;
    if (gradients[state_of(exchange, 0)].count)
        return;
    Sums sums = add_gradients_of(exchange, group);
    for (int seat = 0; seat < group->seats.count; seat++)
        for (int tensor = 0; tensor < exchange->nodes.count; tensor++)
            if (piece_at(exchange, group, seat, tensor).count)
                vec_push(exchange->physical->scratch, &gradients[state_of(exchange, tensor)],
                         *sum_at(exchange, sums, seat, tensor));
}

/* The summed gradient is the first input of whatever works on a piece. */
static void expand_on_piece(Expansion *expansion, const Node *logical, int index)
{
    Physical *physical = &expansion->physical;
    const Value *values = expansion->logical.values.items;
    Node node = *logical;
    node.place = expansion->blueprint->state_placements[node.state].pieces.items[index].owner;
    node.in = ints_copy(physical->block->arena, logical->in.items, logical->in.count);
    node.out = ints_copy(physical->block->arena, logical->out.items, logical->out.count);
    vec_each (int, input, node.in)
        *input = input == node.in.items         ? expansion->gradients[node.state].items[index]
                 : values[*input].state != NONE ? state_piece(physical, values[*input].state, index)
                                                : fetch_whole(expansion, &node, *input);
    vec_each (int, output, node.out)
        *output = values[*output].state != NONE
                      ? state_piece(physical, values[*output].state, index)
                      : add_transient(physical, values[*output], values[*output].name, node.place);
    block_add_node(physical->block, node);
    add_term(expansion, &node, logical->out.items[0], node.out.items[0]);
}

static void expand_on_pieces(const Exchange *exchange, const Group *group)
{
    int *next_piece = arena_new(exchange->physical->scratch, int, exchange->nodes.count);
    for (int seat = 0; seat < group->seats.count; seat++)
        for (int tensor = 0; tensor < exchange->nodes.count; tensor++)
            if (piece_at(exchange, group, seat, tensor).count)
                expand_on_piece(exchange->expansion, exchange->nodes.items[tensor], next_piece[tensor]++);
}

/* One copy takes all that a seat of the group has, of a stretch that a seat of the part needs. */
static void hand_over(const Exchange *exchange, const Group *group, int giver, const Group *part, int taker)
{
    Physical *physical = exchange->physical;
    IntVec from = {0}, to = {0};
    for (int tensor = 0; tensor < exchange->nodes.count; tensor++) {
        Piece has = piece_at(exchange, group, giver, tensor), needs = piece_at(exchange, part, taker, tensor);
        Piece both = {.offset = max_i64(has.offset, needs.offset)};
        both.count = min_i64(end_of(has), end_of(needs)) - both.offset;
        if (both.count <= 0)
            continue;
        int state = state_of(exchange, tensor);
        vec_push(physical->scratch, &from,
                 view_of_piece(physical, state_on(physical, state, has.owner), both));
        vec_push(physical->scratch, &to,
                 view_of_piece(physical, state_on(physical, state, needs.owner), both));
    }
    if (from.count)
        add_beside(physical, exchange->nodes.items[0], &op_copy, part->seats.items[taker], from, to);
}

static void hand_back(const Exchange *exchange, const Group *group)
{
    for (int giver = 0; giver < group->seats.count; giver++) {
        vec_each (const Group, part, group->parts) {
            SeatRange takers = seats_overlapping(part->seats.count, giver, group->seats.count);
            for (int taker = takers.begin; taker < takers.end; taker++)
                if (part->seats.items[taker] != group->seats.items[giver])
                    hand_over(exchange, group, giver, part, taker);
        }
    }
    vec_each (const Group, part, group->parts)
        hand_back(exchange, part);
}

void expand_on_owners(Expansion *expansion, NodeVec nodes)
{
    Exchange exchange = {expansion, .physical = &expansion->physical};
    vec_each (const Node, node, nodes)
        if (node->op != &op_output)
            vec_push(exchange.physical->scratch, &exchange.nodes, node);
    if (exchange.nodes.count) {
        const Group *group = expansion->blueprint->state_placements[state_of(&exchange, 0)].group;
        find_gradients(&exchange, group);
        expand_on_pieces(&exchange, group);
        if (op_changes_state(exchange.nodes.items[0]->op))
            hand_back(&exchange, group);
    }
    vec_each (const Node, node, nodes)
        if (node->op == &op_output)
            output_terms(expansion, *node);
}
