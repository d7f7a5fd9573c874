/* Kernels for batch norm and what fusion.c joins to it. All work on blocked images. */
#include "devices/cpu/compiler/compiler.h"

/* A channel's square root and divisions cost as much as moving this many floats. */
enum { CHANNEL_COST = 32 };

static int64_t norm_work(const NormJob *job)
{
    return job->image.channels * (2 * job->image.rows * job->image.positions + CHANNEL_COST);
}

/* A block stays with one thread unless that would leave the team idle for over an eighth of the time. */
static NormJob *new_norm_job(Lowering *lowering, Shape shape)
{
    use_bf16_if(lowering, shape.rank == 4);
    NormJob *job = new_job(lowering, NormJob);
    job->image = image_of(lowering, shape);
    job->eps = node_number(lowering->node, "eps");
    job->momentum = node_number(lowering->node, "momentum");
    int64_t threads = threads_for(lowering, norm_work(job)), blocks = job->image.blocks;
    job->parts = 8 * blocks >= 7 * round_up(blocks, threads) ? 1 : min_i64(threads, job->image.rows);
    return job;
}

static void add_part_stage(Lowering *lowering, const NormJob *job, Loop *loop)
{
    add_loop(lowering, loop, job, job->image.blocks * job->parts, norm_work(job));
}

static void add_block_stage(Lowering *lowering, const NormJob *job, Loop *loop)
{
    add_loop(lowering, loop, job, job->image.blocks, job->image.channels * job->parts);
}

static void add_partial_sums(Lowering *lowering, NormJob *job)
{
    int64_t count = job->image.blocks * job->parts * 2 * lowering->loops->lanes;
    write_new_buffer(lowering, &job->partial_sums, count * (int64_t)sizeof(double));
}

static void take_running_statistics(Lowering *lowering, NormJob *job, const Node *track)
{
    change(lowering, &job->running_mean, track, 1, PLAIN);
    change(lowering, &job->running_var, track, 2, PLAIN);
}

static void lower_track(Lowering *lowering)
{
    NormJob *job = new_norm_job(lowering, SHAPE(1, shape_elements(input_shape(lowering, lowering->node, 1))));
    take(lowering, &job->sums, lowering->node, 0, PLAIN);
    take_running_statistics(lowering, job, lowering->node);
    add_block_stage(lowering, job, lowering->loops->norm_track);
}

/* The leader's inputs after x. Sums that the chain makes itself are not read. */
static void take_coefficients(Lowering *lowering, NormJob *job)
{
    const Node *node = lowering->node;
    if (node->op == &op_batch_norm_apply) {
        if (!member(lowering, &op_batch_norm_sums))
            take(lowering, &job->sums, node, 1, PLAIN);
        take(lowering, &job->weight, node, 2, PLAIN);
        take(lowering, &job->bias, node, 3, PLAIN);
    } else if (node->op == &op_batch_norm) {
        take(lowering, &job->weight, node, 1, PLAIN);
        take(lowering, &job->bias, node, 2, PLAIN);
        take(lowering, &job->running_mean, node, 3, PLAIN);
        take(lowering, &job->running_var, node, 4, PLAIN);
    } else {
        take(lowering, &job->weight, node, 1, PLAIN);
        take(lowering, &job->running_var, node, 2, PLAIN);
    }
}

/* Writes the masks that the backward pass will read in place of the ReLU's result. */
static void keep_masks(Lowering *lowering, NormJob *job, const Node *relu, const Node *pool)
{
    Compiler *compiler = lowering->compiler;
    const Node *relu_grad = find_reader(compiler, relu->out.items[0], &op_relu_grad);
    if (!relu_grad || (!pool && !made_with(compiler, relu_grad->out.items[0], &op_batch_norm_grad_sums)))
        return;
    ValueFacts *facts = &compiler->values[relu->out.items[0]];
    int64_t positions = pool ? job->window.out[0] * job->window.out[1] : job->image.positions;
    int64_t vectors = job->image.rows * job->image.blocks * positions;
    facts->signs = write_new_buffer(lowering, &job->signs, vectors * (int64_t)sizeof(LaneBits));
    if (!pool)
        return;
    facts->pool = pool;
    facts->winners = write_winners(lowering, &job->winners, job->image, &job->window);
    if (made_with(compiler, relu_grad->out.items[0], &op_max_pool2d_grad))
        facts->peaks = write_new_buffer(lowering, &job->peaks,
                                        vectors * lowering->loops->lanes * (int64_t)sizeof(float));
}

static void give_normalised(Lowering *lowering, NormJob *job, BufferId x)
{
    const Node *node = lowering->node, *add = member(lowering, &op_add), *relu = member(lowering, &op_relu);
    const Node *pool = member(lowering, &op_max_pool2d), *last = pool ? pool : relu ? relu : add ? add : node;
    Shape shape = input_shape(lowering, node, 0), result = output_shape(lowering, last, 0);
    take_coefficients(lowering, job);
    if (add)
        take(lowering, &job->addend, add, add->in.items[0] == node->out.items[0],
             image_layout(lowering, shape));
    give(lowering, &job->y, last, 0, image_layout(lowering, result));
    job->rectifies = relu != NULL;
    job->pools = pool != NULL;
    if (pool)
        job->window = window_of(pool, shape, result);
    else
        allow_overwrite(lowering, x);
    if (relu)
        keep_masks(lowering, job, relu, pool);
}

void lower_batch_norm(Lowering *lowering)
{
    const Node *node = lowering->node, *sums = member(lowering, &op_batch_norm_sums);
    const Node *track = member(lowering, &op_batch_norm_track);
    const Loops *loops = lowering->loops;
    if (node == track) {
        lower_track(lowering);
        return;
    }
    Shape shape = input_shape(lowering, node, 0);
    NormJob *job = new_norm_job(lowering, shape);
    BufferId x = take(lowering, &job->x, node, 0, image_layout(lowering, shape));
    bool applies = node != sums;
    if (applies)
        give_normalised(lowering, job, x);
    if (track)
        take_running_statistics(lowering, job, track);
    if (sums) {
        give(lowering, &job->sums, sums, 0, PLAIN);
        add_partial_sums(lowering, job);
        add_loop(lowering, loops->norm_count, job, 1, 0);
        if (applies && job->parts == 1) {
            add_part_stage(lowering, job, loops->norm_forward);
            return;
        }
        add_part_stage(lowering, job, loops->norm_measure);
        add_block_stage(lowering, job, loops->norm_collect);
    }
    if (track)
        add_block_stage(lowering, job, loops->norm_track);
    if (applies)
        add_part_stage(lowering, job, loops->norm_apply);
}

static void take_pooled_gradient(Lowering *lowering, NormJob *job, const Node *pool_grad)
{
    const ValueFacts *facts = &lowering->compiler->values[pool_grad->in.items[1]];
    Shape pooled = input_shape(lowering, pool_grad, 0);
    job->pools = true;
    job->window = window_of(pool_grad, output_shape(lowering, pool_grad, 0), pooled);
    take(lowering, &job->dy, pool_grad, 0, image_layout(lowering, pooled));
    read_buffer(lowering, &job->signs, facts->signs);
    read_buffer(lowering, &job->peaks, facts->peaks);
    read_winners(lowering, &job->winners, facts->winners, &job->window);
}

static void take_gated_gradient(Lowering *lowering, NormJob *job, const Node *relu_grad, Layout layout)
{
    const Node *add = member(lowering, &op_add);
    take(lowering, &job->dy, add ? add : relu_grad, 0, layout);
    if (add)
        take(lowering, &job->addend, add, 1, layout);
    if (!made_with(lowering->compiler, relu_grad->in.items[1], &op_max_pool2d))
        read_buffer(lowering, &job->signs, lowering->compiler->values[relu_grad->in.items[1]].signs);
}

/* The ReLU's gradient is stored only if others read it, or if it saves reading two terms again. */
static void take_gradient(Lowering *lowering, NormJob *job, Layout layout)
{
    Compiler *compiler = lowering->compiler;
    ValueId dy = lowering->node->in.items[0];
    if (!member(lowering, &op_relu_grad) && !compiler->values[dy].is_implied) {
        take(lowering, &job->dy, lowering->node, 0, layout);
        return;
    }
    const Node *relu_grad = made_with(compiler, dy, &op_relu_grad), *add = member(lowering, &op_add);
    const Node *pool_grad = made_with(compiler, dy, &op_max_pool2d_grad);
    ValueId source = (pool_grad ? pool_grad : add ? add : relu_grad)->in.items[0];
    if (pool_grad)
        take_pooled_gradient(lowering, job, pool_grad);
    else
        take_gated_gradient(lowering, job, relu_grad, layout);
    if (!compiler->values[dy].is_implied && (add || is_needed_elsewhere(compiler, lowering->chain, dy)))
        give_over(lowering, &job->gated, relu_grad, source, layout);
    else
        compiler->values[dy].is_implied = compiler->values[source].is_aliased = true;
}

void lower_batch_norm_grad(Lowering *lowering)
{
    const Node *node = lowering->node, *sums = member(lowering, &op_batch_norm_grad_sums);
    const Node *input = member(lowering, &op_batch_norm_grad_input);
    const Loops *loops = lowering->loops;
    Shape shape = input_shape(lowering, node, 1);
    NormJob *job = new_norm_job(lowering, shape);
    Layout layout = image_layout(lowering, shape);
    BufferId x = take(lowering, &job->x, node, 1, layout);
    take(lowering, &job->sums, node, 2, PLAIN);
    if (input) {
        take(lowering, &job->weight, input, 4, PLAIN);
        give(lowering, &job->dx, input, 0, layout);
        allow_overwrite(lowering, x);
    }
    take_gradient(lowering, job, layout);
    if (sums) {
        give(lowering, &job->grad_sums, sums, 0, PLAIN);
        give(lowering, &job->dweight, sums, 1, PLAIN);
        give(lowering, &job->dbias, sums, 2, PLAIN);
        add_partial_sums(lowering, job);
        if (input && job->parts == 1) {
            add_part_stage(lowering, job, loops->norm_backward);
            return;
        }
        add_part_stage(lowering, job, loops->norm_grad_measure);
        add_block_stage(lowering, job, loops->norm_grad_collect);
    } else {
        take(lowering, &job->grad_sums, node, 3, PLAIN);
    }
    if (input)
        add_part_stage(lowering, job, loops->norm_grad_apply);
}
