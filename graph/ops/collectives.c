/* All-reduce, reduce-scatter and all-gather. */
#include "graph/ops/collectives.h"

#include "graph/inference.h"
#include "graph/operands.h"

enum { MEMBERS, SIZES, BOUNDS, OPERATION };

static const Attribute attributes[] = {
    [MEMBERS] = {"members", ATTR_INTS, .is_required = true}, /* places, in the order of their shards */
    [SIZES] = {"sizes", ATTR_INTS, .is_required = true, .range = {1, MAX_ELEMENTS}},
    [BOUNDS] = {"bounds", ATTR_INTS, .is_optional = true},
    [OPERATION] = {"operation", ATTR_CHOICE, .choices = (const char *const[]){"sum", "max", "min", NULL}},
};

Collective collective_of(const Node *node)
{
    Collective collective = {node->settings[MEMBERS], node->settings[SIZES], node->settings[BOUNDS], NONE};
    for (int member = 0; member < collective.members.count && collective.member == NONE; member++)
        if (collective.members.numbers[member] == node->place)
            collective.member = member;
    return collective;
}

int nodes_in_unison(const Node *node)
{
    if (!op_is_collective(node->op))
        return 1;
    Setting members = node->settings[MEMBERS];
    return members.numbers[0] == node->place ? members.count : 1;
}

void follow_last_collective(Arena *arena, NodeId *last, const Block *block, NodeId id, IntVec *after)
{
    const Node *node = &block->nodes.items[id];
    if (!op_is_collective(node->op))
        return;
    if (last[node->place] != NONE)
        vec_push(arena, after, last[node->place]);
    last[node->place] = id;
}

bool next_piece(Collective collective, CollectivePiece *piece)
{
    const double *sizes = collective.sizes.numbers, *bounds = collective.bounds.numbers;
    piece->position += piece->count;
    piece->offset += piece->count;
    if (piece->position == (int64_t)bounds[collective.members.count])
        return false;
    if (piece->offset == (int64_t)sizes[piece->tensor]) {
        piece->tensor++;
        piece->offset = 0;
    }
    while ((int64_t)bounds[piece->member + 1] <= piece->position)
        piece->member++;
    piece->count = min_i64((int64_t)sizes[piece->tensor] - piece->offset,
                           (int64_t)bounds[piece->member + 1] - piece->position);
    return true;
}

IntVec whole_operands(const Node *node)
{
    return node->op == &op_all_gather ? node->out : node->in;
}

IntVec shard_operands(const Node *node)
{
    return node->op == &op_all_gather ? node->in : node->out;
}

double collective_bytes(const Block *block, const Node *node)
{
    return total_bytes(block, whole_operands(node));
}

double collective_traffic(const Block *block, const Node *node)
{
    double members = node->settings[MEMBERS].count, rounds = node->op == &op_all_reduce ? 2 : 1;
    return rounds * collective_bytes(block, node) * (members - 1) / members;
}

static bool has_whole_tensors(const Block *block, Collective collective, IntVec operands)
{
    if (!operands.count || operands.count != collective.sizes.count)
        return false;
    for (int k = 0; k < operands.count; k++)
        if ((double)shape_elements(block->values.items[operands.items[k]].shape) !=
            collective.sizes.numbers[k])
            return false;
    return true;
}

static bool fits_all_reduce(const Operands *operands)
{
    const Node *node = operands->node;
    Collective collective = collective_of(node);
    if (collective.member == NONE || !has_whole_tensors(operands->block, collective, node->out) ||
        (node->in.count && !has_whole_tensors(operands->block, collective, node->in)))
        return false;
    for (int k = 0; k < node->in.count; k++)
        if (node_input(operands->block, node, k)->type != node_output(operands->block, node, k)->type)
            return false;
    return true;
}

/* Attributes are at most 2^53, so a total that equals one is exact. */
static bool bounds_cover_tensors(Collective collective)
{
    const double *bounds = collective.bounds.numbers;
    if (collective.bounds.count != collective.members.count + 1 || bounds[0] != 0)
        return false;
    for (int member = 0; member < collective.members.count; member++)
        if (bounds[member + 1] < bounds[member])
            return false;
    double total = 0;
    for (int k = 0; k < collective.sizes.count; k++)
        total += collective.sizes.numbers[k];
    return total < 0x1p53 && total == bounds[collective.members.count];
}

/* The shard shares no element with any of the tensors, unless it is the very piece that it stands for. */
static bool is_apart_or_in_place(const Block *block, ValueId id, IntVec tensors, CollectivePiece piece)
{
    const Value *shard = &block->values.items[id];
    for (int k = 0; k < tensors.count; k++) {
        const Value *tensor = &block->values.items[tensors.items[k]];
        bool overlaps = value_root(block, id) == value_root(block, tensors.items[k]) &&
                        shard->offset < tensor->offset + shape_elements(tensor->shape) &&
                        tensor->offset < shard->offset + piece.count;
        if (overlaps && (k != piece.tensor || shard->offset != tensor->offset + piece.offset))
            return false;
    }
    return true;
}

static bool fits_shards(const Operands *operands)
{
    const Block *block = operands->block;
    Collective collective = collective_of(operands->node);
    IntVec tensors = whole_operands(operands->node), shards = shard_operands(operands->node);
    bool lacks_terms = operands->node->op == &op_reduce_scatter && !tensors.count;
    if (collective.member == NONE || !(lacks_terms || has_whole_tensors(block, collective, tensors)) ||
        !bounds_cover_tensors(collective))
        return false;
    int next = 0;
    for (CollectivePiece piece = {0}; next_piece(collective, &piece) && piece.member <= collective.member;) {
        if (piece.member != collective.member)
            continue;
        if (next == shards.count)
            return false;
        ValueId id = shards.items[next++];
        const Value *shard = &block->values.items[id];
        if (shape_elements(shard->shape) != piece.count ||
            (!lacks_terms && shard->type != block->values.items[tensors.items[piece.tensor]].type) ||
            !is_apart_or_in_place(block, id, tensors, piece))
            return false;
    }
    return next == shards.count;
}

const Op op_all_reduce = {"all_reduce", .role = ROLE_ENGINE, ATTRIBUTES(attributes),
                          OPERANDS("bytes* -> bytes*", fits_all_reduce)};
const Op op_reduce_scatter = {"reduce_scatter", .role = ROLE_ENGINE, ATTRIBUTES(attributes),
                              OPERANDS("bytes* -> bytes*", fits_shards)};
const Op op_all_gather = {"all_gather", .role = ROLE_ENGINE, ATTRIBUTES(attributes),
                          OPERANDS("bytes* -> bytes*", fits_shards)};
