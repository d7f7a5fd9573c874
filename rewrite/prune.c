/* `pruned`: dead-code elimination. Keeps what the targets (losses, metrics, predictions or caches) need, and
 * adds the `output` nodes that hand them to the host. */
#include "graph/builder.h"
#include "rewrite/passes.h"

static bool *find_needed(Rewrite *rewrite, NodeVec nodes)
{
    bool *is_needed = arena_new(rewrite->scratch, bool, rewrite->plan->block.values.count);
    vec_each (const int, output, rewrite->request.outputs)
        is_needed[*output] = true;
    for (NodeId id = nodes.count - 1; id >= 0; id--) {
        const Node *node = &nodes.items[id];
        if ((op_is_reported(node->op) && rewrite->request.kind != PLAN_PREDICT) || op_changes_state(node->op))
            is_needed[node->out.items[0]] = true;
        if (any_flagged(is_needed, node->out))
            vec_each (const int, input, node->in)
                is_needed[*input] = true;
    }
    return is_needed;
}

static void emit_output(Builder *builder, Result result, int index, ValueId value)
{
    Setting *settings = settings_with(builder, &op_output, "to", result);
    op_set_number(builder->block->arena, &op_output, settings, "index", index);
    emit(builder, &op_output, settings, VALUES(value), NO_VALUES);
}

static void keep_node(Rewrite *rewrite, Builder *builder, Node node)
{
    PlanKind kind = rewrite->request.kind;
    builder->source = node;
    /* The last batch of an evaluation may have unused rows. */
    if (op_is_reported(node.op) && kind == PLAN_EVAL) {
        node.in = ints_copy(builder->block->arena, node.in.items, node.in.count);
        vec_push(builder->block->arena, &node.in, emit_scalar(builder, FEED_VALID_ROWS));
    }
    block_add_node(builder->block, node);
    if (op_is_reported(node.op))
        emit_output(builder, RESULT_METRIC, node.layer, node.out.items[0]);
    for (int k = 0; k < rewrite->request.outputs.count; k++)
        if (ints_find(node.out, rewrite->request.outputs.items[k]) != NONE)
            emit_output(builder, RESULT_PREDICTION, k, rewrite->request.outputs.items[k]);
}

static bool has_targets(const Rewrite *rewrite, NodeVec nodes)
{
    PlanKind kind = rewrite->request.kind;
    vec_each (const Node, node, nodes)
        if (node->op->role == ROLE_LOSS || (node->op->role == ROLE_METRIC && kind == PLAN_EVAL))
            return true;
    return kind == PLAN_PREDICT || kind == PLAN_PREFILL || rewrite->request.outputs.count ||
           fail_at(rewrite->error, vec_last(rewrite->blueprint->net->layers).span,
                   "the net ends without a loss, so there is nothing to %s; add one, "
                   "such as {op: cross_entropy, in: [PREDICTION, TARGET]}",
                   kind == PLAN_TRAIN ? "train" : "evaluate");
}

bool prune_to_targets(Rewrite *rewrite)
{
    NodeVec nodes = take_nodes(rewrite);
    if (!has_targets(rewrite, nodes))
        return false;
    const bool *is_needed = find_needed(rewrite, nodes);
    Builder builder = builder_make(&rewrite->plan->block, rewrite->blueprint->recipe);
    vec_each (const Node, node, nodes)
        if (any_flagged(is_needed, node->out))
            keep_node(rewrite, &builder, *node);
    absorb_producers(rewrite);
    return true;
}
