/* Arithmetic with broadcasting, sums within a sample, and free-standing parameters. */
#include "graph/builder.h"
#include "graph/inference.h"
#include "graph/operands.h"

static const Attribute parameter_attributes[] = {
    {"shape", ATTR_INTS, .is_required = true, .range = AT_LEAST(1), .help = "its shape, without a batch"},
};

static bool infer_parameter(Inference *inference)
{
    Setting sizes = node_setting(&inference->node, "shape");
    if (sizes.count >= MAX_RANK)
        return reject(inference, "shape", "this shape is past the limit of %d dimensions", MAX_RANK - 1);
    Shape shape = {.rank = sizes.count};
    for (int k = 0; k < sizes.count; k++)
        shape.dims[k] = (int64_t)sizes.numbers[k];
    /* Fans as PyTorch counts them: [out, in, …]. */
    Shape matrix = shape_padded(shape, shape.rank < 2 ? 2 : shape.rank);
    int64_t fan_in = shape_product(matrix, 1, matrix.rank);
    return declare_weight(inference, NULL, shape, (Init){INIT_ZEROS, 0}, fan_in,
                          shape_elements(matrix) / matrix.dims[1]);
}

const Op op_parameter = {
    "parameter",
    "a trained tensor, the same for each sample",
    ROLE_PARAMETER,
    ATTRIBUTES(parameter_attributes),
    .has_init = true,
    .infer = infer_parameter,
    OPERANDS("f32 ->", fits_any_shapes),
};

static bool infer_broadcast(Inference *inference)
{
    Shape *result = &inference->shape;
    int widest = 0;
    if (!align_operands(inference, &widest))
        return false;
    *result = aligned_shape(inference, widest, widest);
    for (int k = 0; k < inference->node.in.count; k++) {
        Shape shape = aligned_shape(inference, k, widest);
        for (int d = 1; d < shape.rank; d++) {
            if (shape.dims[d] != result->dims[d] && shape.dims[d] != 1 && result->dims[d] != 1)
                return reject(inference, NULL,
                              "%s cannot combine %s with the shape %s of %s; each size must be equal, or 1",
                              inference->node.op->name, describe_operand(inference, k).text,
                              format_shape(shape_of_sample(*result)).text,
                              k == 1 || widest
                                  ? label_printf("'%.100s'", operand(inference, widest).name).text
                                  : "the inputs before it");
            result->dims[d] = max_i64(result->dims[d], shape.dims[d]);
        }
    }
    return true;
}

static void spread_gradient(Builder *builder, const Node *node, ValueId dy, double factor, ValueId *dx)
{
    for (int k = 0; k < node->in.count; k++)
        if (builder->wanted[k])
            dx[k] = emit_unbroadcast(builder, dy, factor, node->in.items[k]);
}

static void add_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    spread_gradient(builder, node, dy, 1, dx);
}

static void average_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    spread_gradient(builder, node, dy, 1.0 / node->in.count, dx);
}

static void sub_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    for (int k = 0; k < 2; k++)
        if (builder->wanted[k])
            dx[k] = emit_unbroadcast(builder, dy, k ? -1 : 1, node->in.items[k]);
}

static void mul_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    for (int k = 0; k < 2; k++) {
        if (!builder->wanted[k])
            continue;
        ValueId product =
            new_value(builder, "product", TYPE_F32, VALUE_ROWS, builder_value(builder, dy).shape);
        emit(builder, &op_mul, NULL, VALUES(dy, node->in.items[1 - k]), VALUES(product));
        dx[k] = emit_unbroadcast(builder, product, 1, node->in.items[k]);
    }
}

static bool fits_broadcast(const Operands *operands)
{
    for (int k = 0; k < operands->node->in.count; k++)
        if (!shape_broadcasts_to(node_input(operands->block, operands->node, k)->shape, operands->out[0]))
            return false;
    return true;
}

#define BROADCASTING .takes_parameters = true, .infer = infer_broadcast

const Op op_add = {
    "add",
    "the sum of its inputs",
    ROLE_LAYER,
    MANY_INPUTS,
    BROADCASTING,
    .gradient = add_gradient,
    OPERANDS("f32 f32 f32* -> f32", fits_broadcast),
};
const Op op_average = {
    "average",
    "the mean of its inputs",
    ROLE_LAYER,
    MANY_INPUTS,
    BROADCASTING,
    .gradient = average_gradient,
    OPERANDS("f32 f32 f32* -> f32", fits_broadcast),
};
const Op op_sub = {
    "sub",
    "the first input minus the second",
    ROLE_LAYER,
    TWO_INPUTS,
    BROADCASTING,
    .gradient = sub_gradient,
    OPERANDS("f32 f32 -> f32", fits_broadcast),
};
const Op op_mul = {
    "mul",
    "the product, element by element",
    ROLE_LAYER,
    TWO_INPUTS,
    BROADCASTING,
    .gradient = mul_gradient,
    OPERANDS("f32 f32 -> f32", fits_broadcast),
};

static const Attribute scale_attributes[] = {
    {"factor", ATTR_FLOAT, .default_value = 1, .help = "multiplies each element"},
    {"offset", ATTR_FLOAT, .default_value = 0, .help = "is then added"},
};

static void scale_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    spread_gradient(builder, node, dy, node_number(node, "factor"), dx);
}

const Op op_scale = {
    "scale",
    "x times a factor, plus an offset",
    ROLE_LAYER,
    ATTRIBUTES(scale_attributes),
    ONE_INPUT,
    .infer = infer_same_shape,
    .gradient = scale_gradient,
    OPERANDS("f32 -> f32", fits_one_shape),
};

static const Attribute reduction_attributes[] = {
    {"dim", ATTR_INTS, .is_required = true, .help = "the dimension or dimensions to reduce"},
    {"keepdim", ATTR_BOOL, .help = "keep them, with size 1"},
};

static unsigned reduced_dims(const Node *node)
{
    Setting dims = node_setting(node, "dim");
    unsigned mask = 0;
    for (int k = 0; k < dims.count; k++)
        mask |= 1U << (int)dims.numbers[k];
    return mask;
}

static Shape reduced_shape(Shape shape, unsigned mask, bool keepdim)
{
    Shape reduced = {0};
    for (int d = 0; d < shape.rank; d++) {
        bool is_reduced = (mask >> d) & 1;
        if (!is_reduced)
            reduced.dims[reduced.rank++] = shape.dims[d];
        else if (keepdim)
            reduced.dims[reduced.rank++] = 1;
    }
    return reduced;
}

static bool infer_reduction(Inference *inference)
{
    const Node *node = &inference->node;
    if (!resolve_dims(inference, "dim", inference->shape.rank))
        return false;
    unsigned mask = reduced_dims(node);
    if (__builtin_popcount(mask) != node_setting(node, "dim").count)
        return reject(inference, "dim", "%s names a dimension twice; list each once", node->op->name);
    inference->shape = reduced_shape(inference->shape, mask, node_flag(node, "keepdim"));
    return true;
}

static bool fits_reduction(const Operands *operands)
{
    const Node *node = operands->node;
    Shape x = operands->in[0];
    return names_dims_of(node, "dim", x) &&
           shape_equal(operands->out[0], reduced_shape(x, reduced_dims(node), node_flag(node, "keepdim")));
}

static void reduction_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    ValueId x = node->in.items[0];
    Shape full = builder_value(builder, x).shape, kept = reduced_shape(full, reduced_dims(node), true);
    if (!node_flag(node, "keepdim")) {
        ValueId reshaped = new_value(builder, "grad", TYPE_F32, VALUE_ROWS, kept);
        emit(builder, &op_reshape, NULL, VALUES(dy), VALUES(reshaped));
        dy = reshaped;
    }
    double factor = node->op == &op_mean ? (double)shape_elements(kept) / (double)shape_elements(full) : 1;
    dx[0] = emit_gradient(builder, &op_broadcast, settings_with(builder, &op_broadcast, "factor", factor),
                          VALUES(dy), x);
}

const Op op_mean = {
    "mean",
    "the mean along dimensions",
    ROLE_LAYER,
    ATTRIBUTES(reduction_attributes),
    ONE_INPUT,
    .infer = infer_reduction,
    .gradient = reduction_gradient,
    OPERANDS("f32 -> f32", fits_reduction),
};
const Op op_sum = {
    "sum",
    "the sum along dimensions",
    ROLE_LAYER,
    ATTRIBUTES(reduction_attributes),
    ONE_INPUT,
    .infer = infer_reduction,
    .gradient = reduction_gradient,
    OPERANDS("f32 -> f32", fits_reduction),
};

static const Attribute factor_attributes[] = {{"factor", ATTR_FLOAT, .default_value = 1}};

static bool fits_sum_to(const Operands *operands)
{
    return shape_broadcasts_to(operands->out[0], operands->in[0]);
}

const Op op_broadcast = {"broadcast", .role = ROLE_KERNEL, ATTRIBUTES(factor_attributes),
                         OPERANDS("f32 -> f32", fits_broadcast)};
const Op op_sum_to = {"sum_to", .role = ROLE_KERNEL, ATTRIBUTES(factor_attributes),
                      OPERANDS("f32 -> f32", fits_sum_to)};
