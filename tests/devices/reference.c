/* The table of references, and those of the ops that move elements. */
#include "tests/devices/reference.h"

#include <criterion/criterion.h>
#include <string.h>

#include "graph/decompose.h"

int64_t broadcast_index(Shape whole, int64_t index, Shape part)
{
    part = shape_padded(part, whole.rank);
    int64_t result = 0, stride = 1;
    for (int dim = whole.rank - 1; dim >= 0; dim--) {
        result += index % whole.dims[dim] % part.dims[dim] * stride;
        stride *= part.dims[dim];
        index /= whole.dims[dim];
    }
    return result;
}

/* With one input, a copy. */
static void reference_accumulate(const Call *call)
{
    for (int64_t k = 0; k < call->out[0].count; k++) {
        double sum = call->in[0].at[k];
        for (int input = 1; input < call->node->in.count; input++)
            sum += call->in[input].at[k];
        call->out[0].at[k] = sum;
    }
}

static void reference_shift(const Call *call)
{
    for (int64_t k = 0; k < call->out[0].count; k++)
        call->out[0].at[k] = call->in[0].at[k] - node_number(call->node, "by");
}

/* Where element `index` of a slice from `start` lies in the whole. */
static int64_t index_in_whole(const Node *node, Shape part, Shape whole, int64_t start, int64_t index)
{
    int dim = (int)node_int(node, "dim");
    int64_t inner = shape_product(whole, dim + 1, whole.rank), run = part.dims[dim] * inner;
    return (index / run * whole.dims[dim] + start) * inner + index % run;
}

static void reference_slice(const Call *call)
{
    bool is_gradient = call->node->op == &op_slice_grad;
    Tensor part = is_gradient ? call->in[0] : call->out[0], whole = is_gradient ? call->out[0] : call->in[0];
    for (int64_t k = 0; k < part.count; k++) {
        int64_t at = index_in_whole(call->node, part.shape, whole.shape, node_int(call->node, "start"), k);
        if (is_gradient)
            whole.at[at] = part.at[k];
        else
            part.at[k] = whole.at[at];
    }
}

static void reference_concat(const Call *call)
{
    Tensor y = call->out[0];
    int64_t start = 0;
    for (const Tensor *x = call->in; x < call->in + call->node->in.count; x++) {
        Shape part = shape_padded(x->shape, y.shape.rank);
        part.dims[0] = y.shape.dims[0];
        for (int64_t k = 0; k < shape_elements(part); k++)
            y.at[index_in_whole(call->node, part, y.shape, start, k)] = x->at[k % x->count];
        start += part.dims[node_int(call->node, "dim")];
    }
}

static void reference_transpose(const Call *call)
{
    Tensor x = call->in[0], y = call->out[0];
    int64_t a = node_size(call->node, "dims", 0), b = node_size(call->node, "dims", 1);
    for (int64_t k = 0; k < x.count; k++) {
        int64_t at = 0;
        for (int dim = 0; dim < y.shape.rank; dim++) {
            int from = (int)(dim == a ? b : dim == b ? a : dim);
            at = at * y.shape.dims[dim] +
                 k / shape_product(x.shape, from + 1, x.shape.rank) % x.shape.dims[from];
        }
        y.at[at] = x.at[k];
    }
}

static const struct {
    Reference *reference;
    const Op *ops[20];
} references[] = {
    {reference_map, {&op_map}},
    {reference_reduce, {&op_reduce}},
    {reference_linear, {&op_linear, &op_linear_grad_input, &op_linear_grad_weight}},
    {reference_matmul, {&op_matmul}},
    {reference_convolution, {&op_conv2d, &op_conv2d_grad_input, &op_conv2d_grad_weight}},
    {reference_pool, {&op_max_pool2d, &op_max_pool2d_grad, &op_avg_pool2d, &op_avg_pool2d_grad}},
    {reference_global_pool, {&op_global_avg_pool, &op_global_avg_pool_grad}},
    {reference_upsample, {&op_upsample, &op_upsample_grad}},
    {reference_batch_norm_sums, {&op_batch_norm_sums}},
    {reference_batch_norm, {&op_batch_norm, &op_batch_norm_apply, &op_batch_norm_grad_frozen}},
    {reference_batch_norm_track, {&op_batch_norm_track}},
    {reference_batch_norm_grad_sums, {&op_batch_norm_grad_sums}},
    {reference_batch_norm_grad, {&op_batch_norm_grad_input}},
    {reference_softmax, {&op_softmax, &op_softmax_grad, &op_log_softmax, &op_log_softmax_grad}},
    {reference_embedding, {&op_embedding, &op_embedding_grad}},
    {reference_positional_embedding, {&op_positional_embedding, &op_positional_embedding_grad}},
    {reference_layer_norm, {&op_layer_norm, &op_rms_norm}},
    {reference_layer_norm_grad, {&op_layer_norm_grad, &op_rms_norm_grad}},
    {reference_attention,
     {&op_attention, &op_attention_grad, &op_grouped_attention, &op_grouped_attention_grad}},
    {reference_recurrent, {&op_lstm_layer, &op_lstm_layer_grad, &op_gru_layer, &op_gru_layer_grad}},
    {reference_dropout, {&op_dropout_apply}},
    {reference_uniform, {&op_uniform}},
    {reference_accumulate,
     {&op_accumulate, &op_assign, &op_dropout, &op_reshape, &op_flatten, &op_identity, &op_stop_gradient}},
    {reference_slice, {&op_slice, &op_slice_grad}},
    {reference_shift, {&op_shift}},
    {reference_concat, {&op_concat}},
    {reference_transpose, {&op_transpose}},
    {reference_classes, {&op_cross_entropy, &op_cross_entropy_grad, &op_accuracy}},
    {reference_classes, {&op_weighted_cross_entropy, &op_weighted_cross_entropy_grad}},
    {reference_class_count, {&op_cross_entropy_count, &op_weighted_cross_entropy_count}},
    {reference_squares, {&op_sum_of_squares}},
    {reference_sgd, {&op_sgd_update}},
    {reference_adam, {&op_adam_update}},
    {reference_ema, {&op_ema_update}},
};

Reference *reference_of(const Op *wanted)
{
    for (int k = 0; k < COUNT_OF(references); k++)
        for (const Op *const *op = references[k].ops; *op; op++)
            if (*op == wanted)
                return references[k].reference;
    return NULL;
}

static bool is_decomposed(const Block *block, const Node *node, const void *always)
{
    (void)block;
    return *(const bool *)always || !reference_of(node->op);
}

static Block decomposed_block(Arena *arena, const Trial *trial, bool always)
{
    Block block = {.arena = arena};
    vec_each (const Value, value, trial->block.values)
        block_add_value(&block, *value);
    Builder builder = builder_make(&block, NULL);
    builder.is_training = trial->is_training;
    vec_each (const Node, node, trial->block.nodes)
        emit_or_decompose(&builder, *node, is_decomposed, &always);
    return block;
}

static void gather(Tensor *tensors, const Block *block, IntVec ids, double **values)
{
    if (ids.count > MAX_OPERANDS)
        cr_assert_fail("a node has %d operands", ids.count);
    for (int k = 0; k < ids.count; k++) {
        Shape shape = block->values.items[ids.items[k]].shape;
        tensors[k] = (Tensor){values[ids.items[k]], shape, shape_elements(shape)};
    }
}

static double **run_block(Arena *arena, const Trial *trial, Block block)
{
    double **values = arena_new(arena, double *, block.values.count);
    for (ValueId id = 0; id < block.values.count; id++) {
        size_t count = (size_t)shape_elements(block.values.items[id].shape);
        values[id] = arena_new(arena, double, count);
        if (id < trial->block.values.count && trial->start[id])
            memcpy(values[id], trial->start[id], count * sizeof(double));
    }
    vec_each (const Node, node, block.nodes) {
        if (node->op->role == ROLE_ENGINE)
            continue;
        Reference *reference = reference_of(node->op);
        if (!reference)
            cr_assert_fail("%s has neither a decomposition nor a row in tests/devices/reference.c",
                           node->op->name);
        Call call = {.node = node};
        gather(call.in, &block, node->in, values);
        gather(call.out, &block, node->out, values);
        reference(&call);
    }
    return values;
}

double **run_reference(Arena *arena, const Trial *trial)
{
    return run_block(arena, trial, decomposed_block(arena, trial, false));
}

double **run_decomposed_reference(Arena *arena, const Trial *trial)
{
    return run_block(arena, trial, decomposed_block(arena, trial, true));
}
