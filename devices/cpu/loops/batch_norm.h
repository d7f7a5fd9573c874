/* Batch norm on blocked images, with the add, ReLU and max pooling fused to it. Each direction has three
 * steps: partial sums over a block of channels, their reduction, and an element-wise pass that applies them.
 * Where one thread does all three, the last finds the block in cache. */
#pragma once

#include "devices/cpu/loops/pooling.h"

/* Floats take this many terms before their sum moves to doubles. */
enum { NORM_RUN = 128 };

/* One task: some rows of one block of channels. */
typedef struct {
    int64_t block, first_row, end_row;
    int64_t channel, lanes; /* the first channel, and how many there are */
} BlockPart;

INLINE BlockPart block_part(const BatchNormJob *job, int64_t task)
{
    int64_t block = task / job->parts, part = task % job->parts, rows = job->image.rows;
    return (BlockPart){block, rows * part / job->parts, rows * (part + 1) / job->parts, block * LANES,
                       min_i64(job->image.channels - block * LANES, LANES)};
}

INLINE int64_t plane_of(const BatchNormJob *job, BlockPart part, int64_t row)
{
    return row * job->image.blocks + part.block;
}

/* In floats. The hardware prefetcher cannot foresee the jump to the next row's plane, so with short planes
 * that is the target. */
INLINE int64_t prefetch_distance(const BatchNormJob *job, int64_t positions)
{
    return (positions <= 256 ? job->image.blocks * positions : 64) * LANES;
}

INLINE Doubles *partial_sums_of(const BatchNormJob *job, int64_t task)
{
    return (Doubles *)job->partial_sums + 2 * task;
}

/* Zero in the lanes that hold no channel. */
typedef struct {
    Doubles mean, inverse_std;
} Statistics;

INLINE double batch_variance(const BatchNormJob *job, int64_t channel, double mean)
{
    int64_t channels = job->image.channels;
    double variance = job->sums[channels + channel] / job->sums[2 * channels] - mean * mean;
    return variance < 0 ? 0 : variance;
}

/* The batch's if the job has sums, else the running ones. */
static void get_statistics(const BatchNormJob *job, BlockPart part, Statistics *statistics)
{
    double *restrict means = (double *)&statistics->mean;
    double *restrict inverses = (double *)&statistics->inverse_std;
    *statistics = (Statistics){0};
    if (job->sums) {
        for (int64_t lane = 0; lane < part.lanes; lane++) {
            means[lane] = job->sums[part.channel + lane] / job->sums[2 * job->image.channels];
            inverses[lane] = 1 / sqrt(batch_variance(job, part.channel + lane, means[lane]) + job->eps);
        }
        return;
    }
    for (int64_t lane = 0; lane < part.lanes; lane++) {
        means[lane] = job->running_mean ? job->running_mean[part.channel + lane] : 0;
        inverses[lane] = 1 / sqrt(job->running_var[part.channel + lane] + job->eps);
    }
}

/* (x - mean) · scale + shift. What the mean loses as a float goes into the shift. */
INLINE Affine affine_around(const Doubles *mean, const Doubles *scale, const Doubles *shift)
{
    Floats centre = TO_FLOATS(*mean);
    return (Affine){centre, TO_FLOATS(*scale), TO_FLOATS(*shift - (*mean - TO_DOUBLES(centre)) * *scale)};
}

/* Adds Σx and Σx² of `count` vectors to sums[0] and sums[1], by the shifted-data algorithm: each run is
 * summed relative to its first vector, so floats keep the variance's digits however large the mean is. */
INLINE void add_moments(Doubles sums[2], const Pixel *x, int64_t count, int64_t ahead)
{
    for (int64_t start = 0; start < count; start += NORM_RUN) {
        int64_t end = min_i64(start + NORM_RUN, count);
        /* The loop takes two at a time. An odd run skips its first vector, whose delta is 0. */
        int64_t at = start + (end - start) % 2;
        Floats origin = load(x + start * LANES), linear[2] = {0}, square[2] = {0};
        for (; at < end; at += 2) {
            for (int k = 0; k < 2; k++) {
                prefetch(x + (at + k) * LANES + ahead);
                Floats delta = load(x + (at + k) * LANES) - origin;
                linear[k] += delta;
                square[k] += delta * delta;
            }
        }
        Doubles origin_double = TO_DOUBLES(origin), deltas = TO_DOUBLES(linear[0] + linear[1]);
        Doubles sum = deltas + origin_double * (double)(end - start);
        sums[0] += sum;
        sums[1] += TO_DOUBLES(square[0] + square[1]) + origin_double * (sum + deltas);
    }
}

static void loop_batch_norm_sums(const void *data, Tasks tasks)
{
    const BatchNormJob *job = data;
    int64_t positions = job->image.positions;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        BlockPart part = block_part(job, task);
        Doubles sums[2] = {0};
        for (int64_t row = part.first_row; row < part.end_row; row++)
            add_moments(sums, job->x + plane_of(job, part, row) * positions * LANES, positions,
                        prefetch_distance(job, positions));
        memcpy(partial_sums_of(job, task), sums, sizeof sums);
    }
}

/* Adds up the parts of a block, into the two halves of `out`. */
INLINE void reduce_block(const BatchNormJob *job, BlockPart part, double *out)
{
    for (int half = 0; half < 2; half++) {
        Doubles sum = {0};
        for (int64_t k = 0; k < job->parts; k++)
            sum += partial_sums_of(job, part.block * job->parts + k)[half];
        memcpy(out + half * job->image.channels + part.channel, &sum, (size_t)part.lanes * sizeof(double));
    }
}

/* The sums end in a count, which loop_batch_norm_count writes, as every block needs it. */
static void loop_batch_norm_reduce(const void *data, Tasks tasks)
{
    const BatchNormJob *job = data;
    for (int64_t block = tasks.begin; block < tasks.end; block++)
        reduce_block(job, block_part(job, block * job->parts), job->sums);
}

static void loop_batch_norm_count(const void *data, Tasks tasks)
{
    const BatchNormJob *job = data;
    (void)tasks;
    job->sums[2 * job->image.channels] = (double)(job->image.rows * job->image.positions);
}

/* Updates the running statistics, with Bessel's correction of the variance. */
static void loop_batch_norm_track(const void *data, Tasks tasks)
{
    const BatchNormJob job = *(const BatchNormJob *)data;
    double count = job.sums[2 * job.image.channels], unbias = count > 1 ? count / (count - 1) : 1;
    for (int64_t at = tasks.begin * LANES; at < min_i64(tasks.end * LANES, job.image.channels); at++) {
        double mean = job.sums[at] / count, variance = batch_variance(&job, at, mean) * unbias;
        job.running_mean[at] = (float)(job.running_mean[at] * (1 - job.momentum) + mean * job.momentum);
        job.running_var[at] = (float)(job.running_var[at] * (1 - job.momentum) + variance * job.momentum);
    }
}

INLINE void apply_plane(const BatchNormJob *job, int64_t plane, const Affine *affine)
{
    int64_t ahead = prefetch_distance(job, job->image.positions);
    for (int64_t at = plane * job->image.positions, end = at + job->image.positions; at < end; at++) {
        Floats y = affine_at(affine, load_ahead(job->x + at * LANES, ahead));
        prefetch(job->y + at * LANES + ahead);
        if (job->addend)
            y += load_ahead(job->addend + at * LANES, ahead);
        if (job->relu_mask)
            job->relu_mask[at] = relu_mask_of(y);
        store(job->y + at * LANES, job->fuses_relu ? relu(y) : y);
    }
}

/* ReLU is monotonic, so it can come after the maximum. */
INLINE void apply_and_pool_plane(const BatchNormJob *job, int64_t plane, const Affine *affine, bool is_2x2)
{
    const Window *window = &job->window;
    const Pixel *x = job->x + plane * job->image.positions * LANES;
    int64_t at = plane * pooled_positions(window), ahead = prefetch_distance(job, job->image.positions);
    int64_t pooled_ahead = prefetch_distance(job, pooled_positions(window));
    for (int64_t row = 0; row < window->out[0]; row++) {
        WindowSpan down = window_span(window, 0, row);
        for (int64_t column = 0; column < window->out[1]; column++, at++) {
            Maximum best = is_2x2 ? maximum_2x2(x + 2 * (row * window->in[1] + column) * LANES, window->in[1],
                                                affine, ahead)
                                  : window_maximum(window, x, down, window_span(window, 1, column), affine);
            prefetch(job->y + at * LANES + pooled_ahead);
            store(job->y + at * LANES, relu(best.y));
            if (job->relu_mask) {
                job->relu_mask[at] = relu_mask_of(best.y);
                store_argmax(job->argmax, at, best.index);
            }
            if (job->x_at_argmax) {
                prefetch(job->x_at_argmax + at * LANES + pooled_ahead);
                store(job->x_at_argmax + at * LANES, best.x);
            }
        }
    }
}

static void loop_batch_norm_apply(const void *data, Tasks tasks)
{
    const BatchNormJob job = *(const BatchNormJob *)data;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        BlockPart part = block_part(&job, task);
        Statistics statistics;
        get_statistics(data, part, &statistics);
        Doubles scale = TO_DOUBLES(load_some(job.weight + part.channel, part.lanes)) * statistics.inverse_std;
        Doubles shift = TO_DOUBLES(job.bias ? load_some(job.bias + part.channel, part.lanes) : splat(0));
        Affine affine = affine_around(&statistics.mean, &scale, &shift);
        for (int64_t row = part.first_row; row < part.end_row; row++) {
            if (job.fuses_pool && is_2x2_stride_2(&job.window))
                apply_and_pool_plane(&job, plane_of(&job, part, row), &affine, true);
            else if (job.fuses_pool)
                apply_and_pool_plane(&job, plane_of(&job, part, row), &affine, false);
            else
                apply_plane(&job, plane_of(&job, part, row), &affine);
        }
    }
}

static void loop_batch_norm_forward(const void *data, Tasks tasks)
{
    const BatchNormJob *job = data;
    for (int64_t block = tasks.begin; block < tasks.end; block++) {
        Tasks one = {block, block + 1, tasks.thread};
        loop_batch_norm_sums(job, one);
        loop_batch_norm_reduce(job, one);
        if (job->running_mean)
            loop_batch_norm_track(job, one);
        loop_batch_norm_apply(job, one);
    }
}

INLINE Floats masked_gradient(const BatchNormJob *job, int64_t at, int64_t ahead)
{
    Floats dy = load_ahead(job->dy + at * LANES, ahead);
    if (job->addend)
        dy += load_ahead(job->addend + at * LANES, ahead);
    return job->relu_mask ? keep_lanes(job->relu_mask[at], dy) : dy;
}

/* Adds Σdy and Σdy·(x - centre) of vectors start … end-1 to sums[0] and sums[1]. */
INLINE void add_gradient_sums(const BatchNormJob *job, Doubles sums[2], const Pixel *x, Floats centre,
                              int64_t start, int64_t end, int64_t ahead)
{
    Floats dy_sum = {0}, product_sum = {0};
    for (int64_t at = start; at < end; at++) {
        Floats dy = masked_gradient(job, at, ahead);
        dy_sum += dy;
        product_sum += dy * (load_ahead(x + at * LANES, ahead) - centre);
        if (job->masked_dy)
            store(job->masked_dy + at * LANES, dy);
    }
    sums[0] += TO_DOUBLES(dy_sum);
    sums[1] += TO_DOUBLES(product_sum);
}

/* Behind pooling only the maxima have a gradient, so the sums need only x_at_argmax. */
static void loop_batch_norm_grad_sums(const void *data, Tasks tasks)
{
    const BatchNormJob job = *(const BatchNormJob *)data;
    const Pixel *x = job.fuses_pool ? job.x_at_argmax : job.x;
    int64_t positions = job.fuses_pool ? pooled_positions(&job.window) : job.image.positions;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        BlockPart part = block_part(&job, task);
        Statistics statistics;
        get_statistics(data, part, &statistics);
        Floats centre = TO_FLOATS(statistics.mean);
        Doubles sums[2] = {0};
        for (int64_t row = part.first_row; row < part.end_row; row++) {
            int64_t start = plane_of(&job, part, row) * positions, end = start + positions;
            for (; start < end; start += NORM_RUN)
                add_gradient_sums(&job, sums, x, centre, start, min_i64(start + NORM_RUN, end),
                                  prefetch_distance(&job, positions));
        }
        sums[1] = (sums[1] - sums[0] * (statistics.mean - TO_DOUBLES(centre))) * statistics.inverse_std;
        memcpy(partial_sums_of(&job, task), sums, sizeof sums);
    }
}

static void loop_batch_norm_grad_reduce(const void *data, Tasks tasks)
{
    const BatchNormJob *job = data;
    for (int64_t block = tasks.begin; block < tasks.end; block++) {
        BlockPart part = block_part(job, block * job->parts);
        reduce_block(job, part, job->grad_sums);
        for (int64_t at = part.channel; at < part.channel + part.lanes; at++) {
            job->dbias[at] = (float)job->grad_sums[at];
            job->dweight[at] = (float)job->grad_sums[job->image.channels + at];
        }
    }
}

/* Each position is in just one window, so one pass does. */
INLINE void apply_2x2_gradient_plane(const BatchNormJob *job, int64_t plane, Floats scale,
                                     const Affine *through_statistics)
{
    const Window *window = &job->window;
    int64_t at = plane * pooled_positions(window), ahead = prefetch_distance(job, job->image.positions);
    int64_t pooled_ahead = prefetch_distance(job, pooled_positions(window));
    for (int64_t row = 0; row < window->out[0]; row++) {
        for (int64_t column = 0; column < window->out[1]; column++, at++) {
            Floats dy = masked_gradient(job, at, pooled_ahead) * scale;
            Ints argmax = load_argmax(job->argmax, at);
            int64_t corner = plane * job->image.positions + 2 * (row * window->in[1] + column);
            UNROLLED
            for (int index = 0; index < 4; index++) {
                int64_t offset = (corner + index / 2 * window->in[1] + index % 2) * LANES;
                Floats shared = affine_at(through_statistics, load_ahead(job->x + offset, ahead));
                store(job->dx + offset, shared + keep(argmax == index, dy));
            }
        }
    }
}

/* dx = dy · scale + through_statistics(x). */
INLINE void apply_gradient_plane(const BatchNormJob *job, int64_t plane, Floats scale,
                                 const Affine *through_statistics)
{
    int64_t start = plane * job->image.positions, end = start + job->image.positions;
    int64_t ahead = prefetch_distance(job, job->image.positions);
    if (job->fuses_pool && is_2x2_stride_2(&job->window)) {
        apply_2x2_gradient_plane(job, plane, scale, through_statistics);
        return;
    }
    if (job->fuses_pool) {
        for (int64_t at = start; at < end; at++)
            store(job->dx + at * LANES,
                  affine_at(through_statistics, load_ahead(job->x + at * LANES, ahead)));
        PoolJob pool = {job->dy, job->dx, job->image, job->window, job->argmax, job->relu_mask};
        unpool_plane(&pool, plane, scale);
        return;
    }
    for (int64_t at = start; at < end; at++) {
        Floats dy =
            job->masked_dy ? load_ahead(job->masked_dy + at * LANES, ahead) : masked_gradient(job, at, ahead);
        store(job->dx + at * LANES,
              dy * scale + affine_at(through_statistics, load_ahead(job->x + at * LANES, ahead)));
    }
}

static void loop_batch_norm_grad_apply(const void *data, Tasks tasks)
{
    const BatchNormJob job = *(const BatchNormJob *)data;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        BlockPart part = block_part(&job, task);
        Statistics statistics;
        get_statistics(data, part, &statistics);
        Doubles shift = {0}, slope = {0};
        memcpy(&shift, job.grad_sums + part.channel, (size_t)part.lanes * sizeof(double));
        memcpy(&slope, job.grad_sums + job.image.channels + part.channel,
               (size_t)part.lanes * sizeof(double));
        Doubles scale = TO_DOUBLES(load_some(job.weight + part.channel, part.lanes)) * statistics.inverse_std;
        Doubles factor = scale * (-1 / job.sums[2 * job.image.channels]);
        shift *= factor;
        slope *= factor * statistics.inverse_std;
        Affine through_statistics = affine_around(&statistics.mean, &slope, &shift);
        for (int64_t row = part.first_row; row < part.end_row; row++)
            apply_gradient_plane(&job, plane_of(&job, part, row), TO_FLOATS(scale), &through_statistics);
    }
}

static void loop_batch_norm_backward(const void *job, Tasks tasks)
{
    for (int64_t block = tasks.begin; block < tasks.end; block++) {
        Tasks one = {block, block + 1, tasks.thread};
        loop_batch_norm_grad_sums(job, one);
        loop_batch_norm_grad_reduce(job, one);
        loop_batch_norm_grad_apply(job, one);
    }
}
