#include "formats/onnx/operators.h"

#include "formats/onnx/formula.h"
#include "formats/onnx/recurrent.h"
#include "formats/onnx/upsample.h"
#include "graph/elementwise.h"
#include "graph/ops/ops.h"

static const Value *input(const Translation *layer, int index)
{
    return node_input(layer->block, layer->node, index);
}

static Shape result_shape(const Translation *layer)
{
    return onnx_shape_of(node_output(layer->block, layer->node, 0));
}

static Shape ints_of(const Translation *layer, const char *attribute)
{
    Setting setting = node_setting(layer->node, attribute);
    Shape ints = {.rank = setting.count};
    for (int k = 0; k < setting.count; k++)
        ints.dims[k] = (int64_t)setting.numbers[k];
    return ints;
}

static const char *swapped(OnnxGraph *graph, const char *x, int rank, int64_t first, int64_t second)
{
    Shape order = {.rank = rank};
    for (int k = 0; k < rank; k++)
        order.dims[k] = k;
    order.dims[first] = second;
    order.dims[second] = first;
    return onnx_transpose(graph, x, order);
}

static const char *direct(const Translation *layer, const char *operation)
{
    return onnx_add_node(layer->graph, operation, layer->in);
}

static const char *matrices(const Translation *layer, int index, bool is_transposed)
{
    int rank = input(layer, index)->shape.rank;
    return is_transposed ? swapped(layer->graph, layer->in[index], rank, rank - 2, rank - 1)
                         : layer->in[index];
}

/* The weight keeps PyTorch's layout, so that a shared one is stored once; runtimes fold the Transpose. */
static const char *linear(const Translation *layer, const char *operation)
{
    OnnxGraph *graph = layer->graph;
    bool is_transposed = node_flag(layer->node, "transposed");
    if (result_shape(layer).rank > 2) {
        const char *product = onnx_apply(graph, "MatMul", layer->in[0], matrices(layer, 1, !is_transposed));
        return layer->in[2] ? onnx_apply(graph, "Add", product, layer->in[2]) : product;
    }
    const char *y = direct(layer, operation);
    onnx_set_int(graph, "transB", !is_transposed);
    return y;
}

static const char *matmul(const Translation *layer, const char *operation)
{
    const char *a = matrices(layer, 0, node_flag(layer->node, "transpose_a"));
    const char *b = matrices(layer, 1, node_flag(layer->node, "transpose_b"));
    return onnx_apply(layer->graph, operation, a, b);
}

static const char *over_windows(const Translation *layer, const char *operation)
{
    Shape padding = ints_of(layer, "padding"), both_ends = {.rank = 2 * padding.rank};
    for (int k = 0; k < both_ends.rank; k++)
        both_ends.dims[k] = padding.dims[k % padding.rank];
    const char *y = direct(layer, operation);
    onnx_set_ints(layer->graph, "kernel_shape", ints_of(layer, "kernel_size"));
    onnx_set_ints(layer->graph, "strides", ints_of(layer, "stride"));
    onnx_set_ints(layer->graph, "pads", both_ends);
    return y;
}

static const char *convolution(const Translation *layer, const char *operation)
{
    const char *y = over_windows(layer, operation);
    onnx_set_ints(layer->graph, "dilations", ints_of(layer, "dilation"));
    onnx_set_int(layer->graph, "group", node_int(layer->node, "groups"));
    return y;
}

/* The output padding is what the result has beyond the last window. */
static const char *transposed_convolution(const Translation *layer, const char *operation)
{
    const Node *node = layer->node;
    Shape extra = {.rank = 2};
    for (int axis = 0; axis < 2; axis++)
        extra.dims[axis] = result_shape(layer).dims[2 + axis] + 2 * node_size(node, "padding", axis) -
                           (input(layer, 0)->shape.dims[2 + axis] - 1) * node_size(node, "stride", axis) -
                           (node_size(node, "kernel_size", axis) - 1) * node_size(node, "dilation", axis) - 1;
    const char *y = convolution(layer, operation);
    onnx_set_ints(layer->graph, "output_padding", extra);
    return y;
}

static const char *average_pool(const Translation *layer, const char *operation)
{
    const char *y = over_windows(layer, operation);
    onnx_set_int(layer->graph, "count_include_pad", true);
    return y;
}

static const char *global_pool(const Translation *layer, const char *operation)
{
    return onnx_apply(layer->graph, "Flatten", direct(layer, operation));
}

static const char *with_float(const Translation *layer, const char *operation, const char *attribute,
                              double number)
{
    const char *y = direct(layer, operation);
    onnx_set_float(layer->graph, attribute, number);
    return y;
}

static const char *with_epsilon(const Translation *layer, const char *operation)
{
    return with_float(layer, operation, "epsilon", node_number(layer->node, "eps"));
}

/* In the form that runtimes fuse. */
static const char *rms_norm(const Translation *layer, const char *operation)
{
    OnnxGraph *graph = layer->graph;
    const char *x = layer->in[0];
    const char *mean_square = onnx_apply(graph, operation, onnx_apply(graph, "Pow", x, onnx_float(graph, 2)));
    onnx_set_ints(graph, "axes", SHAPE(-1));
    return onnx_compute(graph, "x, weight, mean_square, eps: x / sqrt(mean_square + eps) * weight", x,
                        layer->in[1], mean_square, onnx_float(graph, node_number(layer->node, "eps")));
}

static const char *embedding(const Translation *layer, const char *operation)
{
    return onnx_apply(layer->graph, operation, layer->in[1], layer->in[0]);
}

static const char *positional_embedding(const Translation *layer, const char *operation)
{
    int64_t length = result_shape(layer).dims[1];
    const char *table = layer->in[1];
    if (length < input(layer, 1)->shape.dims[0])
        table = onnx_slice(layer->graph, table, 0, 0, length);
    return onnx_apply(layer->graph, operation, layer->in[0], table);
}

/* The result of the node's formula, as floats of the shape that its inputs broadcast to. */
static OnnxValue formula_result(const Translation *layer)
{
    OnnxGraph *graph = layer->graph;
    int count = layer->node->in.count;
    OnnxValue *inputs = arena_new(graph->arena, OnnxValue, count);
    Shape shape = {0};
    for (int k = 0; k < count; k++) {
        inputs[k] = onnx_value(layer->in[k], input(layer, k));
        shape = shape_union(shape, inputs[k].shape);
    }
    Formula formula = node_formula(graph->arena, layer->node);
    OnnxValue terms = *onnx_formula(graph, &formula, inputs, count, shape);
    terms.name = onnx_cast(graph, terms, ONNX__ELEMENT__FLOAT);
    return (OnnxValue){onnx_expand(graph, terms, shape), ONNX__ELEMENT__FLOAT, .shape = shape};
}

/* This operator set has no Gelu, but runtimes recognise the exact one in this form. Halving comes last:
 * onnxruntime would merge two nodes' x / 2, then lose it in fusing one of them. */
static const char *gelu(const Translation *layer, const char *operation)
{
    (void)operation;
    if (node_flag(layer->node, "approximate"))
        return formula_result(layer).name;
    return onnx_compute(layer->graph, "x: x * (erf(x / sqrt(2)) + 1) * 0.5", layer->in[0]);
}

static const char *leaky_relu(const Translation *layer, const char *operation)
{
    return with_float(layer, operation, "alpha", node_number(layer->node, "negative_slope"));
}

static const char *elu(const Translation *layer, const char *operation)
{
    return with_float(layer, operation, "alpha", node_number(layer->node, "alpha"));
}

static const char *hardsigmoid(const Translation *layer, const char *operation)
{
    return with_float(layer, operation, "alpha", 1.0 / 6);
}

static const char *relu6(const Translation *layer, const char *operation)
{
    const char *low = onnx_float(layer->graph, 0), *high = onnx_float(layer->graph, 6);
    return onnx_apply(layer->graph, operation, layer->in[0], low, high);
}

static const char *along_dim(const Translation *layer, const char *operation)
{
    const char *y = direct(layer, operation);
    onnx_set_int(layer->graph, "axis", node_int(layer->node, "dim"));
    return y;
}

/* In this operator set, ReduceSum alone takes its axes as an operand. */
static const char *summed(OnnxGraph *graph, const char *x, Shape axes)
{
    return onnx_apply(graph, "ReduceSum", x, onnx_ints(graph, axes));
}

static const char *reduced(OnnxGraph *graph, const char *operation, const char *x, Shape axes)
{
    const char *y = onnx_apply(graph, operation, x);
    onnx_set_ints(graph, "axes", axes);
    return y;
}

/* ONNX does not say what a NaN does to a maximum, and runtimes lose it. A sum keeps it. */
static const char *extreme(OnnxGraph *graph, const char *operation, const char *x, Shape axes)
{
    const char *y = reduced(graph, operation, x, axes);
    const char *nans = onnx_apply(graph, "IsNaN", x);
    nans = onnx_apply(graph, "Where", nans, x, onnx_float(graph, 0));
    return onnx_apply(graph, "Add", y, summed(graph, nans, axes));
}

static const char *reduce(const Translation *layer, const char *operation)
{
    OnnxGraph *graph = layer->graph;
    OnnxValue terms = formula_result(layer);
    Shape kept = result_shape(layer), axes = {0};
    double factor = node_number(layer->node, "factor"), count = 1;
    for (int dim = 1; dim < kept.rank; dim++)
        if (kept.dims[dim] != terms.shape.dims[dim]) {
            axes.dims[axes.rank++] = dim;
            count *= (double)terms.shape.dims[dim];
        }
    const char *y = terms.name;
    DfrunReduction reduction = (DfrunReduction)node_int(layer->node, "operation");
    if (axes.rank && reduction != DFRUN_REDUCE_SUM)
        y = extreme(graph, reduction == DFRUN_REDUCE_MAX ? "ReduceMax" : "ReduceMin", y, axes);
    else if (axes.rank && factor == 1 / count)
        return reduced(graph, operation, y, axes);
    else if (axes.rank)
        y = summed(graph, y, axes);
    return factor == 1 ? y : onnx_apply(graph, "Mul", y, onnx_float(graph, factor));
}

static const char *concat(const Translation *layer, const char *operation)
{
    Translation repeated = *layer;
    const char **parts = arena_new(layer->graph->arena, const char *, layer->node->in.count + 1);
    int64_t dim = node_int(layer->node, "dim");
    for (int k = 0; layer->in[k]; k++) {
        Shape part = result_shape(layer);
        part.dims[dim] = shape_padded(input(layer, k)->shape, part.rank).dims[dim];
        parts[k] = onnx_expand(layer->graph, onnx_value(layer->in[k], input(layer, k)), part);
    }
    repeated.in = parts;
    return along_dim(&repeated, operation);
}

static const char *slice(const Translation *layer, const char *operation)
{
    (void)operation;
    const Node *node = layer->node;
    return onnx_slice(layer->graph, layer->in[0], node_int(node, "dim"), node_int(node, "start"),
                      node_int(node, "end"));
}

static const char *transpose(const Translation *layer, const char *operation)
{
    (void)operation;
    Shape dims = ints_of(layer, "dims");
    return swapped(layer->graph, layer->in[0], result_shape(layer).rank, dims.dims[0], dims.dims[1]);
}

static const char *reshape(const Translation *layer, const char *operation)
{
    (void)operation;
    return onnx_reshape(layer->graph, layer->in[0], result_shape(layer));
}

typedef struct {
    const Op *op;
    const char *(*translate)(const Translation *layer, const char *operation);
    const char *operation; /* its main ONNX operator */
} OnnxRule;

static const OnnxRule rules[] = {
    {&op_reduce, reduce, "ReduceMean"},
    {&op_linear, linear, "Gemm"},
    {&op_matmul, matmul, "MatMul"},
    {&op_conv1d, convolution, "Conv"},
    {&op_conv2d, convolution, "Conv"},
    {&op_conv2d_grad_input, transposed_convolution, "ConvTranspose"},
    {&op_conv_transpose2d, transposed_convolution, "ConvTranspose"},
    {&op_max_pool1d, over_windows, "MaxPool"},
    {&op_max_pool2d, over_windows, "MaxPool"},
    {&op_avg_pool1d, average_pool, "AveragePool"},
    {&op_avg_pool2d, average_pool, "AveragePool"},
    {&op_global_avg_pool, global_pool, "GlobalAveragePool"},
    {&op_upsample, onnx_upsample, "Resize"},
    {&op_batch_norm, with_epsilon, "BatchNormalization"},
    {&op_layer_norm, with_epsilon, "LayerNormalization"},
    {&op_rms_norm, rms_norm, "ReduceMean"},
    {&op_embedding, embedding, "Gather"},
    {&op_positional_embedding, positional_embedding, "Add"},
    {&op_lstm_layer, onnx_recurrent, "LSTM"},
    {&op_gru_layer, onnx_recurrent, "GRU"},
    {&op_gelu, gelu, "Erf"},
    {&op_leaky_relu, leaky_relu, "LeakyRelu"},
    {&op_elu, elu, "Elu"},
    {&op_relu6, relu6, "Clip"},
    {&op_hardsigmoid, hardsigmoid, "HardSigmoid"},
    {&op_hardswish, direct, "HardSwish"},
    {&op_softplus, direct, "Softplus"},
    {&op_softmax, along_dim, "Softmax"},
    {&op_log_softmax, along_dim, "LogSoftmax"},
    {&op_concat, concat, "Concat"},
    {&op_slice, slice, "Slice"},
    {&op_transpose, transpose, "Transpose"},
    {&op_reshape, reshape, "Reshape"},
    {&op_flatten, reshape, "Reshape"},
};

static const OnnxRule *rule_for(const Op *op)
{
    for (const OnnxRule *rule = rules; rule < rules + COUNT_OF(rules); rule++)
        if (rule->op == op)
            return rule;
    return NULL;
}

bool onnx_has_rule(const Op *op)
{
    return op->passes_through || rule_for(op);
}

bool onnx_can_translate(const Node *node)
{
    return onnx_has_rule(node->op) || node_is_elementwise(node);
}

static void apply_rule(const OnnxRule *rule, OnnxGraph *graph, const Block *block, const Node *node,
                       OnnxValue *values)
{
    const char **in = arena_new(graph->arena, const char *, node->in.count + 1);
    const char **out = arena_new(graph->arena, const char *, node->out.count);
    for (int k = 0; k < node->in.count; k++)
        in[k] = onnx_dense(graph, &values[node->in.items[k]], node_input(block, node, k));
    out[0] = rule->translate(&(Translation){graph, block, node, in, out}, rule->operation);
    for (int k = 0; k < node->out.count; k++)
        values[node->out.items[k]] = onnx_value(out[k], node_output(block, node, k));
}

static void apply_formula(OnnxGraph *graph, const Block *block, const Node *node, OnnxValue *values)
{
    Arena scratch = {0};
    OnnxValue *inputs = arena_new(&scratch, OnnxValue, node->in.count);
    for (int k = 0; k < node->in.count; k++)
        inputs[k] = values[node->in.items[k]];
    Formula formula = node_formula(&scratch, node);
    const OnnxValue *results =
        onnx_formula(graph, &formula, inputs, node->in.count, onnx_shape_of(node_output(block, node, 0)));
    for (int k = 0; k < node->out.count; k++)
        values[node->out.items[k]] = results[k];
    arena_free(&scratch);
}

void onnx_translate(OnnxGraph *graph, const Block *block, const Node *node, OnnxValue *values)
{
    const OnnxRule *rule = rule_for(node->op);
    if (rule)
        apply_rule(rule, graph, block, node, values);
    else if (node->op->passes_through)
        values[node->out.items[0]] = values[node->in.items[0]];
    else
        apply_formula(graph, block, node, values);
}
