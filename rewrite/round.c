/* `rounded`: mixed precision on the shipped GPUs. Activations and their gradients become bf16 where the ops'
 * signatures say so, and products read rounded copies of their weights. No casts are needed, since those
 * devices take either type in any mixture. */
#include "graph/builder.h"
#include "graph/operands.h"
#include "graph/ops/collectives.h"
#include "rewrite/distribute/physical.h"
#include "rewrite/passes.h"

/* Union-find over values. A class holds those that share or swap their bytes, and so must have one type. */
typedef struct {
    ValueId parent;
    /* Of a class, at its representative: */
    bool must_stay;       /* as it is */
    bool leads_to_result; /* a loss or a prediction, with no product between */
    bool is_rounded;
} TypeClass;

typedef struct {
    const Plan *plan;
    Block *block;
    const Roundings *roundings; /* by node */
    TypeClass *classes;         /* by value */
} Typing;

static TypeClass *class_of(const Typing *typing, ValueId id)
{
    TypeClass *classes = typing->classes;
    for (; classes[id].parent != id; id = classes[id].parent)
        classes[id].parent = classes[classes[id].parent].parent;
    return &classes[id];
}

static void unite(const Typing *typing, ValueId a, ValueId b)
{
    class_of(typing, a)->parent = class_of(typing, b)->parent;
}

/* Each tensor has one type on all members, and so have its shards. */
static void unite_members(const Typing *typing, const Node *node)
{
    Collective collective = collective_of(node);
    IntVec tensors = whole_operands(node), shards = shard_operands(node);
    for (int k = 0; k < tensors.count; k++) {
        unite(typing, tensors.items[k], whole_operands(node - collective.member).items[k]);
        if (node->op == &op_all_reduce)
            unite(typing, tensors.items[k], shards.items[k]);
    }
    for (CollectivePiece piece = {0}; node->op != &op_all_reduce && next_piece(collective, &piece);)
        if (piece.member == collective.member)
            unite(typing, tensors.items[piece.tensor], *shards.items++);
}

/* A copy has a result for each input, and a join one for all. */
static void find_classes(const Typing *typing)
{
    const Block *block = typing->block;
    for (ValueId id = 0; id < block->values.count; id++)
        typing->classes[id].parent = value_root(block, id);
    vec_each (const Node, node, block->nodes)
        if (op_is_collective(node->op))
            unite_members(typing, node);
        else if (node->out.count && (node->op->keeps_bytes || node->op->role == ROLE_ENGINE))
            for (int k = 0; k < node->in.count; k++)
                unite(typing, node->in.items[k], node->out.items[node->out.count > 1 ? k : 0]);
}

static void keep_operands(const Typing *typing, const Node *node, IntVec operands, const Rounding *roundings)
{
    for (int k = 0; k < operands.count; k++) {
        const Value *value = &typing->block->values.items[operands.items[k]];
        if (roundings[k] == ROUNDING_NEVER || value->kind != VALUE_ROWS || value->type != TYPE_F32 ||
            !is_shipped_gpu(typing->plan->places, node->place))
            class_of(typing, operands.items[k])->must_stay = true;
    }
}

/* Backwards, so that a loss's terms and a prediction are followed to the products that they come from. A
 * formula such as log(1 - p) may need all their digits. */
static void find_what_stays(const Typing *typing)
{
    for (NodeId id = typing->block->nodes.count - 1; id >= 0; id--) {
        const Node *node = &typing->block->nodes.items[id];
        Roundings roundings = typing->roundings[id];
        keep_operands(typing, node, node->in, roundings.in);
        keep_operands(typing, node, node->out, roundings.out);
        bool leads_to_result = node->op == &op_output && node_int(node, "to") == RESULT_PREDICTION;
        for (int k = 0; k < node->out.count; k++) {
            bool is_product = roundings.out[k] == ROUNDING_STARTS || roundings.out[k] == ROUNDING_NARROW;
            leads_to_result |= !is_product && class_of(typing, node->out.items[k])->leads_to_result;
        }
        for (int k = 0; k < node->in.count; k++)
            class_of(typing, node->in.items[k])->leads_to_result |=
                leads_to_result || roundings.in[k] == ROUNDING_TERM;
    }
}

/* Gives the value its class's type, and returns whether that is bf16. */
static bool retag(const Typing *typing, ValueId id)
{
    bool is_rounded = class_of(typing, id)->is_rounded;
    if (is_rounded)
        typing->block->values.items[id].type = TYPE_BF16;
    return is_rounded;
}

static void round_results(const Typing *typing, const Node *node, const Rounding *roundings)
{
    bool reads_rounded = false;
    vec_each (const int, input, node->in)
        reads_rounded |= retag(typing, *input);
    for (int k = 0; k < node->out.count; k++) {
        TypeClass *result = class_of(typing, node->out.items[k]);
        if (result->must_stay || result->leads_to_result)
            continue;
        result->is_rounded |=
            roundings[k] == ROUNDING_STARTS ||
            (reads_rounded && (!node->op->rounds || node->op->rounds(typing->block, node, k)));
    }
}

static void round_activations(Rewrite *rewrite, const Roundings *roundings)
{
    Block *block = &rewrite->plan->block;
    Typing typing = {rewrite->plan, block, roundings,
                     arena_new(rewrite->scratch, TypeClass, block->values.count)};
    find_classes(&typing);
    find_what_stays(&typing);
    for (NodeId id = 0; id < block->nodes.count; id++)
        round_results(&typing, &block->nodes.items[id], roundings[id].out);
    for (ValueId id = 0; id < block->values.count; id++)
        retag(&typing, id);
}

/* The replica that holds the value, if that has a rounded copy; else NONE. */
static ValueId master_of(const Physical *physical, ValueId id)
{
    Value value = physical_value(physical, id);
    bool has_copy = rounded_slot(physical->blueprint, value.slot) != NONE;
    return has_copy ? value_root(physical->block, id) : NONE;
}

static ValueId rounded_view(Physical *physical, ValueId weight)
{
    Value view = physical_value(physical, weight);
    ValueId copy = rounded_copy_of(physical, value_root(physical->block, weight));
    return view_of(physical, copy, view.offset, view.shape,
                   arena_printf(physical->block->arena, "%s.rounded", view.name));
}

/* Makes products read the copies. Returns, by node, the masters to round anew after it: each that changes,
 * once it has its last value and its copy has had its last reader. */
static IntVec *read_copies(Physical *physical, NodeVec nodes, const Roundings *roundings)
{
    int count = physical->block->values.count;
    NodeId *last_use = arena_indices(physical->scratch, count);
    bool *is_changed = arena_new(physical->scratch, bool, count);
    for (NodeId id = 0; id < nodes.count; id++) {
        const Node *node = &nodes.items[id];
        for (int k = 0; k < node->in.count; k++) {
            ValueId master = master_of(physical, node->in.items[k]);
            if (master != NONE && roundings[id].in[k] == ROUNDING_FACTOR) {
                node->in.items[k] = rounded_view(physical, node->in.items[k]);
                last_use[master] = id;
            }
        }
        vec_each (const int, output, node->out) {
            ValueId master = master_of(physical, *output);
            if (master != NONE) {
                is_changed[master] = true;
                last_use[master] = id;
            }
        }
    }
    IntVec *due = arena_new(physical->scratch, IntVec, nodes.count);
    for (ValueId master = 0; master < count; master++)
        if (is_changed[master])
            vec_push(physical->scratch, &due[last_use[master]], master);
    return due;
}

static void round_weights(Rewrite *rewrite, const Roundings *roundings)
{
    Physical physical = physical_make(rewrite->blueprint, &rewrite->plan->block, rewrite->scratch);
    NodeVec nodes = take_nodes(rewrite);
    const IntVec *due = read_copies(&physical, nodes, roundings);
    for (NodeId first = 0, end; first < nodes.count; first = end) {
        end = first + nodes_in_unison(&nodes.items[first]);
        for (NodeId id = first; id < end; id++)
            block_add_node(physical.block, nodes.items[id]);
        for (NodeId id = first; id < end; id++)
            vec_each (const int, master, due[id])
                emit_like(&physical, &nodes.items[id], &op_assign, nodes.items[id].place, VALUES(*master),
                          VALUES(rounded_copy_of(&physical, *master)));
    }
}

bool round_values(Rewrite *rewrite)
{
    widen_weights(rewrite);
    if (rewrite->blueprint->recipe->precision != PRECISION_BF16)
        return true;
    const Block *block = &rewrite->plan->block;
    Roundings *roundings = arena_new(rewrite->scratch, Roundings, block->nodes.count);
    for (NodeId id = 0; id < block->nodes.count; id++)
        roundings[id] = node_roundings(rewrite->scratch, block, &block->nodes.items[id]);
    round_activations(rewrite, roundings);
    round_weights(rewrite, roundings);
    return true;
}
