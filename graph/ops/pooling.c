/* Pooling over height and width. Over one dimension it is that of an image of height 1. */
#include <inttypes.h>

#include "graph/decompose.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

static const Attribute attributes[] = {
    {"kernel_size", ATTR_SIZE, .is_required = true, .range = AT_LEAST(1), .help = "size of the window"},
    {"stride", ATTR_SIZE, .is_optional = true, .range = AT_LEAST(1),
     .help = "distance between windows; kernel_size unless given"},
    {"padding", ATTR_SIZE, .default_value = 0, .range = AT_LEAST(0), .help = "border added on each side"},
};

static const Attribute attributes_1d[] = {
    {"kernel_size", ATTR_INT, .is_required = true, .range = AT_LEAST(1), .help = "size of the window"},
    {"stride", ATTR_INT, .is_optional = true, .range = AT_LEAST(1),
     .help = "distance between windows; kernel_size unless given"},
    {"padding", ATTR_INT, .default_value = 0, .range = AT_LEAST(0), .help = "border added on each side"},
};

/* 0 if the window is too large, or could lie wholly in the padding. */
static int64_t count_windows(const Node *node, int axis, int64_t size)
{
    int64_t kernel = node_size(node, "kernel_size", axis), padding = node_size(node, "padding", axis);
    int64_t spare = size + 2 * padding - kernel;
    return spare < 0 || 2 * padding > kernel ? 0 : spare / node_size(node, "stride", axis) + 1;
}

/* Kernels number a window's places with 32 bits. */
static bool has_countable_window(const Node *node)
{
    return node_size(node, "kernel_size", 0) * node_size(node, "kernel_size", 1) <= INT32_MAX;
}

static bool infer_window(Inference *inference)
{
    const Node *node = &inference->node;
    int axes = node_setting(node, "kernel_size").count;
    if (!require_spatial(inference, axes))
        return false;
    if (axes == 2 && !has_countable_window(node))
        return reject(inference, "kernel_size",
                      "%s's window is past the limit of 2^31 places; shrink kernel_size", node->op->name);
    if (!node_setting(node, "stride").count)
        resolve_setting(inference, "stride", node_setting(node, "kernel_size").numbers, axes);
    for (int axis = 0; axis < axes; axis++) {
        int64_t *size = &inference->shape.dims[2 + axis];
        int64_t kernel = node_size(node, "kernel_size", axis), padding = node_size(node, "padding", axis);
        if (2 * padding > kernel)
            return reject(inference, "padding",
                          "%s's padding of %" PRId64 " must be at most half its kernel_size of %" PRId64,
                          node->op->name, padding, kernel);
        if (kernel > *size + 2 * padding)
            return reject(inference, "kernel_size",
                          "%s's window spans %" PRId64
                          ", more than the padded %s of %s; pool less often, or shrink kernel_size",
                          node->op->name, kernel, axis_name(axes, axis), describe_operand(inference, 0).text);
        *size = count_windows(node, axis, *size);
    }
    return true;
}

static bool infer_global(Inference *inference)
{
    inference->shape.rank = 2;
    return require_spatial(inference, 2);
}

static bool pools_to(const Node *node, Shape x, Shape y)
{
    if (x.rank != 4)
        return false;
    if (op_attribute_index(node->op, "kernel_size") == NONE)
        return shape_equal(y, SHAPE(x.dims[0], x.dims[1]));
    return has_countable_window(node) &&
           shape_equal(y, SHAPE(x.dims[0], x.dims[1], count_windows(node, 0, x.dims[2]),
                                count_windows(node, 1, x.dims[3])));
}

static bool fits_pool(const Operands *operands)
{
    return pools_to(operands->node, operands->in[0], operands->out[0]);
}

static bool fits_pool_grad(const Operands *operands)
{
    return pools_to(operands->node, operands->out[0], operands->in[0]) &&
           (operands->node->in.count == 1 || shape_equal(operands->in[1], operands->out[0]));
}

static void max_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    ValueId x = node->in.items[0];
    dx[0] = emit_gradient(builder, &op_max_pool2d_grad, node->settings, VALUES(dy, x), x);
}

static void average_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    dx[0] = emit_gradient(builder, &op_avg_pool2d_grad, node->settings, VALUES(dy), node->in.items[0]);
}

static void global_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    dx[0] = emit_gradient(builder, &op_global_avg_pool_grad, NULL, VALUES(dy), node->in.items[0]);
}

static void label_channels(Dimensions *dimensions)
{
    label_dimensions(dimensions, "chw, chw -> chw");
    set_obstacle(dimensions, "hw", "pools along it");
}

const Op op_max_pool2d = {
    "max_pool2d",
    "the largest value of each window",
    ROLE_LAYER,
    ATTRIBUTES(attributes),
    ONE_INPUT,
    .infer = infer_window,
    .gradient = max_gradient,
    OPERANDS("float -> float", fits_pool),
    .dimensions = label_channels,
};
const Op op_max_pool2d_grad = {"max_pool2d_grad", .role = ROLE_KERNEL, ATTRIBUTES(attributes),
                               OPERANDS("float float -> float", fits_pool_grad),
                               .dimensions = label_channels};
const Op op_avg_pool2d = {
    "avg_pool2d",
    "the mean of each window",
    ROLE_LAYER,
    ATTRIBUTES(attributes),
    ONE_INPUT,
    .infer = infer_window,
    .gradient = average_gradient,
    OPERANDS("float -> float", fits_pool),
    .dimensions = label_channels,
};
const Op op_avg_pool2d_grad = {"avg_pool2d_grad", .role = ROLE_KERNEL, ATTRIBUTES(attributes),
                               OPERANDS("float -> float", fits_pool_grad), .dimensions = label_channels};
const Op op_global_avg_pool = {
    "global_avg_pool",
    "the mean of each channel",
    ROLE_LAYER,
    ONE_INPUT,
    .infer = infer_global,
    .gradient = global_gradient,
    OPERANDS("float -> float", fits_pool),
    .dimensions = label_channels,
};
const Op op_global_avg_pool_grad = {"global_avg_pool_grad", .role = ROLE_KERNEL,
                                    OPERANDS("float -> float", fits_pool_grad), .dimensions = label_channels};

static void decompose_1d(Builder *builder, const Node *node, ValueId *y)
{
    const Op *op = node->op == &op_max_pool1d ? &op_max_pool2d : &op_avg_pool2d;
    Shape shape = shape_of(builder, node->out.items[0]);
    ValueId x = emit_reshape(builder, node->in.items[0], shape_as_2d(shape_of(builder, node->in.items[0])));
    *y = emit_op(builder, op, settings_as_2d(builder, op), VALUES(x), shape_as_2d(shape));
    *y = emit_reshape(builder, *y, shape);
}

#define POOL_1D                                                                                              \
    ROLE_LAYER, ATTRIBUTES(attributes_1d), ONE_INPUT, .infer = infer_window, .decompose = decompose_1d

const Op op_max_pool1d = {"max_pool1d", "the largest value of each window along a sequence", POOL_1D};
const Op op_avg_pool1d = {"avg_pool1d", "the mean of each window along a sequence", POOL_1D};
