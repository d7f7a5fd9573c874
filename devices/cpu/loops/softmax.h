/* Softmax along one dimension, and the pieces that cross-entropy shares with it. */
#pragma once

#include "devices/cpu/loops/functions.h"

INLINE int64_t fiber_start(Axis axis, int64_t fiber)
{
    return axis.inner == 1 ? fiber * axis.length
                           : fiber / axis.inner * axis.length * axis.inner + fiber % axis.inner;
}

INLINE Floats fiber_load(const float *fiber, Axis axis, int64_t at)
{
    return load_strided(fiber + at * axis.inner, axis.inner, axis.length - at);
}

INLINE void fiber_store(float *fiber, Axis axis, int64_t at, Floats value)
{
    store_strided(fiber + at * axis.inner, axis.inner, value, axis.length - at);
}

/* logsumexp(x) = max + log(sum), and softmax(x) = e^(x - max) / sum. Subtracting the maximum keeps the
 * exponentials from overflowing. */
typedef struct {
    float max, sum;
} LogSumExp;

static LogSumExp logsumexp_of(const float *x, Axis axis)
{
    Floats maxima = splat(-INFINITY), sums = {0};
    for (int64_t at = 0; at < axis.length; at += LANES)
        maxima = at_least(choose(first_lanes(axis.length - at), fiber_load(x, axis, at), maxima), maxima);
    float max = maxima[0];
    for (int lane = 1; lane < LANES; lane++)
        max = maxima[lane] > max ? maxima[lane] : max;
    for (int64_t at = 0; at < axis.length; at += LANES)
        sums += keep(first_lanes(axis.length - at), exponential(fiber_load(x, axis, at) - max));
    return (LogSumExp){max, (float)lane_sum(sums)};
}

INLINE void softmax_fibers(const SoftmaxJob *job, Tasks tasks, bool is_log)
{
    const Axis axis = job->axis;
    for (int64_t fiber = tasks.begin; fiber < tasks.end; fiber++) {
        int64_t start = fiber_start(axis, fiber);
        LogSumExp logsumexp = logsumexp_of(job->x + start, axis);
        float correction = is_log ? logf(logsumexp.sum) : 1 / logsumexp.sum;
        for (int64_t at = 0; at < axis.length; at += LANES) {
            Floats shifted = fiber_load(job->x + start, axis, at) - logsumexp.max;
            fiber_store(job->out + start, axis, at,
                        is_log ? shifted - correction : exponential(shifted) * correction);
        }
    }
}

INLINE void softmax_grad_fibers(const SoftmaxJob *job, Tasks tasks, bool is_log)
{
    const Axis axis = job->axis;
    for (int64_t fiber = tasks.begin; fiber < tasks.end; fiber++) {
        int64_t start = fiber_start(axis, fiber);
        Floats sums = {0};
        for (int64_t at = 0; at < axis.length; at += LANES) {
            Floats dy = fiber_load(job->dy + start, axis, at);
            sums += is_log ? dy : dy * fiber_load(job->x + start, axis, at);
        }
        float sum = (float)lane_sum(sums);
        for (int64_t at = 0; at < axis.length; at += LANES) {
            Floats dy = fiber_load(job->dy + start, axis, at), y = fiber_load(job->x + start, axis, at);
            fiber_store(job->out + start, axis, at, is_log ? dy - exponential(y) * sum : y * (dy - sum));
        }
    }
}

static void loop_softmax(const void *job, Tasks tasks)
{
    softmax_fibers(job, tasks, false);
}

static void loop_log_softmax(const void *job, Tasks tasks)
{
    softmax_fibers(job, tasks, true);
}

static void loop_softmax_grad(const void *job, Tasks tasks)
{
    softmax_grad_fibers(job, tasks, false);
}

static void loop_log_softmax_grad(const void *job, Tasks tasks)
{
    softmax_grad_fibers(job, tasks, true);
}
