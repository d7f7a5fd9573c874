/* Lowerings for pooling. All work on blocked images. */
#include "devices/cpu/lower/images.h"
#include "devices/cpu/lower/ops.h"

/* `x` and `y` are the shapes of the forward op. */
static PoolJob *add_pool_loop(Lowering *lowering, Loop *loop, Shape x, Shape y)
{
    PoolJob *job = new_job(lowering, PoolJob);
    job->image = image_of(lowering, x);
    if (y.rank == 4)
        job->window = window_of(lowering->node, x, y);
    add_loop(lowering, loop, job, job->image.rows * job->image.blocks, 2 * shape_elements(x));
    return job;
}

static Layout pooled_layout(const Lowering *lowering, Shape y)
{
    return y.rank == 4 ? image_layout(lowering, y) : PLAIN;
}

void lower_pool(Lowering *lowering)
{
    const Node *node = lowering->node;
    const Loops *loops = lowering->loops;
    use_bf16_if(lowering, true);
    Shape x = input_shape(lowering, node, 0), y = output_shape(lowering, node, 0);
    Loop *loop = loops->global_avg_pool;
    if (node->op == &op_max_pool2d)
        loop = loops->max_pool;
    else if (node->op == &op_avg_pool2d)
        loop = loops->avg_pool;
    PoolJob *job = add_pool_loop(lowering, loop, x, y);
    attach_input(lowering, &job->in, node, 0, image_layout(lowering, x));
    attach_output(lowering, &job->out, node, 0, pooled_layout(lowering, y));

    Compiler *compiler = lowering->compiler;
    const Node *gradient = find_reader(compiler, node->in.items[0], &op_max_pool2d_grad);
    if (node->op == &op_max_pool2d && compiler->context->may_fuse && gradient &&
        same_pooling(node, gradient)) {
        ValueFacts *facts = &compiler->values[node->in.items[0]];
        facts->argmax = write_argmax(lowering, &job->argmax, job->image, &job->window);
        facts->pool = node;
    }
}

/* Reads the argmax that the forward pass has saved, or recomputes it. */
static PoolJob *add_max_pool_grad_loops(Lowering *lowering, Shape x, Shape y)
{
    const Node *node = lowering->node;
    const ValueFacts *facts = &lowering->compiler->values[node->in.items[1]];
    if (facts->pool && same_pooling(node, facts->pool)) {
        PoolJob *job = add_pool_loop(lowering, lowering->loops->max_pool_grad, x, y);
        read_argmax(lowering, &job->argmax, facts->argmax, &job->window);
        if (fused_with_writer(lowering->compiler, node->in.items[1], &op_max_pool2d) == facts->pool)
            read_buffer(lowering, &job->relu_mask, facts->relu_mask);
        return job;
    }
    PoolJob *search = add_pool_loop(lowering, lowering->loops->max_pool, x, y);
    attach_input(lowering, &search->in, node, 1, image_layout(lowering, x));
    BufferId argmax = write_argmax(lowering, &search->argmax, search->image, &search->window);
    PoolJob *job = add_pool_loop(lowering, lowering->loops->max_pool_grad, x, y);
    job->argmax.is_int32 = search->argmax.is_int32;
    write_buffer(lowering, &job->argmax.indices, argmax);
    return job;
}

void lower_pool_grad(Lowering *lowering)
{
    const Node *node = lowering->node;
    const Loops *loops = lowering->loops;
    use_bf16_if(lowering, true);
    Shape x = output_shape(lowering, node, 0), y = input_shape(lowering, node, 0);
    Loop *average = node->op == &op_avg_pool2d_grad ? loops->avg_pool_grad : loops->global_avg_pool_grad;
    PoolJob *job = node->op == &op_max_pool2d_grad ? add_max_pool_grad_loops(lowering, x, y)
                                                   : add_pool_loop(lowering, average, x, y);
    attach_input(lowering, &job->in, node, 0, pooled_layout(lowering, y));
    attach_output(lowering, &job->out, node, 0, image_layout(lowering, x));
}
