/* Softmax along one dimension, and the pieces that cross-entropy shares with it. */
#pragma once

#include "devices/cpu/loops/functions.h"

INLINE int64_t line_start(Lines lines, int64_t line)
{
    return lines.inner == 1 ? line * lines.length
                            : line / lines.inner * lines.length * lines.inner + line % lines.inner;
}

INLINE Floats line_load(const float *line, Lines lines, int64_t at)
{
    return load_strided(line + at * lines.inner, lines.inner, lines.length - at);
}

INLINE void line_store(float *line, Lines lines, int64_t at, Floats value)
{
    store_strided(line + at * lines.inner, lines.inner, value, lines.length - at);
}

/* softmax(x) = e^(x - peak) / sum. Taking away the line's maximum keeps the powers from overflowing. */
typedef struct {
    float peak, sum;
} LogSumExp;

static LogSumExp logsumexp_of(const float *x, Lines lines)
{
    Floats peaks = splat(-INFINITY), sums = {0};
    for (int64_t at = 0; at < lines.length; at += LANES)
        peaks = at_least(choose(first_lanes(lines.length - at), line_load(x, lines, at), peaks), peaks);
    float peak = peaks[0];
    for (int lane = 1; lane < LANES; lane++)
        peak = peaks[lane] > peak ? peaks[lane] : peak;
    for (int64_t at = 0; at < lines.length; at += LANES)
        sums += keep(first_lanes(lines.length - at), exponential(line_load(x, lines, at) - peak));
    return (LogSumExp){peak, (float)lane_sum(sums)};
}

INLINE void softmax_lines(const SoftmaxJob *job, Tasks tasks, bool is_log)
{
    const Lines lines = job->lines;
    for (int64_t line = tasks.begin; line < tasks.end; line++) {
        int64_t start = line_start(lines, line);
        LogSumExp logsumexp = logsumexp_of(job->x + start, lines);
        float correction = is_log ? logf(logsumexp.sum) : 1 / logsumexp.sum;
        for (int64_t at = 0; at < lines.length; at += LANES) {
            Floats shifted = line_load(job->x + start, lines, at) - logsumexp.peak;
            line_store(job->out + start, lines, at,
                       is_log ? shifted - correction : exponential(shifted) * correction);
        }
    }
}

INLINE void softmax_grad_lines(const SoftmaxJob *job, Tasks tasks, bool is_log)
{
    const Lines lines = job->lines;
    for (int64_t line = tasks.begin; line < tasks.end; line++) {
        int64_t start = line_start(lines, line);
        Floats sums = {0};
        for (int64_t at = 0; at < lines.length; at += LANES) {
            Floats dy = line_load(job->dy + start, lines, at);
            sums += is_log ? dy : dy * line_load(job->x + start, lines, at);
        }
        float sum = (float)lane_sum(sums);
        for (int64_t at = 0; at < lines.length; at += LANES) {
            Floats dy = line_load(job->dy + start, lines, at), y = line_load(job->x + start, lines, at);
            line_store(job->out + start, lines, at, is_log ? dy - exponential(y) * sum : y * (dy - sum));
        }
    }
}

static void loop_softmax(const void *job, Tasks tasks)
{
    softmax_lines(job, tasks, false);
}

static void loop_log_softmax(const void *job, Tasks tasks)
{
    softmax_lines(job, tasks, true);
}

static void loop_softmax_grad(const void *job, Tasks tasks)
{
    softmax_grad_lines(job, tasks, false);
}

static void loop_log_softmax_grad(const void *job, Tasks tasks)
{
    softmax_grad_lines(job, tasks, true);
}
