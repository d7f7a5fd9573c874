/* Kernels for convolutions. */
#include <math.h>

#include "devices/cpu/compiler/compiler.h"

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
        .is_narrow = draft->is_narrow,
        .rows = x.dims[0],
        .groups = node_int(node, "groups"),
        .in_channels = x.dims[1],
        .out_channels = y.dims[1],
        .window = window_of(node, x, y),
    };
}

/* Binds the node's operands to `slots`, in `layouts`. Both are indexed by Operand. */
static void bind_convolution(Draft *draft, ConvPass pass, void *const *slots, const Layout *layouts)
{
    static const struct {
        Operand in[3], out[2];
    } operands[] = {
        [CONV_FORWARD] = {{OPERAND_X, OPERAND_WEIGHT, OPERAND_BIAS}, {OPERAND_Y}},
        [CONV_GRAD_INPUT] = {{OPERAND_Y, OPERAND_WEIGHT}, {OPERAND_X}},
        [CONV_GRAD_WEIGHT] = {{OPERAND_Y, OPERAND_X}, {OPERAND_WEIGHT, OPERAND_BIAS}},
    };
    for (int k = 0; k < COUNT_OF(operands[pass].in); k++)
        take(draft, slots[operands[pass].in[k]], draft->node, k, layouts[operands[pass].in[k]]);
    for (int k = 0; k < COUNT_OF(operands[pass].out); k++)
        give(draft, slots[operands[pass].out[k]], draft->node, k, layouts[operands[pass].out[k]]);
}

static Shape result_shape(const Convolution *conv)
{
    return SHAPE(conv->rows, conv->out_channels, conv->window.out[0], conv->window.out[1]);
}

static void add_bias_gradient(Draft *draft, Shape y)
{
    PoolJob *job = new_job(draft, PoolJob);
    job->image = image_of(draft, y);
    take(draft, &job->in, draft->node, 0, image_layout(draft, y));
    give(draft, &job->out, draft->node, 1, PLAIN);
    add_stage(draft, draft->loops->channel_sums, job, job->image.blocks, shape_elements(y));
}

void bind_blocked_convolution(Draft *draft, const Convolution *conv, void *const *slots)
{
    const Window *window = &conv->window;
    Shape y = result_shape(conv);
    Shape weight = SHAPE(conv->out_channels, conv->in_channels, window->size[0], window->size[1]);
    const Layout layouts[OPERAND_COUNT] = {
        [OPERAND_X] = image_layout(draft, SHAPE(conv->rows, conv->in_channels, window->in[0], window->in[1])),
        [OPERAND_Y] = image_layout(draft, y),
        [OPERAND_WEIGHT] = tiled_layout(draft->compiler->context->library, weight),
    };
    bind_convolution(draft, (ConvPass)conv->pass, slots, layouts);
    if (conv->pass == CONV_GRAD_WEIGHT && conv->has_bias)
        add_bias_gradient(draft, y);
}

/* A net's first layer, on pictures. oneDNN is fast at its weight's gradient only under AVX-512. With no more
 * taps than positions, the scratch is no larger than dy. */
static bool suits_thin_gradient(const Draft *draft, const Convolution *conv)
{
    enum { MOST_CHANNELS = 4, AVX512_LANES = 16 };
    const Window *window = &conv->window;
    for (int axis = 0; axis < 2; axis++)
        if (window->dilation[axis] != 1 || window->padding[axis] >= window->size[axis])
            return false;
    return conv->pass == CONV_GRAD_WEIGHT && draft->loops->lanes < AVX512_LANES && !conv->is_narrow &&
           conv->groups == 1 && conv->in_channels <= MOST_CHANNELS &&
           conv->in_channels * window->size[0] * window->size[1] <= window->out[0] * window->out[1];
}

static void draft_thin_gradient(Draft *draft, const Convolution *conv)
{
    const Window *window = &conv->window;
    Shape y = result_shape(conv);
    ThinJob *job = new_job(draft, ThinJob);
    *job = (ThinJob){.image = image_of(draft, y), .window = *window, .in_channels = conv->in_channels};
    job->taps = conv->in_channels * window->size[0] * window->size[1];
    for (int axis = 0; axis < 2; axis++)
        job->padded[axis] = window->in[axis] + 2 * window->padding[axis];
    take(draft, &job->dy, draft->node, 0, image_layout(draft, y));
    take(draft, &job->x, draft->node, 1, PLAIN);
    give(draft, &job->dweight, draft->node, 0, PLAIN);
    if (conv->has_bias)
        add_bias_gradient(draft, y);

    int64_t planes = conv->rows * job->image.blocks, parts = planes * job->taps * draft->loops->lanes;
    int64_t work = shape_elements(y) * divide_up(job->taps, 4);
    int64_t sample = conv->in_channels * job->padded[0] * job->padded[1];
    write_new_buffer(draft, &job->samples, threads_for(draft, work) * sample * (int64_t)sizeof(float));
    write_new_buffer(draft, &job->parts, parts * (int64_t)sizeof(float));
    add_stage(draft, draft->loops->thin_grad_planes, job, planes, work);
    add_stage(draft, draft->loops->thin_grad_collect, job, job->image.blocks * job->taps, parts);
    draft->kernel.method = arena_printf(draft->compiler->program->arena, "thin:%s", draft->kernel.method);
}

/* oneDNN's generated code counts a tensor's elements, and the bytes within a sample or the weight, in 32
 * bits. Both include padding, of the borders and of the channels. */
static bool check_library_limits(const Convolution *conv, int lanes, Error *error)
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

static void draft_by_library(Draft *draft, const Convolution *conv)
{
    Compiler *compiler = draft->compiler;
    if (!check_library_limits(conv, draft->loops->lanes, compiler->error) ||
        !check_headroom(compiler->error)) {
        compiler->has_failed = true;
        return;
    }
    const Primitive *primitive = library_convolution(compiler->context->library, conv, compiler->error);
    void **operands = draft->code->operands;
    void *slots[] = {&operands[OPERAND_X], &operands[OPERAND_Y], &operands[OPERAND_WEIGHT],
                     &operands[OPERAND_BIAS]};
    /* Only copies of a weight are narrow. It stays in floats, where its gradient will be. */
    if (conv->is_narrow && conv->groups == 1 && conv->pass != CONV_GRAD_WEIGHT)
        suggest_layout(draft, draft->node->in.items[1],
                       tiled_layout(compiler->context->library, input_shape(draft, draft->node, 1)));
    if (use_primitive(draft, primitive))
        bind_convolution(draft, (ConvPass)conv->pass, slots, primitive->layouts);
}

void draft_convolution(Draft *draft)
{
    narrow_if(draft, true);
    Convolution conv = convolution_of(draft);
    if (suits_winograd(&conv))
        draft_winograd(draft, &conv);
    else if (suits_thin_gradient(draft, &conv))
        draft_thin_gradient(draft, &conv);
    else
        draft_by_library(draft, &conv);
}
