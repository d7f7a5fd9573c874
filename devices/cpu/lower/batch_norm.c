/* Lowerings for batch norm and the add, ReLU and max pooling fused to it. All work on blocked images. */
#include "devices/cpu/lower/images.h"
#include "devices/cpu/lower/ops.h"

/* A channel's square root and divisions cost as much as moving this many floats. */
enum { CHANNEL_COST = 32 };

static int64_t norm_work(const BatchNormJob *job)
{
    return job->image.channels * (2 * job->image.rows * job->image.positions + CHANNEL_COST);
}

/* A block of channels stays with one thread, unless that would leave the team idle for over an eighth of the
 * time; then its rows are split into parts. */
static BatchNormJob *new_norm_job(Lowering *lowering, Shape shape)
{
    use_bf16_if(lowering, shape.rank == 4);
    BatchNormJob *job = new_job(lowering, BatchNormJob);
    job->image = image_of(lowering, shape);
    job->eps = node_number(lowering->node, "eps");
    job->momentum = node_number(lowering->node, "momentum");
    int64_t threads = threads_for(lowering, norm_work(job)), blocks = job->image.blocks;
    bool is_balanced = 8 * blocks >= 7 * round_up(blocks, threads);
    job->parts = is_balanced ? 1 : min_i64(threads, job->image.rows);
    return job;
}

static void add_loop_over_parts(Lowering *lowering, const BatchNormJob *job, Loop *loop)
{
    add_loop(lowering, loop, job, job->image.blocks * job->parts, norm_work(job));
}

static void add_loop_over_blocks(Lowering *lowering, const BatchNormJob *job, Loop *loop)
{
    add_loop(lowering, loop, job, job->image.blocks, job->image.channels * job->parts);
}

static void add_partial_sums(Lowering *lowering, BatchNormJob *job)
{
    int64_t count = job->image.blocks * job->parts * 2 * lowering->loops->lanes;
    write_new_buffer(lowering, &job->partial_sums, count * (int64_t)sizeof(double));
}

static void attach_running_statistics(Lowering *lowering, BatchNormJob *job, const Node *track)
{
    attach_in_place(lowering, &job->running_mean, track, 1, PLAIN);
    attach_in_place(lowering, &job->running_var, track, 2, PLAIN);
}

static void lower_track(Lowering *lowering)
{
    BatchNormJob *job =
        new_norm_job(lowering, SHAPE(1, shape_elements(input_shape(lowering, lowering->node, 1))));
    attach_input(lowering, &job->sums, lowering->node, 0, PLAIN);
    attach_running_statistics(lowering, job, lowering->node);
    add_loop_over_blocks(lowering, job, lowering->loops->batch_norm_track);
}

/* The anchor's inputs after x. Sums that the group computes itself are not read. */
static void attach_coefficients(Lowering *lowering, BatchNormJob *job)
{
    const Node *node = lowering->node;
    if (node->op == &op_batch_norm_apply) {
        if (!fused_node(lowering, &op_batch_norm_sums))
            attach_input(lowering, &job->sums, node, 1, PLAIN);
        attach_input(lowering, &job->weight, node, 2, PLAIN);
        attach_input(lowering, &job->bias, node, 3, PLAIN);
    } else if (node->op == &op_batch_norm) {
        attach_input(lowering, &job->weight, node, 1, PLAIN);
        attach_input(lowering, &job->bias, node, 2, PLAIN);
        attach_input(lowering, &job->running_mean, node, 3, PLAIN);
        attach_input(lowering, &job->running_var, node, 4, PLAIN);
    } else {
        attach_input(lowering, &job->weight, node, 1, PLAIN);
        attach_input(lowering, &job->running_var, node, 2, PLAIN);
    }
}

/* Saves the ReLU mask, and behind pooling the argmax, which the backward pass reads in place of the ReLU's
 * result. */
static void save_for_backward(Lowering *lowering, BatchNormJob *job, const Node *relu, const Node *pool)
{
    Compiler *compiler = lowering->compiler;
    const Node *relu_grad = find_reader(compiler, relu->out.items[0], &op_relu_grad);
    if (!relu_grad)
        return;
    bool is_mask_read =
        pool || fused_with_writer(compiler, relu_grad->out.items[0], &op_batch_norm_grad_sums);
    if (!is_mask_read)
        return;
    ValueFacts *facts = &compiler->values[relu->out.items[0]];
    int64_t positions = pool ? job->window.out[0] * job->window.out[1] : job->image.positions;
    int64_t vectors = job->image.rows * job->image.blocks * positions;
    facts->relu_mask = write_new_buffer(lowering, &job->relu_mask, vectors * (int64_t)sizeof(LaneBits));
    if (!pool)
        return;
    facts->pool = pool;
    facts->argmax = write_argmax(lowering, &job->argmax, job->image, &job->window);
    if (fused_with_writer(compiler, relu_grad->out.items[0], &op_max_pool2d_grad))
        facts->x_at_argmax = write_new_buffer(lowering, &job->x_at_argmax,
                                              vectors * lowering->loops->lanes * (int64_t)sizeof(float));
}

/* The node whose result the kernel writes. */
static const Node *last_node(const Lowering *lowering)
{
    static const Op *const last_first[] = {&op_max_pool2d, &op_relu, &op_add};
    for (int k = 0; k < COUNT_OF(last_first); k++)
        if (fused_node(lowering, last_first[k]))
            return fused_node(lowering, last_first[k]);
    return lowering->node;
}

static void attach_normalisation(Lowering *lowering, BatchNormJob *job, BufferId x)
{
    const Node *node = lowering->node, *add = fused_node(lowering, &op_add),
               *relu = fused_node(lowering, &op_relu);
    const Node *pool = fused_node(lowering, &op_max_pool2d), *last = last_node(lowering);
    Shape shape = input_shape(lowering, node, 0), result = output_shape(lowering, last, 0);
    attach_coefficients(lowering, job);
    if (add)
        attach_input(lowering, &job->addend, add, addend_index(add, node), image_layout(lowering, shape));
    attach_output(lowering, &job->y, last, 0, image_layout(lowering, result));
    job->fuses_relu = relu != NULL;
    job->fuses_pool = pool != NULL;
    if (pool)
        job->window = window_of(pool, shape, result);
    else
        allow_overwrite(lowering, x);
    if (relu)
        save_for_backward(lowering, job, relu, pool);
}

void lower_batch_norm(Lowering *lowering)
{
    const Node *node = lowering->node, *sums = fused_node(lowering, &op_batch_norm_sums);
    const Node *track = fused_node(lowering, &op_batch_norm_track);
    const Loops *loops = lowering->loops;
    if (node == track) {
        lower_track(lowering);
        return;
    }
    Shape shape = input_shape(lowering, node, 0);
    BatchNormJob *job = new_norm_job(lowering, shape);
    BufferId x = attach_input(lowering, &job->x, node, 0, image_layout(lowering, shape));
    bool applies = node != sums;
    if (applies)
        attach_normalisation(lowering, job, x);
    if (track)
        attach_running_statistics(lowering, job, track);
    if (sums) {
        attach_output(lowering, &job->sums, sums, 0, PLAIN);
        add_partial_sums(lowering, job);
        add_loop(lowering, loops->batch_norm_count, job, 1, 0);
        if (applies && job->parts == 1) {
            add_loop_over_parts(lowering, job, loops->batch_norm_forward);
            return;
        }
        add_loop_over_parts(lowering, job, loops->batch_norm_sums);
        add_loop_over_blocks(lowering, job, loops->batch_norm_reduce);
    }
    if (track)
        add_loop_over_blocks(lowering, job, loops->batch_norm_track);
    if (applies)
        add_loop_over_parts(lowering, job, loops->batch_norm_apply);
}

static void attach_pooled_gradient(Lowering *lowering, BatchNormJob *job, const Node *pool_grad)
{
    const ValueFacts *facts = &lowering->compiler->values[pool_grad->in.items[1]];
    Shape pooled = input_shape(lowering, pool_grad, 0);
    job->fuses_pool = true;
    job->window = window_of(pool_grad, output_shape(lowering, pool_grad, 0), pooled);
    attach_input(lowering, &job->dy, pool_grad, 0, image_layout(lowering, pooled));
    read_buffer(lowering, &job->relu_mask, facts->relu_mask);
    read_buffer(lowering, &job->x_at_argmax, facts->x_at_argmax);
    read_argmax(lowering, &job->argmax, facts->argmax, &job->window);
}

static void attach_masked_gradient(Lowering *lowering, BatchNormJob *job, const Node *relu_grad,
                                   Layout layout)
{
    const Node *add = fused_node(lowering, &op_add);
    attach_input(lowering, &job->dy, add ? add : relu_grad, 0, layout);
    if (add)
        attach_input(lowering, &job->addend, add, 1, layout);
    if (!fused_with_writer(lowering->compiler, relu_grad->in.items[1], &op_max_pool2d))
        read_buffer(lowering, &job->relu_mask, lowering->compiler->values[relu_grad->in.items[1]].relu_mask);
}

/* The ReLU's gradient is stored only if others read it, or if it saves reading two terms again. */
static void attach_gradient(Lowering *lowering, BatchNormJob *job, Layout layout)
{
    Compiler *compiler = lowering->compiler;
    ValueId dy = lowering->node->in.items[0];
    if (!fused_node(lowering, &op_relu_grad) && !compiler->values[dy].is_recomputed) {
        attach_input(lowering, &job->dy, lowering->node, 0, layout);
        return;
    }
    const Node *relu_grad = fused_with_writer(compiler, dy, &op_relu_grad),
               *add = fused_node(lowering, &op_add);
    const Node *pool_grad = fused_with_writer(compiler, dy, &op_max_pool2d_grad);
    ValueId source;
    if (pool_grad) {
        source = pool_grad->in.items[0];
        attach_pooled_gradient(lowering, job, pool_grad);
    } else {
        source = add ? add->in.items[0] : relu_grad->in.items[0];
        attach_masked_gradient(lowering, job, relu_grad, layout);
    }
    bool is_stored =
        !compiler->values[dy].is_recomputed && (add || is_needed_elsewhere(compiler, lowering->group, dy));
    if (is_stored) {
        attach_output_reusing(lowering, &job->masked_dy, relu_grad, source, layout);
    } else {
        compiler->values[dy].is_recomputed = true;
        compiler->values[source].is_aliased = true;
    }
}

void lower_batch_norm_grad(Lowering *lowering)
{
    const Node *node = lowering->node, *sums = fused_node(lowering, &op_batch_norm_grad_sums);
    const Node *input = fused_node(lowering, &op_batch_norm_grad_input);
    const Loops *loops = lowering->loops;
    Shape shape = input_shape(lowering, node, 1);
    BatchNormJob *job = new_norm_job(lowering, shape);
    Layout layout = image_layout(lowering, shape);
    BufferId x = attach_input(lowering, &job->x, node, 1, layout);
    attach_input(lowering, &job->sums, node, 2, PLAIN);
    if (input) {
        attach_input(lowering, &job->weight, input, 4, PLAIN);
        attach_output(lowering, &job->dx, input, 0, layout);
        allow_overwrite(lowering, x);
    }
    attach_gradient(lowering, job, layout);
    if (sums) {
        attach_output(lowering, &job->grad_sums, sums, 0, PLAIN);
        attach_output(lowering, &job->dweight, sums, 1, PLAIN);
        attach_output(lowering, &job->dbias, sums, 2, PLAIN);
        add_partial_sums(lowering, job);
        if (input && job->parts == 1) {
            add_loop_over_parts(lowering, job, loops->batch_norm_backward);
            return;
        }
        add_loop_over_parts(lowering, job, loops->batch_norm_grad_sums);
        add_loop_over_blocks(lowering, job, loops->batch_norm_grad_reduce);
    } else {
        attach_input(lowering, &job->grad_sums, node, 3, PLAIN);
    }
    if (input)
        add_loop_over_parts(lowering, job, loops->batch_norm_grad_apply);
}
