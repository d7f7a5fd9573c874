#include "devices/cpu/lower/convolution_operands.h"

#include "devices/cpu/compiler/layouts.h"
#include "devices/cpu/lower/images.h"

Shape convolution_result_shape(const Convolution *conv)
{
    return SHAPE(conv->rows, conv->out_channels, conv->window.out[0], conv->window.out[1]);
}

void attach_convolution(Lowering *lowering, ConvPass pass, void *const *slots, const Layout *layouts)
{
    static const struct {
        PrimitiveArgument in[3], out[2];
    } operands[] = {
        [CONV_FORWARD] = {{ARGUMENT_X, ARGUMENT_WEIGHT, ARGUMENT_BIAS}, {ARGUMENT_Y}},
        [CONV_GRAD_INPUT] = {{ARGUMENT_Y, ARGUMENT_WEIGHT}, {ARGUMENT_X}},
        [CONV_GRAD_WEIGHT] = {{ARGUMENT_Y, ARGUMENT_X}, {ARGUMENT_WEIGHT, ARGUMENT_BIAS}},
    };
    for (int k = 0; k < COUNT_OF(operands[pass].in); k++)
        attach_input(lowering, slots[operands[pass].in[k]], lowering->node, k, layouts[operands[pass].in[k]]);
    for (int k = 0; k < COUNT_OF(operands[pass].out); k++)
        attach_output(lowering, slots[operands[pass].out[k]], lowering->node, k,
                      layouts[operands[pass].out[k]]);
}

void add_bias_gradient(Lowering *lowering, Shape y)
{
    PoolJob *job = new_job(lowering, PoolJob);
    job->image = image_of(lowering, y);
    attach_input(lowering, &job->in, lowering->node, 0, image_layout(lowering, y));
    attach_output(lowering, &job->out, lowering->node, 1, PLAIN);
    add_loop(lowering, lowering->loops->channel_sums, job, job->image.blocks, shape_elements(y));
}

void attach_blocked_convolution(Lowering *lowering, const Convolution *conv, void *const *slots)
{
    const Window *window = &conv->window;
    Shape y = convolution_result_shape(conv);
    Shape weight = SHAPE(conv->out_channels, conv->in_channels, window->size[0], window->size[1]);
    const Layout layouts[ARGUMENT_COUNT] = {
        [ARGUMENT_X] =
            image_layout(lowering, SHAPE(conv->rows, conv->in_channels, window->in[0], window->in[1])),
        [ARGUMENT_Y] = image_layout(lowering, y),
        [ARGUMENT_WEIGHT] = blocked_weight_layout(lowering->compiler->context->onednn, weight),
    };
    attach_convolution(lowering, (ConvPass)conv->pass, slots, layouts);
    if (conv->pass == CONV_GRAD_WEIGHT && conv->has_bias)
        add_bias_gradient(lowering, y);
}
