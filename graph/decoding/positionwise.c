/* Proves that a net works position by position. By induction, dimension 1 of each value with rows runs over
 * the positions: every op must keep it there, and must neither look along it nor know how long it is. Shapes
 * alone prove nothing, since another dimension may be as long as the window. */
#include "graph/decoding/decoding.h"
#include "graph/decompose.h"
#include "graph/ops/attention.h"

enum { POSITION_DIM = 1 };

bool is_attention(const Node *node)
{
    return node->op == &op_attention || node->op == &op_grouped_attention;
}

Block decompose_for_logits(Arena *arena, const Net *net, const Recipe *recipe, ValueId logits,
                           bool **is_needed)
{
    Block block = decompose_net(arena, net, recipe, false, NULL);
    *is_needed = arena_new(arena, bool, block.values.count);
    (*is_needed)[logits] = true;
    for (NodeId id = block.nodes.count - 1; id >= 0; id--)
        if (any_flagged(*is_needed, block.nodes.items[id].out))
            vec_each (const int, input, block.nodes.items[id].in)
                (*is_needed)[*input] = true;
    return block;
}

/* The value of one of the net's inputs, or NONE. */
static ValueId input_value(const Net *net, int input)
{
    return input == NONE ? NONE : net->block.nodes.items[input].out.items[0];
}

static bool names_only_features(const Node *node, const char *attribute)
{
    Setting dims = node_setting(node, attribute);
    for (int k = 0; k < dims.count; k++)
        if (dims.numbers[k] <= POSITION_DIM)
            return false;
    return true;
}

static bool formula_reads_position(const Node *node)
{
    Arena scratch = {0};
    Formula formula = node_formula(&scratch, node);
    bool reads_it = false;
    vec_each (const Instruction, instruction, formula.code)
        reads_it |= instruction->opcode == DFRUN_INDEX && instruction->number == POSITION_DIM;
    arena_free(&scratch);
    return reads_it;
}

/* Shapes are aligned at their ends, so rows need the result's rank, and a parameter must not reach as far as
 * the positions. */
static bool broadcasts_within_positions(const Block *block, const Node *node)
{
    int rank = node_output(block, node, 0)->shape.rank;
    for (int k = 0; k < node->in.count; k++) {
        const Value *input = node_input(block, node, k);
        if (input->kind == VALUE_ROWS
                ? input->shape.rank != rank
                : input->shape.rank > rank || shape_padded(input->shape, rank).dims[POSITION_DIM] != 1)
            return false;
    }
    return true;
}

static int count_inputs_with_rows(const Block *block, const Node *node)
{
    int count = 0;
    for (int k = 0; k < node->in.count; k++)
        count += node_input(block, node, k)->kind == VALUE_ROWS;
    return count;
}

static bool is_one_of(const Op *op, const Op *const *list)
{
    while (*list && *list != op)
        list++;
    return *list != NULL;
}

#define IS_ONE_OF(op, ...) is_one_of(op, (const Op *const[]){__VA_ARGS__, NULL})

/* Given that its operands with rows all have the window's length in dimension 1. */
static bool works_by_position(const Block *block, const Node *node)
{
    const Op *op = node->op;
    int with_rows = count_inputs_with_rows(block, node);
    if (!with_rows)
        return false;
    if (node_is_elementwise(node) || op == &op_reduce)
        return broadcasts_within_positions(block, node) && !formula_reads_position(node);
    if (IS_ONE_OF(op, &op_add, &op_average))
        return broadcasts_within_positions(block, node);
    if (IS_ONE_OF(op, &op_linear, &op_matmul, &op_layer_norm, &op_rms_norm)) /* along the last dimension */
        return with_rows == 1 && node_input(block, node, 0)->shape.rank > POSITION_DIM + 1;
    if (IS_ONE_OF(op, &op_softmax, &op_log_softmax, &op_slice, &op_concat, &op_sum, &op_mean, &op_max,
                  &op_min))
        return with_rows == node->in.count && names_only_features(node, "dim");
    if (op == &op_transpose)
        return names_only_features(node, "dims");
    if (is_attention(node))
        return node_flag(node, "causal");
    return IS_ONE_OF(op, &op_reshape, &op_flatten, &op_identity, &op_stop_gradient, &op_dropout,
                     &op_embedding, &op_positional_embedding, &op_rope);
}

static bool all_span_window(const Block *block, IntVec values, int64_t window)
{
    vec_each (const int, id, values) {
        const Value *value = &block->values.items[*id];
        if (value->kind == VALUE_ROWS &&
            (value->shape.rank <= POSITION_DIM || value->shape.dims[POSITION_DIM] != window))
            return false;
    }
    return true;
}

/* One text is one segment, so attention can do without them. Nothing else may read them, and attention may
 * have no others. */
static bool can_drop_segments(const Block *block, const Node *node, ValueId segments)
{
    int index = is_attention(node) ? attention_sizes(block, node).segments : NONE;
    return ints_find(node->in, segments) == index;
}

bool net_can_decode(const Net *net, const Recipe *recipe, TextPorts ports, const char **obstacle)
{
    Arena scratch = {0};
    bool *is_needed;
    Block block = decompose_for_logits(&scratch, net, recipe, ports.logits, &is_needed);
    int64_t window = block.values.items[ports.logits].shape.dims[POSITION_DIM];
    const Node *tokens = &net->block.nodes.items[ports.tokens];
    *obstacle = any_flagged(is_needed, tokens->out) ? NULL : tokens->name;
    vec_each (const Node, node, block.nodes) {
        if (*obstacle || !any_flagged(is_needed, node->out) || !node_has_rows(&block, node))
            continue;
        bool is_safe = node->op == &op_input
                           ? node->layer == ports.tokens || node->layer == ports.positions ||
                                 node->layer == ports.segments
                           : can_drop_segments(&block, node, input_value(net, ports.segments)) &&
                                 works_by_position(&block, node);
        /* In a window of one, nothing tells a position from what is broadcast to it. */
        if (!is_safe || window == 1 || !all_span_window(&block, node->in, window) ||
            !all_span_window(&block, node->out, window))
            *obstacle = node->name;
    }
    arena_free(&scratch);
    return !*obstacle;
}

int64_t net_most_positions(const Net *net, TextPorts ports)
{
    const Block *block = &net->block;
    Arena scratch = {0};
    bool *is_needed = arena_new(&scratch, bool, block->values.count);
    is_needed[ports.logits] = true;
    net_mark_ancestors(net, is_needed);
    ValueId positions = input_value(net, ports.positions);
    int64_t most = MAX_EXACT_INDEX;
    vec_each (const Node, node, block->nodes) {
        if (!any_flagged(is_needed, node->out))
            continue;
        bool reads_positions = ints_find(node->in, positions) != NONE;
        if (node->op == &op_positional_embedding || (node->op == &op_embedding && reads_positions))
            most = min_i64(most, node_input(block, node, 1)->shape.dims[0]);
        else if (reads_positions && node->op != &op_rope)
            most = min_i64(most, block->values.items[positions].classes);
    }
    arena_free(&scratch);
    return most;
}
