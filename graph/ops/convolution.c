/* Two-dimensional convolution. */
#include <inttypes.h>

#include "graph/builder.h"
#include "graph/inference.h"
#include "graph/operands.h"

static const Attribute attributes[] = {
    {"out_channels", ATTR_INT, .is_required = true, .range = AT_LEAST(1), .help = "channels of the result"},
    {"kernel_size", ATTR_SIZE, .is_required = true, .range = AT_LEAST(1), .help = "size of the window"},
    {"stride", ATTR_SIZE, .default_value = 1, .range = AT_LEAST(1), .help = "distance between windows"},
    {"padding", ATTR_SIZE, .default_value = 0, .range = AT_LEAST(0), .help = "zeros added on each side"},
    {"dilation", ATTR_SIZE, .default_value = 1, .range = AT_LEAST(1),
     .help = "distance between a window's points"},
    {"groups", ATTR_INT, .default_value = 1, .range = AT_LEAST(1), .help = "independent groups of channels"},
    {"bias", ATTR_BOOL, .default_value = true, .help = "add a trained offset to each channel"},
};

static int64_t dilated_kernel_size(const Node *node, int axis)
{
    return (node_size(node, "kernel_size", axis) - 1) * node_size(node, "dilation", axis) + 1;
}

static int64_t count_windows(const Node *node, int axis, int64_t size)
{
    int64_t spare = size + 2 * node_size(node, "padding", axis) - dilated_kernel_size(node, axis);
    return spare < 0 ? 0 : spare / node_size(node, "stride", axis) + 1;
}

static Shape weight_shape(const Node *node, int64_t in_channels)
{
    return SHAPE(node_int(node, "out_channels"), in_channels / node_int(node, "groups"),
                 node_size(node, "kernel_size", 0), node_size(node, "kernel_size", 1));
}

static bool infer(Inference *inference)
{
    if (!require_image(inference))
        return false;
    const Node *node = &inference->node;
    int64_t *dims = inference->shape.dims, in = dims[1], out = node_int(node, "out_channels"),
            groups = node_int(node, "groups");
    if (in % groups || out % groups)
        return reject(inference, "groups",
                      "conv2d's %" PRId64 " groups must divide both the %" PRId64
                      " channels of %s and the %" PRId64 " out_channels",
                      groups, in, describe_operand(inference, 0).text, out);
    dims[1] = out;
    for (int axis = 0; axis < 2; axis++) {
        dims[2 + axis] = count_windows(node, axis, dims[2 + axis]);
        if (!dims[2 + axis])
            return reject(inference, "kernel_size",
                          "conv2d's window spans %" PRId64
                          ", more than the padded %s of %s; add padding, or shrink kernel_size",
                          dilated_kernel_size(node, axis), axis ? "width" : "height",
                          describe_operand(inference, 0).text);
    }
    Shape weight = weight_shape(node, in);
    int64_t fan_out = shape_elements(SHAPE(out, weight.dims[2], weight.dims[3]));
    return declare_weight_and_bias(inference, weight, out, shape_product(weight, 1, 4), fan_out);
}

static bool fits(const Operands *operands)
{
    const Node *node = operands->node;
    LayerShapes shapes = layer_shapes(operands, layer_form(node, &op_conv2d, &op_conv2d_grad_input));
    const int64_t *x = shapes.x.dims;
    int64_t out = node_int(node, "out_channels"), groups = node_int(node, "groups");
    return shapes.x.rank == 4 && x[1] % groups == 0 && out % groups == 0 &&
           shape_equal(shapes.weight, weight_shape(node, x[1])) &&
           shape_equal(shapes.y,
                       SHAPE(x[0], out, count_windows(node, 0, x[2]), count_windows(node, 1, x[3]))) &&
           (!shapes.bias || shape_equal(*shapes.bias, SHAPE(out)));
}

static void gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    emit_weighted_gradients(builder, node, node->settings, &op_conv2d_grad_input, &op_conv2d_grad_weight, dy,
                            dx);
}

static double convolution_flops(const Value *y, const Value *weight)
{
    return 2 * (double)shape_elements(y->shape) * (double)shape_product(weight->shape, 1, 4);
}

static double forward_flops(const Block *block, const Node *node)
{
    return convolution_flops(node_output(block, node, 0), node_input(block, node, 1));
}

static double grad_input_flops(const Block *block, const Node *node)
{
    return convolution_flops(node_input(block, node, 0), node_input(block, node, 1));
}

static double grad_weight_flops(const Block *block, const Node *node)
{
    return convolution_flops(node_input(block, node, 0), node_output(block, node, 0));
}

static bool has_few_channels(const Block *block, IntVec operands)
{
    enum { FEWEST_FAST_CHANNELS = 16 };
    vec_each (const int, id, operands) {
        const Value *value = &block->values.items[*id];
        if (value->kind == VALUE_ROWS && value->shape.dims[1] < FEWEST_FAST_CHANNELS)
            return true;
    }
    return false;
}

static WorkKind work_kind(const Block *block, const Node *node)
{
    if (node_int(node, "groups") != 1 || has_few_channels(block, node->in) ||
        has_few_channels(block, node->out))
        return WORK_CONVOLUTIONS;
    for (int axis = 0; axis < 2; axis++)
        if (node_size(node, "kernel_size", axis) != 3 || node_size(node, "stride", axis) != 1)
            return WORK_CONVOLUTIONS;
    return WORK_SMALL_FILTERS;
}

const Op op_conv2d = {
    "conv2d",
    "convolution over height and width",
    ROLE_LAYER,
    ATTRIBUTES(attributes),
    ONE_INPUT,
    .has_init = true,
    .infer = infer,
    .gradient = gradient,
    .flops = forward_flops,
    .work_kind = work_kind,
    OPERANDS("f32 f32 f32? -> f32", fits),
};
const Op op_conv2d_grad_input = {"conv2d_grad_input",    .role = ROLE_KERNEL,
                                 ATTRIBUTES(attributes), .flops = grad_input_flops,
                                 .work_kind = work_kind, OPERANDS("f32 f32 -> f32", fits)};
const Op op_conv2d_grad_weight = {"conv2d_grad_weight",   .role = ROLE_KERNEL,
                                  ATTRIBUTES(attributes), .flops = grad_weight_flops,
                                  .work_kind = work_kind, OPERANDS("f32 f32 -> f32 f32?", fits)};
