/* Direct convolution for the weight's gradient, where there are very few input channels, as in a net's first
 * layer. Lanes are output channels, and the inputs are read a float at a time. */
#pragma once

#include "devices/cpu/loops/vector.h"

/* Enough sums to hide a multiply-add's latency, and few enough for their addresses to stay in registers. */
enum { TAPS_AT_ONCE = 9 };

static void pad_sample(const DirectWeightGradJob *job, int64_t row, float *padded)
{
    const Window *window = &job->window;
    const float *line = job->x + row * job->in_channels * window->in[0] * window->in[1];
    memset(padded, 0, (size_t)(job->in_channels * job->padded[0] * job->padded[1]) * sizeof(float));
    for (int64_t channel = 0; channel < job->in_channels; channel++) {
        float *to = padded + (channel * job->padded[0] + window->padding[0]) * job->padded[1];
        for (int64_t y = 0; y < window->in[0]; y++, line += window->in[1], to += job->padded[1])
            memcpy(to + window->padding[1], line, (size_t)window->in[1] * sizeof(float));
    }
}

/* Past the last tap it repeats that one, and drops the sums. */
static void sum_taps(const DirectWeightGradJob *job, const float *padded, const float *dy, int64_t first,
                     float *parts)
{
    const Window window = job->window;
    const float *inputs[TAPS_AT_ONCE];
    Floats sums[TAPS_AT_ONCE] = {0};
    UNROLLED
    for (int k = 0; k < TAPS_AT_ONCE; k++) {
        int64_t tap = min_i64(first + k, job->taps - 1), line = tap / window.size[1];
        inputs[k] = padded +
                    (line / window.size[0] * job->padded[0] + line % window.size[0]) * job->padded[1] +
                    tap % window.size[1];
    }
    for (int64_t y = 0; y < window.out[0]; y++) {
        int64_t at = y * window.stride[0] * job->padded[1];
        for (const float *end = dy + window.out[1] * LANES; dy < end; dy += LANES, at += window.stride[1]) {
            Floats gradient = load(dy);
            UNROLLED
            for (int k = 0; k < TAPS_AT_ONCE; k++)
                sums[k] += inputs[k][at] * gradient;
        }
    }
    UNROLLED
    for (int k = 0; k < TAPS_AT_ONCE; k++)
        if (first + k < job->taps)
            store(parts + (first + k) * LANES, sums[k]);
}

/* Tasks are the planes of dy. */
static void loop_direct_weight_grad(const void *data, Tasks tasks)
{
    const DirectWeightGradJob *job = data;
    const Image image = job->image;
    float *padded = job->samples + tasks.thread * job->in_channels * job->padded[0] * job->padded[1];
    for (int64_t plane = tasks.begin; plane < tasks.end; plane++) {
        if (plane == tasks.begin || plane % image.blocks == 0)
            pad_sample(job, plane / image.blocks, padded);
        for (int64_t tap = 0; tap < job->taps; tap += TAPS_AT_ONCE)
            sum_taps(job, padded, job->dy + plane * image.positions * LANES, tap,
                     job->parts + plane * job->taps * LANES);
    }
}

/* Tasks are [blocks, taps]. */
static void loop_direct_weight_grad_reduce(const void *data, Tasks tasks)
{
    const DirectWeightGradJob *job = data;
    const Image image = job->image;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        Doubles sums = {0};
        for (int64_t row = 0; row < image.rows; row++)
            sums += TO_DOUBLES(load(job->parts + (row * image.blocks * job->taps + task) * LANES));
        int64_t channel = task / job->taps * LANES;
        store_strided(job->dweight + channel * job->taps + task % job->taps, job->taps, TO_FLOATS(sums),
                      image.channels - channel);
    }
}
