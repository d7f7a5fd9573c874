/* Kernels for pooling. All work on blocked images. */
#include "devices/cpu/compiler/compiler.h"

Image image_of(const Draft *draft, Shape shape)
{
    return (Image){shape.dims[0], shape.dims[1], divide_up(shape.dims[1], draft->loops->lanes),
                   shape_product(shape, 2, shape.rank)};
}

Window window_of(const Node *node, Shape x, Shape y)
{
    Window window;
    bool has_dilation = op_attribute_index(node->op, "dilation") != NONE;
    for (int axis = 0; axis < 2; axis++) {
        window.in[axis] = x.dims[2 + axis];
        window.out[axis] = y.dims[2 + axis];
        window.size[axis] = node_size(node, "kernel_size", axis);
        window.stride[axis] = node_size(node, "stride", axis);
        window.padding[axis] = node_size(node, "padding", axis);
        window.dilation[axis] = has_dilation ? node_size(node, "dilation", axis) : 1;
    }
    return window;
}

bool same_pooling(const Node *a, const Node *b)
{
    static const char *const sizes[] = {"kernel_size", "stride", "padding"};
    for (int k = 0; k < 2 * COUNT_OF(sizes); k++)
        if (node_size(a, sizes[k / 2], k % 2) != node_size(b, sizes[k / 2], k % 2))
            return false;
    return true;
}

static bool needs_wide_winners(const Window *window)
{
    return window->size[0] * window->size[1] > UINT8_MAX + 1;
}

BufferId write_winners(Draft *draft, Winners *winners, Image image, const Window *window)
{
    winners->is_wide = needs_wide_winners(window);
    int64_t count = image.rows * image.blocks * window->out[0] * window->out[1] * draft->loops->lanes;
    return write_new_buffer(draft, &winners->places,
                            winners->is_wide ? count * (int64_t)sizeof(int32_t) : count);
}

void read_winners(Draft *draft, Winners *winners, BufferId buffer, const Window *window)
{
    winners->is_wide = needs_wide_winners(window);
    read_buffer(draft, &winners->places, buffer);
}

/* `x` and `y` are the shapes of the forward op. */
static PoolJob *add_pool_stage(Draft *draft, Loop *loop, Shape x, Shape y)
{
    PoolJob *job = new_job(draft, PoolJob);
    job->image = image_of(draft, x);
    if (y.rank == 4)
        job->window = window_of(draft->node, x, y);
    add_stage(draft, loop, job, job->image.rows * job->image.blocks, 2 * shape_elements(x));
    return job;
}

static Layout pooled_layout(const Draft *draft, Shape y)
{
    return y.rank == 4 ? image_layout(draft, y) : PLAIN;
}

void draft_pool(Draft *draft)
{
    const Node *node = draft->node;
    const Loops *loops = draft->loops;
    narrow_if(draft, true);
    Shape x = input_shape(draft, node, 0), y = output_shape(draft, node, 0);
    Loop *loop = node->op == &op_max_pool2d   ? loops->max_pool
                 : node->op == &op_avg_pool2d ? loops->avg_pool
                                              : loops->global_avg_pool;
    PoolJob *job = add_pool_stage(draft, loop, x, y);
    take(draft, &job->in, node, 0, image_layout(draft, x));
    give(draft, &job->out, node, 0, pooled_layout(draft, y));

    Compiler *compiler = draft->compiler;
    const Node *gradient = find_reader(compiler, node->in.items[0], &op_max_pool2d_grad);
    if (node->op == &op_max_pool2d && compiler->context->may_fuse && gradient &&
        same_pooling(node, gradient)) {
        ValueFacts *facts = &compiler->values[node->in.items[0]];
        facts->winners = write_winners(draft, &job->winners, job->image, &job->window);
        facts->pool = node;
    }
}

/* Takes the winners that the forward pass has kept, or finds them again. */
static PoolJob *add_max_pool_grad_stages(Draft *draft, Shape x, Shape y)
{
    const Node *node = draft->node;
    const ValueFacts *facts = &draft->compiler->values[node->in.items[1]];
    if (facts->pool && same_pooling(node, facts->pool)) {
        PoolJob *job = add_pool_stage(draft, draft->loops->max_pool_grad, x, y);
        read_winners(draft, &job->winners, facts->winners, &job->window);
        if (made_with(draft->compiler, node->in.items[1], &op_max_pool2d) == facts->pool)
            read_buffer(draft, &job->signs, facts->signs);
        return job;
    }
    PoolJob *search = add_pool_stage(draft, draft->loops->max_pool, x, y);
    take(draft, &search->in, node, 1, image_layout(draft, x));
    BufferId winners = write_winners(draft, &search->winners, search->image, &search->window);
    PoolJob *job = add_pool_stage(draft, draft->loops->max_pool_grad, x, y);
    job->winners.is_wide = search->winners.is_wide;
    write_buffer(draft, &job->winners.places, winners);
    return job;
}

void draft_pool_grad(Draft *draft)
{
    const Node *node = draft->node;
    const Loops *loops = draft->loops;
    narrow_if(draft, true);
    Shape x = output_shape(draft, node, 0), y = input_shape(draft, node, 0);
    Loop *average = node->op == &op_avg_pool2d_grad ? loops->avg_pool_grad : loops->global_avg_pool_grad;
    PoolJob *job = node->op == &op_max_pool2d_grad ? add_max_pool_grad_stages(draft, x, y)
                                                   : add_pool_stage(draft, average, x, y);
    take(draft, &job->in, node, 0, pooled_layout(draft, y));
    give(draft, &job->out, node, 0, image_layout(draft, x));
}
