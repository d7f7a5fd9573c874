#include "formats/onnx/operators.h"

#include <math.h>

#include "graph/ops/ops.h"

/* As a size in Reshape: the operand's own, which keeps the batch free. */
enum { SAME_SIZE = 0 };

static Shape input_shape(const Translation *layer, int index)
{
    return node_input(layer->block, layer->node, index)->shape;
}

static Shape result_shape(const Translation *layer)
{
    return node_output(layer->block, layer->node, 0)->shape;
}

static bool has_rows(const Translation *layer, int index)
{
    return node_input(layer->block, layer->node, index)->kind == VALUE_ROWS;
}

static Shape ints_of(const Translation *layer, const char *attribute)
{
    Setting setting = node_setting(layer->node, attribute);
    Shape ints = {.rank = setting.count};
    for (int k = 0; k < setting.count; k++)
        ints.dims[k] = (int64_t)setting.numbers[k];
    return ints;
}

static const char *apply_scalar(OnnxGraph *graph, const char *operation, const char *x, double number)
{
    return onnx_apply(graph, operation, x, onnx_float(graph, number));
}

static const char *reshaped(OnnxGraph *graph, const char *x, Shape sample)
{
    return onnx_apply(graph, "Reshape", x, onnx_ints(graph, shape_with_rows(SAME_SIZE, sample)));
}

static const char *permuted(OnnxGraph *graph, const char *x, Shape order)
{
    const char *y = onnx_apply(graph, "Transpose", x);
    onnx_set_ints(graph, "perm", order);
    return y;
}

static const char *sliced(OnnxGraph *graph, const char *x, int64_t dim, int64_t start, int64_t end)
{
    const char *starts = onnx_ints(graph, SHAPE(start)), *ends = onnx_ints(graph, SHAPE(end));
    return onnx_apply(graph, "Slice", x, starts, ends, onnx_ints(graph, SHAPE(dim)));
}

static const char *repeated_for_each_row(OnnxGraph *graph, const char *x, Shape sample)
{
    const char *shape = onnx_apply(graph, "Shape", graph->inputs.items[0]->name);
    onnx_set_int(graph, "end", 1);
    if (sample.rank) {
        shape = onnx_apply(graph, "Concat", shape, onnx_ints(graph, sample));
        onnx_set_int(graph, "axis", 0);
    }
    return onnx_apply(graph, "Expand", x, shape);
}

/* The weight keeps PyTorch's layout, so that a shared one is stored once; runtimes fold the Transpose. */
static void linear_as_matmul(const Translation *layer, bool is_transposed)
{
    OnnxGraph *graph = layer->graph;
    const char *weight = is_transposed ? layer->in[1] : permuted(graph, layer->in[1], SHAPE(1, 0));
    const char *product = onnx_apply(graph, "MatMul", layer->in[0], weight);
    if (layer->in[2])
        onnx_apply(graph, "Add", product, layer->in[2]);
}

static void linear(const Translation *layer, const char *operation)
{
    bool is_transposed = node_flag(layer->node, "transposed");
    if (result_shape(layer).rank > 2) {
        linear_as_matmul(layer, is_transposed);
        return;
    }
    onnx_add_node(layer->graph, operation, layer->in);
    onnx_set_int(layer->graph, "transB", !is_transposed);
}

static void direct(const Translation *layer, const char *operation)
{
    onnx_add_node(layer->graph, operation, layer->in);
}

static void over_windows(const Translation *layer, const char *operation)
{
    Shape padding = ints_of(layer, "padding");
    direct(layer, operation);
    onnx_set_ints(layer->graph, "kernel_shape", ints_of(layer, "kernel_size"));
    onnx_set_ints(layer->graph, "strides", ints_of(layer, "stride"));
    onnx_set_ints(layer->graph, "pads",
                  SHAPE(padding.dims[0], padding.dims[1], padding.dims[0], padding.dims[1]));
}

static void convolution(const Translation *layer, const char *operation)
{
    over_windows(layer, operation);
    onnx_set_ints(layer->graph, "dilations", ints_of(layer, "dilation"));
    onnx_set_int(layer->graph, "group", node_int(layer->node, "groups"));
}

static void average_pool(const Translation *layer, const char *operation)
{
    over_windows(layer, operation);
    onnx_set_int(layer->graph, "count_include_pad", true);
}

static void global_pool(const Translation *layer, const char *operation)
{
    onnx_apply(layer->graph, "Flatten", onnx_apply(layer->graph, operation, layer->in[0]));
}

static void with_epsilon(const Translation *layer, const char *operation)
{
    direct(layer, operation);
    onnx_set_float(layer->graph, "epsilon", node_number(layer->node, "eps"));
}

static void rms_norm(const Translation *layer, const char *operation)
{
    OnnxGraph *graph = layer->graph;
    const char *x = layer->in[0],
               *mean_square = onnx_apply(graph, operation, apply_scalar(graph, "Pow", x, 2));
    onnx_set_ints(graph, "axes", SHAPE(-1));
    const char *root =
        onnx_apply(graph, "Sqrt", apply_scalar(graph, "Add", mean_square, node_number(layer->node, "eps")));
    onnx_apply(graph, "Mul", onnx_apply(graph, "Div", x, root), layer->in[1]);
}

static void embedding(const Translation *layer, const char *operation)
{
    onnx_apply(layer->graph, operation, layer->in[1], layer->in[0]);
}

static void positional_embedding(const Translation *layer, const char *operation)
{
    int64_t length = result_shape(layer).dims[1];
    const char *table = layer->in[1];
    if (length < input_shape(layer, 1).dims[0])
        table = sliced(layer->graph, table, 0, 0, length);
    onnx_apply(layer->graph, operation, layer->in[0], table);
}

/* q, k or v, as [batch, heads, length, features], or with the last two swapped for k. */
static const char *split_heads(const Translation *layer, int part)
{
    enum { KEYS = 1 };
    bool is_packed = layer->node->in.count == 1;
    int64_t width = result_shape(layer).dims[2], heads = node_int(layer->node, "num_heads");
    const char *x =
        is_packed ? sliced(layer->graph, layer->in[0], 2, part * width, (part + 1) * width) : layer->in[part];
    x = reshaped(layer->graph, x, SHAPE(SAME_SIZE, heads, width / heads));
    return permuted(layer->graph, x, part == KEYS ? SHAPE(0, 2, 3, 1) : SHAPE(0, 2, 1, 3));
}

/* Made by the graph, since a stored mask would grow with the square of the length. */
static const char *causal_mask(OnnxGraph *graph, int64_t queries, int64_t keys)
{
    const char *all = onnx_apply(graph, "ConstantOfShape", onnx_ints(graph, SHAPE(queries, keys)));
    onnx_set_float_tensor(graph, "value", -INFINITY);
    return onnx_apply(graph, "Trilu", all, onnx_int(graph, 1));
}

static void attention(const Translation *layer, const char *operation)
{
    OnnxGraph *graph = layer->graph;
    Shape y = result_shape(layer);
    const char *queries = split_heads(layer, 0), *keys = split_heads(layer, 1),
               *values = split_heads(layer, 2);
    double features = (double)y.dims[2] / node_number(layer->node, "num_heads");
    const char *scores =
        apply_scalar(graph, "Div", onnx_apply(graph, "MatMul", queries, keys), sqrt(features));
    if (node_flag(layer->node, "causal")) {
        int64_t key_count = input_shape(layer, layer->node->in.count - 1).dims[1];
        scores = onnx_apply(graph, "Add", scores, causal_mask(graph, y.dims[1], key_count));
    }
    const char *mixed = onnx_apply(graph, "MatMul", onnx_apply(graph, operation, scores), values);
    reshaped(graph, permuted(graph, mixed, SHAPE(0, 2, 1, 3)), shape_of_sample(y));
}

static void leaky_relu(const Translation *layer, const char *operation)
{
    direct(layer, operation);
    onnx_set_float(layer->graph, "alpha", node_number(layer->node, "negative_slope"));
}

static void silu(const Translation *layer, const char *operation)
{
    onnx_apply(layer->graph, "Mul", layer->in[0], onnx_apply(layer->graph, operation, layer->in[0]));
}

static void gelu(const Translation *layer, const char *operation)
{
    OnnxGraph *graph = layer->graph;
    const char *x = layer->in[0], *curve;
    if (node_flag(layer->node, "approximate")) {
        const char *cubic = apply_scalar(graph, "Mul", apply_scalar(graph, "Pow", x, 3), 0.044715);
        const char *inner = apply_scalar(graph, "Mul", onnx_apply(graph, "Add", x, cubic), sqrt(2 / M_PI));
        curve = onnx_apply(graph, "Tanh", inner);
    } else {
        curve = onnx_apply(graph, operation, apply_scalar(graph, "Div", x, M_SQRT2));
    }
    /* Halving comes last: onnxruntime would merge two nodes' x / 2, then lose it in fusing one of them. */
    apply_scalar(graph, "Mul", onnx_apply(graph, "Mul", x, apply_scalar(graph, "Add", curve, 1)), 0.5);
}

static void along_dim(const Translation *layer, const char *operation)
{
    direct(layer, operation);
    onnx_set_int(layer->graph, "axis", node_int(layer->node, "dim"));
}

static const char *combined(const Translation *layer, const char *operation)
{
    const char *y = layer->in[0];
    bool any_has_rows = has_rows(layer, 0);
    for (int k = 1; layer->in[k]; k++) {
        y = onnx_apply(layer->graph, operation, y, layer->in[k]);
        any_has_rows |= has_rows(layer, k);
    }
    return any_has_rows ? y : repeated_for_each_row(layer->graph, y, shape_of_sample(result_shape(layer)));
}

static void arithmetic(const Translation *layer, const char *operation)
{
    combined(layer, operation);
}

static void average(const Translation *layer, const char *operation)
{
    apply_scalar(layer->graph, "Div", combined(layer, operation), layer->node->in.count);
}

static void scale(const Translation *layer, const char *operation)
{
    const char *y = apply_scalar(layer->graph, operation, layer->in[0], node_number(layer->node, "factor"));
    if (node_number(layer->node, "offset") != 0)
        apply_scalar(layer->graph, "Add", y, node_number(layer->node, "offset"));
}

static void mean(const Translation *layer, const char *operation)
{
    direct(layer, operation);
    onnx_set_ints(layer->graph, "axes", ints_of(layer, "dim"));
    onnx_set_int(layer->graph, "keepdims", node_flag(layer->node, "keepdim"));
}

/* In this operator set, ReduceSum alone takes its axes as an operand. */
static void sum(const Translation *layer, const char *operation)
{
    onnx_apply(layer->graph, operation, layer->in[0], onnx_ints(layer->graph, ints_of(layer, "dim")));
    onnx_set_int(layer->graph, "keepdims", node_flag(layer->node, "keepdim"));
}

static void concat(const Translation *layer, const char *operation)
{
    const char **parts = arena_new(layer->graph->arena, const char *, layer->node->in.count + 1);
    for (int k = 0; layer->in[k]; k++) {
        Shape sample = shape_of_sample(shape_padded(input_shape(layer, k), result_shape(layer).rank));
        parts[k] =
            has_rows(layer, k) ? layer->in[k] : repeated_for_each_row(layer->graph, layer->in[k], sample);
    }
    along_dim(&(Translation){layer->graph, layer->block, layer->node, parts}, operation);
}

static void slice(const Translation *layer, const char *operation)
{
    (void)operation;
    const Node *node = layer->node;
    sliced(layer->graph, layer->in[0], node_int(node, "dim"), node_int(node, "start"), node_int(node, "end"));
}

static void transpose(const Translation *layer, const char *operation)
{
    Shape order = result_shape(layer), swapped = ints_of(layer, "dims");
    for (int k = 0; k < order.rank; k++) {
        order.dims[k] = k;
        if (k == swapped.dims[0])
            order.dims[k] = swapped.dims[1];
        else if (k == swapped.dims[1])
            order.dims[k] = swapped.dims[0];
    }
    direct(layer, operation);
    onnx_set_ints(layer->graph, "perm", order);
}

static void reshape(const Translation *layer, const char *operation)
{
    (void)operation;
    reshaped(layer->graph, layer->in[0], shape_of_sample(result_shape(layer)));
}

typedef struct {
    const Op *op;
    void (*translate)(const Translation *layer, const char *operation);
    const char *operation; /* its main ONNX operator */
} OnnxRule;

static const OnnxRule rules[] = {
    {&op_linear, linear, "Gemm"},
    {&op_matmul, direct, "MatMul"},
    {&op_conv2d, convolution, "Conv"},
    {&op_max_pool2d, over_windows, "MaxPool"},
    {&op_avg_pool2d, average_pool, "AveragePool"},
    {&op_global_avg_pool, global_pool, "GlobalAveragePool"},
    {&op_batch_norm, with_epsilon, "BatchNormalization"},
    {&op_layer_norm, with_epsilon, "LayerNormalization"},
    {&op_rms_norm, rms_norm, "ReduceMean"},
    {&op_embedding, embedding, "Gather"},
    {&op_positional_embedding, positional_embedding, "Add"},
    {&op_attention, attention, "Softmax"},
    {&op_relu, direct, "Relu"},
    {&op_leaky_relu, leaky_relu, "LeakyRelu"},
    {&op_silu, silu, "Sigmoid"},
    {&op_gelu, gelu, "Erf"},
    {&op_sigmoid, direct, "Sigmoid"},
    {&op_tanh, direct, "Tanh"},
    {&op_softmax, along_dim, "Softmax"},
    {&op_log_softmax, along_dim, "LogSoftmax"},
    {&op_dropout, direct, "Identity"},
    {&op_add, arithmetic, "Add"},
    {&op_average, average, "Add"},
    {&op_sub, arithmetic, "Sub"},
    {&op_mul, arithmetic, "Mul"},
    {&op_scale, scale, "Mul"},
    {&op_mean, mean, "ReduceMean"},
    {&op_sum, sum, "ReduceSum"},
    {&op_concat, concat, "Concat"},
    {&op_slice, slice, "Slice"},
    {&op_transpose, transpose, "Transpose"},
    {&op_reshape, reshape, "Reshape"},
    {&op_flatten, reshape, "Reshape"},
    {&op_identity, direct, "Identity"},
    {&op_stop_gradient, direct, "Identity"},
    {&op_copy, direct, "Identity"},
};

static const OnnxRule *rule_for(const Op *op)
{
    for (const OnnxRule *rule = rules; rule < rules + COUNT_OF(rules); rule++)
        if (rule->op == op)
            return rule;
    return NULL;
}

bool onnx_can_translate(const Op *op)
{
    return rule_for(op) != NULL;
}

void onnx_translate(const Translation *layer)
{
    const OnnxRule *rule = rule_for(layer->node->op);
    if (rule)
        rule->translate(layer, rule->operation);
}
