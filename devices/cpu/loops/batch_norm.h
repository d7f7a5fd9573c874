/* Batch norm on blocked images, with the add, ReLU and max pooling around it. Each direction measures a
 * block of channels, collects the sums and applies them; done in one go, it finds the block in cache. */
#pragma once

#include "devices/cpu/loops/pooling.h"

/* Floats take this many terms before their sum moves to doubles. */
enum { NORM_RUN = 128 };

/* One task: some rows of one block of channels. */
typedef struct {
    int64_t block, first_row, end_row;
    int64_t channel, lanes; /* the first channel, and how many there are */
} NormPart;

INLINE NormPart norm_part(const NormJob *job, int64_t task)
{
    int64_t block = task / job->parts, part = task % job->parts, rows = job->image.rows;
    return (NormPart){block, rows * part / job->parts, rows * (part + 1) / job->parts, block * LANES,
                      min_i64(job->image.channels - block * LANES, LANES)};
}

INLINE int64_t plane_of(const NormJob *job, NormPart part, int64_t row)
{
    return row * job->image.blocks + part.block;
}

/* How many floats ahead of its reading a loop fetches. The processor cannot foresee the jump to the next
 * row's plane, so with short planes that is the target. */
INLINE int64_t lead_of(const NormJob *job, int64_t positions)
{
    return (positions <= 256 ? job->image.blocks * positions : 64) * LANES;
}

INLINE Doubles *partial_sums_of(const NormJob *job, int64_t task)
{
    return (Doubles *)job->partial_sums + 2 * task;
}

/* Zero in the lanes that hold no channel. */
typedef struct {
    Doubles mean, inverse_deviation;
} Statistics;

INLINE double batch_variance(const NormJob *job, int64_t channel, double mean)
{
    int64_t channels = job->image.channels;
    double variance = job->sums[channels + channel] / job->sums[2 * channels] - mean * mean;
    return variance < 0 ? 0 : variance;
}

/* The batch's if the job has sums, else the running ones. */
static void get_statistics(const NormJob *job, NormPart part, Statistics *statistics)
{
    double *restrict means = (double *)&statistics->mean;
    double *restrict inverses = (double *)&statistics->inverse_deviation;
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
    Floats centre = BF16(*mean);
    return (Affine){centre, BF16(*scale), BF16(*shift - (*mean - WIDEN(centre)) * *scale)};
}

/* Adds Σx and Σx² of `count` vectors to sums[0] and sums[1]. Each run is summed as its distance from its
 * first vector, so floats keep the variance's digits however large the mean is. */
INLINE void measure_vectors(Doubles sums[2], const Pixel *x, int64_t count, int64_t lead)
{
    for (int64_t start = 0; start < count; start += NORM_RUN) {
        int64_t end = min_i64(start + NORM_RUN, count), at = start + (end - start) % 2;
        Floats origin = load(x + start * LANES), linear[2] = {0}, square[2] = {0};
        for (; at < end; at += 2) {
            for (int k = 0; k < 2; k++) {
                fetch(x + (at + k) * LANES + lead);
                Floats distance = load(x + (at + k) * LANES) - origin;
                linear[k] += distance;
                square[k] += distance * distance;
            }
        }
        Doubles wide_origin = WIDEN(origin), distances = WIDEN(linear[0] + linear[1]);
        Doubles sum = distances + wide_origin * (double)(end - start);
        sums[0] += sum;
        sums[1] += WIDEN(square[0] + square[1]) + wide_origin * (sum + distances);
    }
}

static void loop_norm_measure(const void *data, Tasks tasks)
{
    const NormJob *job = data;
    int64_t positions = job->image.positions;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        NormPart part = norm_part(job, task);
        Doubles sums[2] = {0};
        for (int64_t row = part.first_row; row < part.end_row; row++)
            measure_vectors(sums, job->x + plane_of(job, part, row) * positions * LANES, positions,
                            lead_of(job, positions));
        memcpy(partial_sums_of(job, task), sums, sizeof sums);
    }
}

/* Adds up the parts of a block, into the two halves of `out`. */
INLINE void collect_block(const NormJob *job, NormPart part, double *out)
{
    for (int half = 0; half < 2; half++) {
        Doubles sum = {0};
        for (int64_t k = 0; k < job->parts; k++)
            sum += partial_sums_of(job, part.block * job->parts + k)[half];
        memcpy(out + half * job->image.channels + part.channel, &sum, (size_t)part.lanes * sizeof(double));
    }
}

/* The count that ends the sums is the business of loop_norm_count, as every block needs it. */
static void loop_norm_collect(const void *data, Tasks tasks)
{
    const NormJob *job = data;
    for (int64_t block = tasks.begin; block < tasks.end; block++)
        collect_block(job, norm_part(job, block * job->parts), job->sums);
}

static void loop_norm_count(const void *data, Tasks tasks)
{
    const NormJob *job = data;
    (void)tasks;
    job->sums[2 * job->image.channels] = (double)(job->image.rows * job->image.positions);
}

static void loop_norm_track(const void *data, Tasks tasks)
{
    const NormJob job = *(const NormJob *)data;
    double count = job.sums[2 * job.image.channels], unbias = count > 1 ? count / (count - 1) : 1;
    for (int64_t at = tasks.begin * LANES; at < min_i64(tasks.end * LANES, job.image.channels); at++) {
        double mean = job.sums[at] / count, variance = batch_variance(&job, at, mean) * unbias;
        job.running_mean[at] = (float)(job.running_mean[at] * (1 - job.momentum) + mean * job.momentum);
        job.running_var[at] = (float)(job.running_var[at] * (1 - job.momentum) + variance * job.momentum);
    }
}

INLINE void apply_plane(const NormJob *job, int64_t plane, const Affine *affine)
{
    int64_t lead = lead_of(job, job->image.positions);
    for (int64_t at = plane * job->image.positions, end = at + job->image.positions; at < end; at++) {
        Floats y = affine_at(affine, load_ahead(job->x + at * LANES, lead));
        fetch(job->y + at * LANES + lead);
        if (job->addend)
            y += load_ahead(job->addend + at * LANES, lead);
        if (job->signs)
            job->signs[at] = signs_of(y);
        store(job->y + at * LANES, job->rectifies ? rectify(y) : y);
    }
}

/* ReLU keeps the order of what it leaves above 0, so it can come after the maximum. */
INLINE void apply_and_pool_plane(const NormJob *job, int64_t plane, const Affine *affine, bool halves)
{
    const Window *window = &job->window;
    const Pixel *x = job->x + plane * job->image.positions * LANES;
    int64_t at = plane * pooled_positions(window), lead = lead_of(job, job->image.positions);
    int64_t pooled_lead = lead_of(job, pooled_positions(window));
    for (int64_t row = 0; row < window->out[0]; row++) {
        Reach down = reach_of(window, 0, row);
        for (int64_t column = 0; column < window->out[1]; column++, at++) {
            Maximum best = halves ? quad_maximum(x + 2 * (row * window->in[1] + column) * LANES,
                                                 window->in[1], affine, lead)
                                  : window_maximum(window, x, down, reach_of(window, 1, column), affine);
            fetch(job->y + at * LANES + pooled_lead);
            store(job->y + at * LANES, rectify(best.y));
            if (job->signs) {
                job->signs[at] = signs_of(best.y);
                store_winners(job->winners, at, best.place);
            }
            if (job->peaks) {
                fetch(job->peaks + at * LANES + pooled_lead);
                store(job->peaks + at * LANES, best.x);
            }
        }
    }
}

static void loop_norm_apply(const void *data, Tasks tasks)
{
    const NormJob job = *(const NormJob *)data;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        NormPart part = norm_part(&job, task);
        Statistics statistics;
        get_statistics(data, part, &statistics);
        Doubles scale =
            WIDEN(load_some(job.weight + part.channel, part.lanes)) * statistics.inverse_deviation;
        Doubles shift = WIDEN(job.bias ? load_some(job.bias + part.channel, part.lanes) : splat(0));
        Affine affine = affine_around(&statistics.mean, &scale, &shift);
        for (int64_t row = part.first_row; row < part.end_row; row++) {
            if (job.pools && is_halving(&job.window))
                apply_and_pool_plane(&job, plane_of(&job, part, row), &affine, true);
            else if (job.pools)
                apply_and_pool_plane(&job, plane_of(&job, part, row), &affine, false);
            else
                apply_plane(&job, plane_of(&job, part, row), &affine);
        }
    }
}

static void loop_norm_forward(const void *data, Tasks tasks)
{
    const NormJob *job = data;
    for (int64_t block = tasks.begin; block < tasks.end; block++) {
        Tasks one = {block, block + 1, tasks.thread};
        loop_norm_measure(job, one);
        loop_norm_collect(job, one);
        if (job->running_mean)
            loop_norm_track(job, one);
        loop_norm_apply(job, one);
    }
}

INLINE Floats gated_gradient(const NormJob *job, int64_t at, int64_t lead)
{
    Floats dy = load_ahead(job->dy + at * LANES, lead);
    if (job->addend)
        dy += load_ahead(job->addend + at * LANES, lead);
    return job->signs ? keep_lanes(job->signs[at], dy) : dy;
}

/* Adds Σdy and Σdy·(x - centre) of vectors start … end-1 to sums[0] and sums[1]. */
INLINE void measure_gradient_run(const NormJob *job, Doubles sums[2], const Pixel *x, Floats centre,
                                 int64_t start, int64_t end, int64_t lead)
{
    Floats linear = {0}, gemm = {0};
    for (int64_t at = start; at < end; at++) {
        Floats dy = gated_gradient(job, at, lead);
        linear += dy;
        gemm += dy * (load_ahead(x + at * LANES, lead) - centre);
        if (job->gated)
            store(job->gated + at * LANES, dy);
    }
    sums[0] += WIDEN(linear);
    sums[1] += WIDEN(gemm);
}

/* Behind pooling only the winners have a gradient, so the sums need only the peaks. */
static void loop_norm_grad_measure(const void *data, Tasks tasks)
{
    const NormJob job = *(const NormJob *)data;
    const Pixel *x = job.pools ? job.peaks : job.x;
    int64_t positions = job.pools ? pooled_positions(&job.window) : job.image.positions;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        NormPart part = norm_part(&job, task);
        Statistics statistics;
        get_statistics(data, part, &statistics);
        Floats centre = BF16(statistics.mean);
        Doubles sums[2] = {0};
        for (int64_t row = part.first_row; row < part.end_row; row++) {
            int64_t start = plane_of(&job, part, row) * positions, end = start + positions;
            for (; start < end; start += NORM_RUN)
                measure_gradient_run(&job, sums, x, centre, start, min_i64(start + NORM_RUN, end),
                                     lead_of(&job, positions));
        }
        sums[1] = (sums[1] - sums[0] * (statistics.mean - WIDEN(centre))) * statistics.inverse_deviation;
        memcpy(partial_sums_of(&job, task), sums, sizeof sums);
    }
}

static void loop_norm_grad_collect(const void *data, Tasks tasks)
{
    const NormJob *job = data;
    for (int64_t block = tasks.begin; block < tasks.end; block++) {
        NormPart part = norm_part(job, block * job->parts);
        collect_block(job, part, job->grad_sums);
        for (int64_t at = part.channel; at < part.channel + part.lanes; at++) {
            job->dbias[at] = (float)job->grad_sums[at];
            job->dweight[at] = (float)job->grad_sums[job->image.channels + at];
        }
    }
}

/* Each position is in just one window, so one pass does. */
INLINE void apply_halved_gradient_plane(const NormJob *job, int64_t plane, Floats scale,
                                        const Affine *through_statistics)
{
    const Window *window = &job->window;
    int64_t at = plane * pooled_positions(window), lead = lead_of(job, job->image.positions);
    int64_t pooled_lead = lead_of(job, pooled_positions(window));
    for (int64_t row = 0; row < window->out[0]; row++) {
        for (int64_t column = 0; column < window->out[1]; column++, at++) {
            Floats dy = gated_gradient(job, at, pooled_lead) * scale;
            Ints winners = load_winners(job->winners, at);
            int64_t corner = plane * job->image.positions + 2 * (row * window->in[1] + column);
            UNROLLED
            for (int place = 0; place < 4; place++) {
                int64_t offset = (corner + place / 2 * window->in[1] + place % 2) * LANES;
                Floats shared = affine_at(through_statistics, load_ahead(job->x + offset, lead));
                store(job->dx + offset, shared + keep(winners == place, dy));
            }
        }
    }
}

/* dx = dy · scale + through_statistics(x). */
INLINE void apply_gradient_plane(const NormJob *job, int64_t plane, Floats scale,
                                 const Affine *through_statistics)
{
    int64_t start = plane * job->image.positions, end = start + job->image.positions;
    int64_t lead = lead_of(job, job->image.positions);
    if (job->pools && is_halving(&job->window)) {
        apply_halved_gradient_plane(job, plane, scale, through_statistics);
        return;
    }
    if (job->pools) {
        for (int64_t at = start; at < end; at++)
            store(job->dx + at * LANES, affine_at(through_statistics, load_ahead(job->x + at * LANES, lead)));
        PoolJob pool = {job->dy, job->dx, job->image, job->window, job->winners, job->signs};
        unpool_plane(&pool, plane, scale);
        return;
    }
    for (int64_t at = start; at < end; at++) {
        Floats dy = job->gated ? load_ahead(job->gated + at * LANES, lead) : gated_gradient(job, at, lead);
        store(job->dx + at * LANES,
              dy * scale + affine_at(through_statistics, load_ahead(job->x + at * LANES, lead)));
    }
}

static void loop_norm_grad_apply(const void *data, Tasks tasks)
{
    const NormJob job = *(const NormJob *)data;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        NormPart part = norm_part(&job, task);
        Statistics statistics;
        get_statistics(data, part, &statistics);
        Doubles shift = {0}, slope = {0};
        memcpy(&shift, job.grad_sums + part.channel, (size_t)part.lanes * sizeof(double));
        memcpy(&slope, job.grad_sums + job.image.channels + part.channel,
               (size_t)part.lanes * sizeof(double));
        Doubles scale =
            WIDEN(load_some(job.weight + part.channel, part.lanes)) * statistics.inverse_deviation;
        Doubles share = scale * (-1 / job.sums[2 * job.image.channels]);
        shift *= share;
        slope *= share * statistics.inverse_deviation;
        Affine through_statistics = affine_around(&statistics.mean, &slope, &shift);
        for (int64_t row = part.first_row; row < part.end_row; row++)
            apply_gradient_plane(&job, plane_of(&job, part, row), BF16(scale), &through_statistics);
    }
}

static void loop_norm_backward(const void *job, Tasks tasks)
{
    for (int64_t block = tasks.begin; block < tasks.end; block++) {
        Tasks one = {block, block + 1, tasks.thread};
        loop_norm_grad_measure(job, one);
        loop_norm_grad_collect(job, one);
        loop_norm_grad_apply(job, one);
    }
}
