/* Convolution. Over one dimension it is that of an image of height 1. */
#include <inttypes.h>

#include "graph/decompose.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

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

static const Attribute attributes_1d[] = {
    {"out_channels", ATTR_INT, .is_required = true, .range = AT_LEAST(1), .help = "channels of the result"},
    {"kernel_size", ATTR_INT, .is_required = true, .range = AT_LEAST(1), .help = "size of the window"},
    {"stride", ATTR_INT, .default_value = 1, .range = AT_LEAST(1), .help = "distance between windows"},
    {"padding", ATTR_INT, .default_value = 0, .range = AT_LEAST(0), .help = "zeros added on each side"},
    {"dilation", ATTR_INT, .default_value = 1, .range = AT_LEAST(1),
     .help = "distance between a window's points"},
    {"groups", ATTR_INT, .default_value = 1, .range = AT_LEAST(1), .help = "independent groups of channels"},
    {"bias", ATTR_BOOL, .default_value = true, .help = "add a trained offset to each channel"},
};

static int count_axes(const Node *node)
{
    return node_setting(node, "kernel_size").count;
}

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
    Shape shape = SHAPE(node_int(node, "out_channels"), in_channels / node_int(node, "groups"));
    for (int axis = 0; axis < count_axes(node); axis++)
        shape.dims[shape.rank++] = node_size(node, "kernel_size", axis);
    return shape;
}

static bool infer(Inference *inference)
{
    const Node *node = &inference->node;
    int axes = count_axes(node);
    if (!require_spatial(inference, axes) || !require_groups(inference))
        return false;
    int64_t *dims = inference->shape.dims, out = node_int(node, "out_channels");
    Shape weight = weight_shape(node, dims[1]);
    dims[1] = out;
    for (int axis = 0; axis < axes; axis++) {
        dims[2 + axis] = count_windows(node, axis, dims[2 + axis]);
        if (!dims[2 + axis])
            return reject(inference, "kernel_size",
                          "%s's window spans %" PRId64
                          ", more than the padded %s of %s; add padding, or shrink kernel_size",
                          node->op->name, dilated_kernel_size(node, axis), axis_name(axes, axis),
                          describe_operand(inference, 0).text);
    }
    int64_t fan_out = shape_elements(SHAPE(out, shape_product(weight, 2, weight.rank)));
    return declare_weight_and_bias(inference, weight, out, shape_product(weight, 1, weight.rank), fan_out);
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

/* Of conv2d_grad_input as a layer: conv2d is its adjoint. */
static void transposed_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    ValueId x = node->in.items[0], weight = node->in.items[1];
    if (builder->wanted[0])
        dx[0] = emit_gradient(builder, &op_conv2d, node->settings, VALUES(dy, weight), x);
    if (builder->wanted[1])
        dx[1] = emit_gradient(builder, &op_conv2d_grad_weight, node->settings, VALUES(x, dy), weight);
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

/* By channels, or with several groups by those. As a layer, conv2d_grad_input gives the channels i. */
static void label_channels(Dimensions *dimensions)
{
    static const char *const texts[][2] = {
        [FORM_FORWARD] = {"ihw, oi, +o -> ohw", "ohw, o, o -> ohw"},
        [FORM_GRAD_INPUT] = {"ohw, oi -> ihw", "ohw, o -> ohw"},
        [FORM_GRAD_WEIGHT] = {"ohw, ihw -> oi, +o", "ohw, ohw -> o, o"},
    };
    const Node *node = dimensions->node;
    LayerForm form = layer_form(node, &op_conv2d, &op_conv2d_grad_input);
    int64_t groups = node_int(node, "groups");
    label_dimensions(dimensions, texts[form][groups > 1]);
    set_obstacle(dimensions, "hw", "has windows along it");
    if (groups > 1)
        set_units(dimensions, 'o', groups);
    if (node->phase != PHASE_BACKWARD)
        start_split_on(dimensions, form == FORM_GRAD_INPUT && groups == 1 ? 'i' : 'o');
}

static void narrow(Builder *builder, Node *node, const Narrowing *share)
{
    if (share->label == letter_label('o'))
        narrow_setting(builder, node, "out_channels", narrowed(share, node_int(node, "out_channels")));
    if (node_int(node, "groups") > 1)
        narrow_setting(builder, node, "groups", narrowed(share, node_int(node, "groups")));
    if (node->op == &op_conv2d)
        narrow_setting(builder, node, "bias", node->in.count > 2);
}

#define CONVOLUTION                                                                                          \
    ATTRIBUTES(attributes), .work_kind = work_kind, .dimensions = label_channels, .narrow = narrow

const Op op_conv2d = {
    "conv2d",
    "convolution over height and width",
    ROLE_LAYER,
    CONVOLUTION,
    ONE_INPUT,
    .has_init = true,
    .infer = infer,
    .gradient = gradient,
    .flops = forward_flops,
    OPERANDS("float filter f32? -> rounded", fits),
};
const Op op_conv2d_grad_input = {"conv2d_grad_input",
                                 .role = ROLE_KERNEL,
                                 CONVOLUTION,
                                 .gradient = transposed_gradient,
                                 .flops = grad_input_flops,
                                 OPERANDS("float filter -> rounded", fits)};
const Op op_conv2d_grad_weight = {"conv2d_grad_weight", .role = ROLE_KERNEL, CONVOLUTION,
                                  .flops = grad_weight_flops, OPERANDS("float float -> f32 f32?", fits)};

static void decompose_1d(Builder *builder, const Node *node, ValueId *y)
{
    ValueId in[3];
    for (int k = 0; k < node->in.count; k++) {
        ValueId input = node->in.items[k];
        bool is_bias = k == 2;
        in[k] = is_bias ? input : emit_reshape(builder, input, shape_as_2d(shape_of(builder, input)));
    }
    Shape shape = shape_of(builder, node->out.items[0]);
    *y = emit_op(builder, &op_conv2d, settings_as_2d(builder, &op_conv2d), (IntVec){in, node->in.count, 0},
                 shape_as_2d(shape));
    *y = emit_reshape(builder, *y, shape);
}

const Op op_conv1d = {
    "conv1d",       "convolution along a sequence",
    ROLE_LAYER,     ATTRIBUTES(attributes_1d),
    ONE_INPUT,      .has_init = true,
    .infer = infer, .decompose = decompose_1d,
};
