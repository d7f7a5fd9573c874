/* Lowering convolutions: by Winograd's method, by a direct loop for a first layer's weight gradient (`thin`
 * in profiles), or else by oneDNN. */
#include <math.h>

#include "devices/cpu/lower/convolution_operands.h"
#include "devices/cpu/lower/images.h"
#include "devices/cpu/lower/ops.h"
#include "devices/cpu/lower/winograd.h"

static Convolution convolution_of(const Lowering *lowering)
{
    const Node *node = lowering->node;
    ConvPass pass;
    Shape x, y;
    if (node->op == &op_conv2d) {
        pass = CONV_FORWARD;
        x = input_shape(lowering, node, 0);
        y = output_shape(lowering, node, 0);
    } else if (node->op == &op_conv2d_grad_input) {
        pass = CONV_GRAD_INPUT;
        x = output_shape(lowering, node, 0);
        y = input_shape(lowering, node, 0);
    } else {
        pass = CONV_GRAD_WEIGHT;
        x = input_shape(lowering, node, 1);
        y = input_shape(lowering, node, 0);
    }
    return (Convolution){
        .pass = pass,
        .has_bias = node->in.count + node->out.count > 3,
        .is_bf16 = lowering->is_bf16,
        .rows = x.dims[0],
        .groups = node_int(node, "groups"),
        .in_channels = x.dims[1],
        .out_channels = y.dims[1],
        .window = window_of(node, x, y),
    };
}

/* A net's first layer, on pictures. oneDNN is fast at its weight's gradient only under AVX-512. With no more
 * taps than positions, the scratch is no larger than dy. */
static bool suits_direct_weight_grad(const Lowering *lowering, const Convolution *conv)
{
    enum { MOST_CHANNELS = 4, AVX512_LANES = 16 };
    const Window *window = &conv->window;
    for (int axis = 0; axis < 2; axis++)
        if (window->dilation[axis] != 1 || window->padding[axis] >= window->size[axis])
            return false;
    if (conv->pass != CONV_GRAD_WEIGHT || conv->is_bf16 || lowering->loops->lanes >= AVX512_LANES)
        return false;
    int64_t taps = conv->in_channels * window->size[0] * window->size[1];
    return conv->groups == 1 && conv->in_channels <= MOST_CHANNELS && taps <= window->out[0] * window->out[1];
}

static void lower_direct_weight_grad(Lowering *lowering, const Convolution *conv)
{
    const Window *window = &conv->window;
    Shape y = convolution_result_shape(conv);
    DirectWeightGradJob *job = new_job(lowering, DirectWeightGradJob);
    *job = (DirectWeightGradJob){
        .image = image_of(lowering, y), .window = *window, .in_channels = conv->in_channels};
    job->taps = conv->in_channels * window->size[0] * window->size[1];
    for (int axis = 0; axis < 2; axis++)
        job->padded[axis] = window->in[axis] + 2 * window->padding[axis];
    attach_input(lowering, &job->dy, lowering->node, 0, image_layout(lowering, y));
    attach_input(lowering, &job->x, lowering->node, 1, PLAIN);
    attach_output(lowering, &job->dweight, lowering->node, 0, PLAIN);
    if (conv->has_bias)
        add_bias_gradient(lowering, y);

    int64_t planes = conv->rows * job->image.blocks, parts = planes * job->taps * lowering->loops->lanes;
    int64_t work = shape_elements(y) * divide_up(job->taps, 4);
    int64_t sample = conv->in_channels * job->padded[0] * job->padded[1];
    write_new_buffer(lowering, &job->samples, threads_for(lowering, work) * sample * (int64_t)sizeof(float));
    write_new_buffer(lowering, &job->parts, parts * (int64_t)sizeof(float));
    add_loop(lowering, lowering->loops->direct_weight_grad, job, planes, work);
    add_loop(lowering, lowering->loops->direct_weight_grad_reduce, job, job->image.blocks * job->taps, parts);
    lowering->kernel.method =
        arena_printf(lowering->compiler->program->arena, "thin:%s", lowering->kernel.method);
}

/* oneDNN's generated code counts a tensor's elements, and the bytes within a sample or the weight, in 32
 * bits. Both include padding, of the borders and of the channels. */
static bool check_onednn_limits(const Convolution *conv, int lanes, Error *error)
{
    const Window *window = &conv->window;
    double in = (double)round_up(conv->in_channels, lanes), out = (double)round_up(conv->out_channels, lanes);
    double weight = in * out / (double)conv->groups;
    for (int axis = 0; axis < 2; axis++) {
        in *= (double)max_i64(window->in[axis] + 2 * window->padding[axis],
                              max_i64(window->stride[axis], window->dilation[axis]));
        out *= (double)window->out[axis];
        weight *= (double)window->size[axis];
    }
    if (sizeof(float) * fmax(fmax(in, out), weight) > INT32_MAX)
        return fail(error, STATUS_DEVICE,
                    "a convolution's padded sample or weight is past the CPU's limit of 2 GiB; use smaller "
                    "pictures or fewer channels");
    return (double)conv->rows * fmax(in, out) <= INT32_MAX ||
           fail(error, STATUS_DEVICE,
                "a convolution's tensor is past the CPU's limit of 2^31 elements; lower batch_size, or raise "
                "train.microbatches");
}

static void lower_with_onednn(Lowering *lowering, const Convolution *conv)
{
    Compiler *compiler = lowering->compiler;
    if (!check_onednn_limits(conv, lowering->loops->lanes, compiler->error) ||
        !check_headroom(compiler->error)) {
        compiler->has_failed = true;
        return;
    }
    const Primitive *primitive = onednn_convolution(compiler->context->onednn, conv, compiler->error);
    void **arguments = lowering->code->arguments;
    void *slots[] = {&arguments[ARGUMENT_X], &arguments[ARGUMENT_Y], &arguments[ARGUMENT_WEIGHT],
                     &arguments[ARGUMENT_BIAS]};
    /* Only copies of a weight are bf16. The weight stays fp32, in the layout that its gradient will have. */
    if (conv->is_bf16 && conv->groups == 1 && conv->pass != CONV_GRAD_WEIGHT)
        suggest_layout(
            lowering, lowering->node->in.items[1],
            blocked_weight_layout(compiler->context->onednn, input_shape(lowering, lowering->node, 1)));
    if (use_primitive(lowering, primitive))
        attach_convolution(lowering, (ConvPass)conv->pass, slots, primitive->layouts);
}

void lower_convolution(Lowering *lowering)
{
    use_bf16_if(lowering, true);
    Convolution conv = convolution_of(lowering);
    if (suits_winograd(&conv))
        lower_winograd(lowering, &conv);
    else if (suits_direct_weight_grad(lowering, &conv))
        lower_direct_weight_grad(lowering, &conv);
    else
        lower_with_onednn(lowering, &conv);
}
