/* Layer norm and RMS norm. A row stays in L1, so the backward pass recomputes its statistics. */
#pragma once

#include "devices/cpu/loops/interpreter.h"

/* The sum of the lanes, in every lane. */
INLINE Floats horizontal_sum(Floats value)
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
} RowStatistics;

/* `width` is the job's. `is_whole` says that it fills whole vectors, so that the masks fold away. */
INLINE RowStatistics row_statistics(const LayerNormJob *job, const float *x, int64_t width, bool is_whole)
{
    Floats sums = {0}, squares = {0};
    float inverse_width = 1 / (float)width;
    if (job->subtracts_mean)
        for (int64_t at = 0; at < width; at += LANES)
            sums += load_some(x + at, is_whole ? LANES : width - at);
    Floats mean = horizontal_sum(sums) * inverse_width;
    for (int64_t at = 0; at < width; at += LANES) {
        int64_t left = is_whole ? LANES : width - at;
        Floats centred = keep(first_lanes(left), load_some(x + at, left) - mean);
        squares += centred * centred;
    }
    return (RowStatistics){mean, splat(1 / sqrtf(horizontal_sum(squares)[0] * inverse_width + job->eps))};
}

INLINE void layer_norm_rows(LayerNormJob job, Tasks tasks, bool is_whole)
{
    for (int64_t start = tasks.begin * job.width; start < tasks.end * job.width; start += job.width) {
        RowStatistics statistics = row_statistics(&job, job.x + start, job.width, is_whole);
        for (int64_t at = 0; at < job.width; at += LANES) {
            int64_t left = is_whole ? LANES : job.width - at;
            Floats y = (load_some(job.x + start + at, left) - statistics.mean) * statistics.scale *
                       load_some(job.weight + at, left);
            store_some(job.out + start + at, job.bias ? y + load_some(job.bias + at, left) : y, left);
        }
    }
}

/* A few rows at a time, which stay in L1 from the prologue to the epilogue. */
static void loop_layer_norm(const void *data, Tasks tasks)
{
    const LayerNormJob *job = data;
    const int64_t step = divide_up(2L * SPAN, job->width);
    for (int64_t row = tasks.begin; row < tasks.end; row += step) {
        Tasks rows = {row, min_i64(row + step, tasks.end), tasks.thread};
        Tasks positions = {rows.begin * job->width, rows.end * job->width, tasks.thread};
        if (job->prologue)
            loop_map(job->prologue, positions);
        if (job->width % LANES)
            layer_norm_rows(*job, rows, false);
        else
            layer_norm_rows(*job, rows, true);
        if (job->epilogue)
            loop_map(job->epilogue, positions);
    }
}

/* With g = dy · weight: dx = scale · (g - mean(g) - x̂ · mean(g · x̂)); an RMS norm has no mean(g). */
INLINE void layer_norm_grad_rows(LayerNormJob job, Tasks tasks, bool is_whole)
{
    float *dweight = job.partial_sums + 2 * job.padded_width * tasks.thread,
          *dbias = dweight + job.padded_width;
    memset(dweight, 0, 2 * (size_t)job.padded_width * sizeof(float));
    float inverse_width = 1 / (float)job.width;
    for (int64_t start = tasks.begin * job.width; start < tasks.end * job.width; start += job.width) {
        const float *x = job.x + start, *dy = job.dy + start;
        RowStatistics statistics = row_statistics(&job, x, job.width, is_whole);
        Floats sums = {0}, g_x_hat_sums = {0};
        for (int64_t at = 0; at < job.width; at += LANES) {
            int64_t left = is_whole ? LANES : job.width - at;
            Floats grad = load_some(dy + at, left), weight = load_some(job.weight + at, left);
            Floats dy_x_hat = grad * (load_some(x + at, left) - statistics.mean) * statistics.scale;
            store(dweight + at, load(dweight + at) + dy_x_hat);
            store(dbias + at, load(dbias + at) + grad);
            sums += grad * weight;
            g_x_hat_sums += dy_x_hat * weight;
        }
        Floats g_mean = job.subtracts_mean ? horizontal_sum(sums) * inverse_width : splat(0);
        Floats x_factor = horizontal_sum(g_x_hat_sums) * inverse_width * statistics.scale;
        for (int64_t at = 0; at < job.width; at += LANES) {
            int64_t left = is_whole ? LANES : job.width - at;
            Floats dx = statistics.scale * (load_some(dy + at, left) * load_some(job.weight + at, left) -
                                            g_mean - (load_some(x + at, left) - statistics.mean) * x_factor);
            store_some(job.out + start + at,
                       job.addend ? rounded(dx) + load_some(job.addend + start + at, left) : dx, left);
        }
    }
}

static void loop_layer_norm_grad(const void *data, Tasks tasks)
{
    const LayerNormJob *job = data;
    if (job->width % LANES)
        layer_norm_grad_rows(*job, tasks, false);
    else
        layer_norm_grad_rows(*job, tasks, true);
}

static void loop_layer_norm_grad_reduce(const void *data, Tasks tasks)
{
    const LayerNormJob *job = data;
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
