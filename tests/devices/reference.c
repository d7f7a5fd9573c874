/* The table of references, and those of the ops that map or move elements. */
#include "tests/devices/reference.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "graph/ops/ops.h"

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

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double gelu(const Node *node, double x)
{
    bool is_approximate = node_flag(node, "approximate");
    return x / 2 *
           (1 + (is_approximate ? tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)) : erf(x / M_SQRT2)));
}

static double activation(const Node *node, double x)
{
    const Op *op = node->op;
    if (op == &op_relu)
        return x < 0 ? 0 : x;
    if (op == &op_leaky_relu)
        return x > 0 ? x : x * node_number(node, "negative_slope");
    if (op == &op_silu)
        return x * sigmoid(x);
    if (op == &op_gelu)
        return gelu(node, x);
    if (op == &op_sigmoid)
        return sigmoid(x);
    if (op == &op_tanh)
        return tanh(x);
    if (op == &op_scale)
        return x * node_number(node, "factor") + node_number(node, "offset");
    return x;
}

static double derivative(const Node *node, double saved)
{
    const Op *op = node->op;
    if (op == &op_relu_grad)
        return saved > 0 ? 1 : 0;
    if (op == &op_leaky_relu_grad)
        return saved > 0 ? 1 : node_number(node, "negative_slope");
    if (op == &op_silu_grad)
        return sigmoid(saved) * (1 + saved * sigmoid(-saved));
    if (op == &op_gelu_grad)
        return (gelu(node, saved + 1e-5) - gelu(node, saved - 1e-5)) / 2e-5;
    if (op == &op_sigmoid_grad)
        return saved * (1 - saved);
    return 1 - saved * saved;
}

static void reference_map(const Call *call)
{
    const double *first = call->in[0].at, *saved = call->in[1].at;
    for (int64_t k = 0; k < call->out[0].count; k++)
        call->out[0].at[k] =
            saved ? first[k] * derivative(call->node, saved[k]) : activation(call->node, first[k]);
}

static void reference_dropout(const Call *call)
{
    Tensor x = call->in[0];
    double p = node_number(call->node, "p");
    RandomKey key = random_split((uint64_t)node_int(call->node, "key"), (uint64_t)call->in[1].at[0]);
    int64_t first = call->node->first_row * x.count / x.shape.dims[0];
    for (int64_t k = 0; k < x.count; k++)
        call->out[0].at[k] = random_uniform(key, (uint64_t)(first + k)) < p ? 0 : x.at[k] / (1 - p);
}

static void reference_arithmetic(const Call *call)
{
    const Node *node = call->node;
    Tensor y = call->out[0];
    double factor = 1;
    if (node->op == &op_average)
        factor = 1.0 / node->in.count;
    else if (node->op == &op_broadcast)
        factor = node_number(node, "factor");
    for (int64_t k = 0; k < y.count; k++) {
        for (int input = 0; input < node->in.count; input++) {
            double x = call->in[input].at[broadcast_index(y.shape, k, call->in[input].shape)];
            if (input == 0)
                y.at[k] = x;
            else if (node->op == &op_mul)
                y.at[k] *= x;
            else if (node->op == &op_sub)
                y.at[k] -= x;
            else
                y.at[k] += x;
        }
        y.at[k] *= factor;
    }
}

static void reference_reduction(const Call *call)
{
    const Node *node = call->node;
    Tensor x = call->in[0], y = call->out[0];
    double factor = node->op == &op_mean ? (double)y.count / (double)x.count : 1;
    if (node->op == &op_sum_to) {
        factor = node_number(node, "factor");
    } else {
        y.shape = x.shape;
        for (int k = 0; k < node_setting(node, "dim").count; k++)
            y.shape.dims[(int)node_setting(node, "dim").numbers[k]] = 1;
    }
    for (int64_t k = 0; k < x.count; k++)
        y.at[broadcast_index(x.shape, k, y.shape)] += factor * x.at[k];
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
    for (const Tensor *x = call->in; x->at; x++) {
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
    {reference_linear, {&op_linear, &op_linear_grad_input, &op_linear_grad_weight}},
    {reference_matmul, {&op_matmul}},
    {reference_convolution, {&op_conv2d, &op_conv2d_grad_input, &op_conv2d_grad_weight}},
    {reference_pool, {&op_max_pool2d, &op_max_pool2d_grad, &op_avg_pool2d, &op_avg_pool2d_grad}},
    {reference_global_pool, {&op_global_avg_pool, &op_global_avg_pool_grad}},
    {reference_batch_norm_sums, {&op_batch_norm_sums}},
    {reference_batch_norm, {&op_batch_norm, &op_batch_norm_apply, &op_batch_norm_grad_frozen}},
    {reference_batch_norm_track, {&op_batch_norm_track}},
    {reference_batch_norm_grad_sums, {&op_batch_norm_grad_sums}},
    {reference_batch_norm_grad, {&op_batch_norm_grad_input}},
    {reference_map, {&op_relu, &op_leaky_relu, &op_silu, &op_gelu, &op_sigmoid, &op_tanh, &op_scale}},
    {reference_map,
     {&op_relu_grad, &op_leaky_relu_grad, &op_silu_grad, &op_gelu_grad, &op_sigmoid_grad, &op_tanh_grad}},
    {reference_map, {&op_dropout, &op_reshape, &op_flatten, &op_identity, &op_stop_gradient, &op_assign}},
    {reference_softmax, {&op_softmax, &op_softmax_grad, &op_log_softmax, &op_log_softmax_grad}},
    {reference_embedding, {&op_embedding, &op_embedding_grad}},
    {reference_positional_embedding, {&op_positional_embedding, &op_positional_embedding_grad}},
    {reference_layer_norm, {&op_layer_norm, &op_rms_norm}},
    {reference_layer_norm_grad, {&op_layer_norm_grad, &op_rms_norm_grad}},
    {reference_attention, {&op_attention, &op_attention_grad}},
    {reference_dropout, {&op_dropout_apply}},
    {reference_arithmetic, {&op_add, &op_average, &op_sub, &op_mul, &op_broadcast, &op_accumulate}},
    {reference_reduction, {&op_mean, &op_sum, &op_sum_to}},
    {reference_slice, {&op_slice, &op_slice_grad}},
    {reference_concat, {&op_concat}},
    {reference_transpose, {&op_transpose}},
    {reference_classes, {&op_cross_entropy, &op_cross_entropy_grad, &op_accuracy}},
    {reference_class_count, {&op_cross_entropy_count}},
    {reference_regression, {&op_mse_loss, &op_l1_loss, &op_bce_with_logits}},
    {reference_regression, {&op_mse_loss_grad, &op_l1_loss_grad, &op_bce_with_logits_grad}},
    {reference_squares, {&op_sum_of_squares}},
    {reference_sgd, {&op_sgd_update}},
    {reference_adam, {&op_adam_update}},
};

static void run_call(const Call *call)
{
    for (int k = 0; k < COUNT_OF(references); k++) {
        for (const Op *const *op = references[k].ops; *op; op++) {
            if (*op == call->node->op) {
                references[k].reference(call);
                return;
            }
        }
    }
    cr_assert_fail("%s has no reference", call->node->op->name);
}

static void gather(Tensor *tensors, const Block *block, IntVec ids, double **values)
{
    for (int k = 0; k < ids.count; k++) {
        Shape shape = block->values.items[ids.items[k]].shape;
        tensors[k] = (Tensor){values[ids.items[k]], shape, shape_elements(shape)};
    }
}

double **run_reference(Arena *arena, const Trial *trial)
{
    const Block *block = &trial->block;
    double **values = arena_new(arena, double *, block->values.count);
    for (ValueId id = 0; id < block->values.count; id++) {
        size_t count = (size_t)shape_elements(block->values.items[id].shape);
        values[id] = arena_new(arena, double, count);
        if (trial->start[id])
            memcpy(values[id], trial->start[id], count * sizeof(double));
    }
    vec_each (const Node, node, block->nodes) {
        Call call = {.node = node};
        gather(call.in, block, node->in, values);
        gather(call.out, block, node->out, values);
        if (node->op->role != ROLE_ENGINE)
            run_call(&call);
    }
    return values;
}
