/* Layer norm and RMS norm. A line stays in the first cache, so the backward pass measures it again. */
#pragma once

#include "devices/cpu/loops/vector.h"

/* The sum of the lanes, in every lane. */
INLINE Floats spread_sum(Floats value)
{
    UNROLLED
    for (int round = 0; round < __builtin_ctzl(LANES); round++)
        value =
            __builtin_shufflevector(value, value, ZIP_LOW) + __builtin_shufflevector(value, value, ZIP_HIGH);
    return value;
}

/* x̂ = (x - mean) · scale */
typedef struct {
    Floats mean, scale;
} LineScale;

/* `width` is the job's; where it is known to fill whole vectors, the masks fold away. */
INLINE LineScale measure_line(const LineNormJob *job, const float *x, int64_t width, bool is_whole)
{
    Floats sums = {0}, squares = {0};
    float share = 1 / (float)width;
    for (int64_t at = 0; job->centres && at < width; at += LANES)
        sums += load_some(x + at, is_whole ? LANES : width - at);
    Floats mean = spread_sum(sums) * share;
    for (int64_t at = 0; at < width; at += LANES) {
        int64_t left = is_whole ? LANES : width - at;
        Floats centred = keep(first_lanes(left), load_some(x + at, left) - mean);
        squares += centred * centred;
    }
    return (LineScale){mean, splat(1 / sqrtf(spread_sum(squares)[0] * share + job->eps))};
}

INLINE void normalise_lines(LineNormJob job, Tasks tasks, bool is_whole)
{
    for (int64_t start = tasks.begin * job.width; start < tasks.end * job.width; start += job.width) {
        LineScale line = measure_line(&job, job.x + start, job.width, is_whole);
        for (int64_t at = 0; at < job.width; at += LANES) {
            int64_t left = is_whole ? LANES : job.width - at;
            Floats y = (load_some(job.x + start + at, left) - line.mean) * line.scale *
                       load_some(job.weight + at, left);
            store_some(job.out + start + at, job.bias ? y + load_some(job.bias + at, left) : y, left);
        }
    }
}

static void loop_line_norm(const void *data, Tasks tasks)
{
    const LineNormJob *job = data;
    if (job->width % LANES)
        normalise_lines(*job, tasks, false);
    else
        normalise_lines(*job, tasks, true);
}

/* With g = dy · weight: dx = scale · (g - mean(g) - x̂ · mean(g · x̂)); an RMS norm has no mean(g). */
INLINE void differentiate_lines(LineNormJob job, Tasks tasks, bool is_whole)
{
    float *dweight = job.partial_sums + 2 * job.padded_width * tasks.thread,
          *dbias = dweight + job.padded_width;
    memset(dweight, 0, 2 * (size_t)job.padded_width * sizeof(float));
    float share = 1 / (float)job.width;
    for (int64_t start = tasks.begin * job.width; start < tasks.end * job.width; start += job.width) {
        const float *x = job.x + start, *dy = job.dy + start;
        LineScale line = measure_line(&job, x, job.width, is_whole);
        Floats sums = {0}, products = {0};
        for (int64_t at = 0; at < job.width; at += LANES) {
            int64_t left = is_whole ? LANES : job.width - at;
            Floats slope = load_some(dy + at, left), weight = load_some(job.weight + at, left);
            Floats gemm = slope * (load_some(x + at, left) - line.mean) * line.scale;
            store(dweight + at, load(dweight + at) + gemm);
            store(dbias + at, load(dbias + at) + slope);
            sums += slope * weight;
            products += gemm * weight;
        }
        Floats offset = job.centres ? spread_sum(sums) * share : splat(0);
        Floats tilt = spread_sum(products) * share * line.scale;
        for (int64_t at = 0; at < job.width; at += LANES) {
            int64_t left = is_whole ? LANES : job.width - at;
            Floats dx = line.scale * (load_some(dy + at, left) * load_some(job.weight + at, left) - offset -
                                      (load_some(x + at, left) - line.mean) * tilt);
            store_some(job.out + start + at, job.addend ? dx + load_some(job.addend + start + at, left) : dx,
                       left);
        }
    }
}

static void loop_line_norm_grad(const void *data, Tasks tasks)
{
    const LineNormJob *job = data;
    if (job->width % LANES)
        differentiate_lines(*job, tasks, false);
    else
        differentiate_lines(*job, tasks, true);
}

static void loop_line_norm_collect(const void *data, Tasks tasks)
{
    const LineNormJob *job = data;
    for (int64_t at = tasks.begin; at < tasks.end; at += LANES) {
        Floats dweight = {0}, dbias = {0};
        for (int64_t thread = 0; thread < job->threads; thread++) {
            dweight += load(job->partial_sums + 2 * thread * job->padded_width + at);
            dbias += load(job->partial_sums + (2 * thread + 1) * job->padded_width + at);
        }
        store_some(job->dweight + at, dweight, tasks.end - at);
        if (job->dbias)
            store_some(job->dbias + at, dbias, tasks.end - at);
    }
}
