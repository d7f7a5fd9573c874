/* Kernels for convolutions. */
#include "devices/cpu/compiler.h"

static Convolution convolution_of(const Draft *draft)
{
    const Node *node = draft->node;
    ConvPass pass = node->op == &op_conv2d              ? CONV_FORWARD
                    : node->op == &op_conv2d_grad_input ? CONV_GRAD_INPUT
                                                        : CONV_GRAD_WEIGHT;
    Shape x = pass == CONV_GRAD_INPUT ? output_shape(draft, node, 0)
                                      : input_shape(draft, node, pass == CONV_GRAD_WEIGHT);
    Shape y = pass == CONV_FORWARD ? output_shape(draft, node, 0) : input_shape(draft, node, 0);
    return (Convolution){
        .pass = pass,
        .has_bias = node->in.count + node->out.count > 3,
        .rows = x.dims[0],
        .groups = node_int(node, "groups"),
        .in_channels = x.dims[1],
        .out_channels = y.dims[1],
        .window = window_of(node, x, y),
    };
}

/* Binds the node's operands to `slots`, in `layouts`. Both are indexed by Operand. */
static void bind_convolution(Draft *draft, ConvPass pass, void **slots, const Layout *layouts)
{
    static const struct {
        Operand in[3], out[2];
    } operands[] = {
        [CONV_FORWARD] = {{OPERAND_X, OPERAND_WEIGHT, OPERAND_BIAS}, {OPERAND_Y}},
        [CONV_GRAD_INPUT] = {{OPERAND_Y, OPERAND_WEIGHT}, {OPERAND_X}},
        [CONV_GRAD_WEIGHT] = {{OPERAND_Y, OPERAND_X}, {OPERAND_WEIGHT, OPERAND_BIAS}},
    };
    for (int k = 0; k < COUNT_OF(operands[pass].in); k++)
        take(draft, &slots[operands[pass].in[k]], draft->node, k, layouts[operands[pass].in[k]]);
    for (int k = 0; k < COUNT_OF(operands[pass].out); k++)
        give(draft, &slots[operands[pass].out[k]], draft->node, k, layouts[operands[pass].out[k]]);
}

void draft_convolution(Draft *draft)
{
    Compiler *compiler = draft->compiler;
    Convolution convolution = convolution_of(draft);
    const Primitive *primitive =
        library_convolution(compiler->context->library, &convolution, compiler->error);
    if (use_primitive(draft, primitive))
        bind_convolution(draft, (ConvPass)convolution.pass, draft->code->operands, primitive->layouts);
}
