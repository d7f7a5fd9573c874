/* Transposed convolution, which is the gradient of a convolution with respect to its input. */
#include <inttypes.h>
#include <math.h>

#include "graph/decompose.h"
#include "graph/inference.h"

static const Attribute attributes[] = {
    {"out_channels", ATTR_INT, .is_required = true, .range = AT_LEAST(1), .help = "channels of the result"},
    {"kernel_size", ATTR_SIZE, .is_required = true, .range = AT_LEAST(1), .help = "size of the window"},
    {"stride", ATTR_SIZE, .default_value = 1, .range = AT_LEAST(1), .help = "distance between windows"},
    {"padding", ATTR_SIZE, .default_value = 0, .range = AT_LEAST(0),
     .help = "cut from each side of the result"},
    {"output_padding", ATTR_SIZE, .default_value = 0, .range = AT_LEAST(0),
     .help = "added to the result's size"},
    {"dilation", ATTR_SIZE, .default_value = 1, .range = AT_LEAST(1),
     .help = "distance between a window's points"},
    {"groups", ATTR_INT, .default_value = 1, .range = AT_LEAST(1), .help = "independent groups of channels"},
    {"bias", ATTR_BOOL, .default_value = true, .help = "add a trained offset to each channel"},
};

static bool infer_size(Inference *inference, int axis)
{
    const Node *node = &inference->node;
    int64_t *size = &inference->shape.dims[2 + axis], stride = node_size(node, "stride", axis);
    int64_t extra = node_size(node, "output_padding", axis);
    if (extra >= stride)
        return reject(inference, "output_padding",
                      "output_padding of %" PRId64 " must be less than the stride of %" PRId64
                      "; for more, put a pad after it",
                      extra, stride);
    /* In doubles, since absurd sizes would overflow. The caller refuses what is past the limit. */
    double full =
        (double)(*size - 1) * (double)stride +
        (double)(node_size(node, "kernel_size", axis) - 1) * (double)node_size(node, "dilation", axis) + 1;
    *size = (int64_t)fmin(full, 0x1p50) + extra - 2 * node_size(node, "padding", axis);
    return *size > 0 ||
           reject(inference, "padding", "conv_transpose2d's padding leaves nothing of the %s of %s; lower it",
                  axis ? "width" : "height", describe_operand(inference, 0).text);
}

static bool infer(Inference *inference)
{
    const Node *node = &inference->node;
    if (!require_spatial(inference, 2) || !require_groups(inference) || !infer_size(inference, 0) ||
        !infer_size(inference, 1))
        return false;
    int64_t in = inference->shape.dims[1], out = node_int(node, "out_channels");
    Shape weight = SHAPE(in, out / node_int(node, "groups"), node_size(node, "kernel_size", 0),
                         node_size(node, "kernel_size", 1));
    inference->shape.dims[1] = out;
    /* PyTorch counts the fans by the weight's own dimensions, as for conv2d. */
    return declare_weight_and_bias(inference, weight, out, shape_product(weight, 1, 4),
                                   shape_elements(SHAPE(in, weight.dims[2], weight.dims[3])));
}

static void decompose(Builder *builder, const Node *node, ValueId *y)
{
    ValueId x = node->in.items[0];
    Shape shape = shape_of(builder, node->out.items[0]);
    Setting *settings = settings_like_source(builder, &op_conv2d);
    op_set_number(builder->block->arena, &op_conv2d, settings, "out_channels",
                  (double)shape_of(builder, x).dims[1]);
    op_set_number(builder->block->arena, &op_conv2d, settings, "bias", false);
    *y = emit_op(builder, &op_conv2d_grad_input, settings, VALUES(x, node->in.items[1]), shape);
    if (node->in.count > 2) {
        ValueId bias = emit_reshape(builder, node->in.items[2], SHAPE(shape.dims[1], 1, 1));
        *y = emit_op(builder, &op_add, NULL, VALUES(*y, bias), shape);
    }
}

const Op op_conv_transpose2d = {
    "conv_transpose2d", "transposed convolution, which enlarges a picture",
    ROLE_LAYER,         ATTRIBUTES(attributes),
    ONE_INPUT,          .has_init = true,
    .infer = infer,     .decompose = decompose,
};
