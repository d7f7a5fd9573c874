/* Kernels for batch norm and what fusion.c joins to it. All work on blocked images. */
#include "devices/cpu/compiler/compiler.h"

/* A channel's square root and divisions cost as much as moving this many floats. */
enum { CHANNEL_COST = 32 };

static int64_t norm_work(const NormJob *job)
{
    return job->image.channels * (2 * job->image.rows * job->image.positions + CHANNEL_COST);
}

/* A block stays with one thread unless that would leave the team idle for over an eighth of the time. */
static NormJob *new_norm_job(Draft *draft, Shape shape)
{
    narrow_if(draft, shape.rank == 4);
    NormJob *job = new_job(draft, NormJob);
    job->image = image_of(draft, shape);
    job->eps = node_number(draft->node, "eps");
    job->momentum = node_number(draft->node, "momentum");
    int64_t threads = threads_for(draft, norm_work(job)), blocks = job->image.blocks;
    job->parts = 8 * blocks >= 7 * round_up(blocks, threads) ? 1 : min_i64(threads, job->image.rows);
    return job;
}

static void add_part_stage(Draft *draft, const NormJob *job, Loop *loop)
{
    add_stage(draft, loop, job, job->image.blocks * job->parts, norm_work(job));
}

static void add_block_stage(Draft *draft, const NormJob *job, Loop *loop)
{
    add_stage(draft, loop, job, job->image.blocks, job->image.channels * job->parts);
}

static void add_partial_sums(Draft *draft, NormJob *job)
{
    int64_t count = job->image.blocks * job->parts * 2 * draft->loops->lanes;
    write_new_buffer(draft, &job->partial_sums, count * (int64_t)sizeof(double));
}

static void take_running_statistics(Draft *draft, NormJob *job, const Node *track)
{
    change(draft, &job->running_mean, track, 1, PLAIN);
    change(draft, &job->running_var, track, 2, PLAIN);
}

static void draft_track(Draft *draft)
{
    NormJob *job = new_norm_job(draft, SHAPE(1, shape_elements(input_shape(draft, draft->node, 1))));
    take(draft, &job->sums, draft->node, 0, PLAIN);
    take_running_statistics(draft, job, draft->node);
    add_block_stage(draft, job, draft->loops->norm_track);
}

/* The leader's inputs after x. Sums that the chain makes itself are not read. */
static void take_coefficients(Draft *draft, NormJob *job)
{
    const Node *node = draft->node;
    if (node->op == &op_batch_norm_apply) {
        if (!member(draft, &op_batch_norm_sums))
            take(draft, &job->sums, node, 1, PLAIN);
        take(draft, &job->weight, node, 2, PLAIN);
        take(draft, &job->bias, node, 3, PLAIN);
    } else if (node->op == &op_batch_norm) {
        take(draft, &job->weight, node, 1, PLAIN);
        take(draft, &job->bias, node, 2, PLAIN);
        take(draft, &job->running_mean, node, 3, PLAIN);
        take(draft, &job->running_var, node, 4, PLAIN);
    } else {
        take(draft, &job->weight, node, 1, PLAIN);
        take(draft, &job->running_var, node, 2, PLAIN);
    }
}

/* Writes the masks that the backward pass will read in place of the ReLU's result. */
static void keep_masks(Draft *draft, NormJob *job, const Node *relu, const Node *pool)
{
    Compiler *compiler = draft->compiler;
    const Node *relu_grad = find_reader(compiler, relu->out.items[0], &op_relu_grad);
    if (!relu_grad || (!pool && !made_with(compiler, relu_grad->out.items[0], &op_batch_norm_grad_sums)))
        return;
    ValueFacts *facts = &compiler->values[relu->out.items[0]];
    int64_t positions = pool ? job->window.out[0] * job->window.out[1] : job->image.positions;
    int64_t vectors = job->image.rows * job->image.blocks * positions;
    facts->signs = write_new_buffer(draft, &job->signs, vectors * (int64_t)sizeof(LaneBits));
    if (!pool)
        return;
    facts->pool = pool;
    facts->winners = write_winners(draft, &job->winners, job->image, &job->window);
    if (made_with(compiler, relu_grad->out.items[0], &op_max_pool2d_grad))
        facts->peaks =
            write_new_buffer(draft, &job->peaks, vectors * draft->loops->lanes * (int64_t)sizeof(float));
}

static void give_normalised(Draft *draft, NormJob *job, BufferId x)
{
    const Node *node = draft->node, *add = member(draft, &op_add), *relu = member(draft, &op_relu);
    const Node *pool = member(draft, &op_max_pool2d), *last = pool ? pool : relu ? relu : add ? add : node;
    Shape shape = input_shape(draft, node, 0), result = output_shape(draft, last, 0);
    take_coefficients(draft, job);
    if (add)
        take(draft, &job->addend, add, add->in.items[0] == node->out.items[0], image_layout(draft, shape));
    give(draft, &job->y, last, 0, image_layout(draft, result));
    job->rectifies = relu != NULL;
    job->pools = pool != NULL;
    if (pool)
        job->window = window_of(pool, shape, result);
    else
        allow_overwrite(draft, x);
    if (relu)
        keep_masks(draft, job, relu, pool);
}

void draft_batch_norm(Draft *draft)
{
    const Node *node = draft->node, *sums = member(draft, &op_batch_norm_sums);
    const Node *track = member(draft, &op_batch_norm_track);
    const Loops *loops = draft->loops;
    if (node == track) {
        draft_track(draft);
        return;
    }
    Shape shape = input_shape(draft, node, 0);
    NormJob *job = new_norm_job(draft, shape);
    BufferId x = take(draft, &job->x, node, 0, image_layout(draft, shape));
    bool applies = node != sums;
    if (applies)
        give_normalised(draft, job, x);
    if (track)
        take_running_statistics(draft, job, track);
    if (sums) {
        give(draft, &job->sums, sums, 0, PLAIN);
        add_partial_sums(draft, job);
        add_stage(draft, loops->norm_count, job, 1, 0);
        if (applies && job->parts == 1) {
            add_part_stage(draft, job, loops->norm_forward);
            return;
        }
        add_part_stage(draft, job, loops->norm_measure);
        add_block_stage(draft, job, loops->norm_collect);
    }
    if (track)
        add_block_stage(draft, job, loops->norm_track);
    if (applies)
        add_part_stage(draft, job, loops->norm_apply);
}

static void take_pooled_gradient(Draft *draft, NormJob *job, const Node *pool_grad)
{
    const ValueFacts *facts = &draft->compiler->values[pool_grad->in.items[1]];
    Shape pooled = input_shape(draft, pool_grad, 0);
    job->pools = true;
    job->window = window_of(pool_grad, output_shape(draft, pool_grad, 0), pooled);
    take(draft, &job->dy, pool_grad, 0, image_layout(draft, pooled));
    read_buffer(draft, &job->signs, facts->signs);
    read_buffer(draft, &job->peaks, facts->peaks);
    read_winners(draft, &job->winners, facts->winners, &job->window);
}

static void take_gated_gradient(Draft *draft, NormJob *job, const Node *relu_grad, Layout layout)
{
    const Node *add = member(draft, &op_add);
    take(draft, &job->dy, add ? add : relu_grad, 0, layout);
    if (add)
        take(draft, &job->addend, add, 1, layout);
    if (!made_with(draft->compiler, relu_grad->in.items[1], &op_max_pool2d))
        read_buffer(draft, &job->signs, draft->compiler->values[relu_grad->in.items[1]].signs);
}

/* The ReLU's gradient is stored only if others read it, or if it saves reading two terms again. */
static void take_gradient(Draft *draft, NormJob *job, Layout layout)
{
    Compiler *compiler = draft->compiler;
    ValueId dy = draft->node->in.items[0];
    if (!member(draft, &op_relu_grad) && !compiler->values[dy].is_implied) {
        take(draft, &job->dy, draft->node, 0, layout);
        return;
    }
    const Node *relu_grad = made_with(compiler, dy, &op_relu_grad), *add = member(draft, &op_add);
    const Node *pool_grad = made_with(compiler, dy, &op_max_pool2d_grad);
    ValueId source = (pool_grad ? pool_grad : add ? add : relu_grad)->in.items[0];
    if (pool_grad)
        take_pooled_gradient(draft, job, pool_grad);
    else
        take_gated_gradient(draft, job, relu_grad, layout);
    if (!compiler->values[dy].is_implied && (add || is_needed_elsewhere(compiler, draft->chain, dy)))
        give_over(draft, &job->gated, relu_grad, source, layout);
    else
        compiler->values[dy].is_implied = compiler->values[source].is_aliased = true;
}

void draft_batch_norm_grad(Draft *draft)
{
    const Node *node = draft->node, *sums = member(draft, &op_batch_norm_grad_sums);
    const Node *input = member(draft, &op_batch_norm_grad_input);
    const Loops *loops = draft->loops;
    Shape shape = input_shape(draft, node, 1);
    NormJob *job = new_norm_job(draft, shape);
    Layout layout = image_layout(draft, shape);
    BufferId x = take(draft, &job->x, node, 1, layout);
    take(draft, &job->sums, node, 2, PLAIN);
    if (input) {
        take(draft, &job->weight, input, 4, PLAIN);
        give(draft, &job->dx, input, 0, layout);
        allow_overwrite(draft, x);
    }
    take_gradient(draft, job, layout);
    if (sums) {
        give(draft, &job->grad_sums, sums, 0, PLAIN);
        give(draft, &job->dweight, sums, 1, PLAIN);
        give(draft, &job->dbias, sums, 2, PLAIN);
        add_partial_sums(draft, job);
        if (input && job->parts == 1) {
            add_part_stage(draft, job, loops->norm_backward);
            return;
        }
        add_part_stage(draft, job, loops->norm_grad_measure);
        add_block_stage(draft, job, loops->norm_grad_collect);
    } else {
        take(draft, &job->grad_sums, node, 3, PLAIN);
    }
    if (input)
        add_part_stage(draft, job, loops->norm_grad_apply);
}
