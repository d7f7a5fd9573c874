/* Cross-entropy, its gradient, and accuracy. */
#pragma once

#include "devices/cpu/loops/softmax.h"

static void loop_total_thread_sums(const void *data, Tasks tasks)
{
    const ThreadSums *thread_sums = data;
    for (int64_t k = tasks.begin; k < tasks.end; k++) {
        double total = 0;
        for (int thread = 0; thread < thread_sums->threads; thread++)
            total += thread_sums->parts[thread][k];
        thread_sums->total[k] = total;
    }
}

INLINE void store_thread_sums(const LossJob *job, Tasks tasks, double sum, double divisor)
{
    job->thread_sums.parts[tasks.thread][0] = sum;
    job->thread_sums.parts[tasks.thread][1] = divisor;
}

/* Without the targets of rows that are not valid. */
INLINE Tasks valid_part(const LossJob *job, Tasks tasks)
{
    if (job->valid_rows) {
        int64_t end = (*job->valid_rows - job->first_row) * job->targets_in_row;
        tasks.end = max_i64(tasks.begin, min_i64(tasks.end, end));
    }
    return tasks;
}

/* Of the row that a target is in. */
INLINE float row_weight(const LossJob *job, int64_t index)
{
    if (!job->row_weights)
        return 1;
    int64_t row = index / job->targets_in_row;
    return job->has_integer_weights ? (float)((const int32_t *)job->row_weights)[row]
                                    : ((const float *)job->row_weights)[row];
}

/* NONE for a target that is ignored, or has no weight. Readers of data refuse other labels that name no
 * class. */
INLINE int64_t class_at(const LossJob *job, int64_t index, int64_t classes)
{
    int64_t label = job->target[index];
    return label == job->ignored || label < 0 || label >= classes || row_weight(job, index) == 0 ? NONE
                                                                                                 : label;
}

INLINE float class_weight(const LossJob *job, int64_t label)
{
    return job->class_weights ? job->class_weights[label] : 1;
}

INLINE Floats class_weights_from(const LossJob *job, int64_t first)
{
    int64_t left = job->axis.length - first;
    return job->class_weights ? load_some(job->class_weights + first, left)
                              : keep(first_lanes(left), splat(1));
}

/* The logits of a target that counts. */
typedef struct {
    const float *x;
    int64_t label;
    float share; /* its row's weight */
    LogSumExp logsumexp;
} Fiber;

INLINE void add_fiber_loss(const LossJob *job, Fiber fiber, double *sum, double *divisor)
{
    const Axis axis = job->axis;
    const float max = fiber.logsumexp.max;
    double log_sum = logf(fiber.logsumexp.sum), share = fiber.share,
           weight = share * class_weight(job, fiber.label);
    *sum += (1 - job->smoothing) * weight * (max - fiber.x[fiber.label * axis.inner] + log_sum);
    *divisor += weight;
    if (job->smoothing > 0) {
        Floats gaps = {0};
        for (int64_t at = 0; at < axis.length; at += LANES)
            gaps += class_weights_from(job, at) * (max - fiber_load(fiber.x, axis, at));
        *sum += share * (lane_sum(gaps) + job->weight_sum * log_sum) * job->smoothing / (double)axis.length;
    }
}

/* dx may be the logits. */
INLINE void store_fiber_gradient(const LossJob *job, Fiber fiber, float *dx)
{
    const Axis axis = job->axis;
    float factor = *job->count == 0 ? 0 : (float)(job->factor / *job->count * fiber.share);
    float uniform_weight = factor * job->smoothing / (float)axis.length;
    float label_weight = factor * (1 - job->smoothing) * class_weight(job, fiber.label);
    float scale = (label_weight + uniform_weight * job->weight_sum) / fiber.logsumexp.sum;
    for (int64_t at = 0; at < axis.length; at += LANES) {
        Floats exp_shifted = exponential(fiber_load(fiber.x, axis, at) - fiber.logsumexp.max);
        fiber_store(dx, axis, at, exp_shifted * scale - class_weights_from(job, at) * uniform_weight);
    }
    dx[fiber.label * axis.inner] -= label_weight;
}

INLINE Fiber fiber_at(const LossJob *job, int64_t index, int64_t label)
{
    const float *x = job->x + fiber_start(job->axis, index);
    return (Fiber){x, label, row_weight(job, index), logsumexp_of(x, job->axis)};
}

static void loop_cross_entropy(const void *data, Tasks tasks)
{
    const LossJob *job = data;
    double sum = 0, divisor = 0;
    tasks = valid_part(job, tasks);
    for (int64_t index = tasks.begin; index < tasks.end; index++) {
        int64_t label = class_at(job, index, job->axis.length);
        if (label != NONE)
            add_fiber_loss(job, fiber_at(job, index, label), &sum, &divisor);
    }
    store_thread_sums(job, tasks, sum, divisor);
}

static void loop_cross_entropy_count(const void *data, Tasks tasks)
{
    const LossJob *job = data;
    double count = 0;
    for (int64_t index = tasks.begin; index < tasks.end; index++) {
        int64_t label = class_at(job, index, job->axis.length);
        count += label == NONE ? 0 : (double)row_weight(job, index) * class_weight(job, label);
    }
    store_thread_sums(job, tasks, count, 0);
}

static void loop_cross_entropy_grad(const void *data, Tasks tasks)
{
    const LossJob *job = data;
    const Axis axis = job->axis;
    for (int64_t index = tasks.begin; index < tasks.end; index++) {
        int64_t label = class_at(job, index, axis.length);
        float *dx = job->dx + fiber_start(axis, index);
        if (label != NONE && *job->count != 0) {
            store_fiber_gradient(job, fiber_at(job, index, label), dx);
            continue;
        }
        for (int64_t at = 0; at < axis.length; at += LANES)
            fiber_store(dx, axis, at, splat(0));
    }
}

/* A NaN on either side ranks the other class higher, so a diverged net scores nothing. */
INLINE bool is_in_top_k(const LossJob *job, const float *x, int64_t label)
{
    const Axis axis = job->axis;
    if (axis.length == 1)
        return (*x > 0) == label;
    float own = x[label * axis.inner];
    int64_t ahead = 0;
    for (int64_t k = 0; k < label; k++)
        ahead += !(x[k * axis.inner] < own);
    for (int64_t k = label + 1; k < axis.length; k++)
        ahead += !(x[k * axis.inner] <= own);
    return ahead < job->top_k;
}

static void loop_accuracy(const void *data, Tasks tasks)
{
    const LossJob *job = data;
    int64_t right = 0, count = 0;
    tasks = valid_part(job, tasks);
    for (int64_t fiber = tasks.begin; fiber < tasks.end; fiber++) {
        int64_t label = class_at(job, fiber, max_i64(job->axis.length, 2));
        if (label == NONE)
            continue;
        right += is_in_top_k(job, job->x + fiber_start(job->axis, fiber), label);
        count++;
    }
    store_thread_sums(job, tasks, (double)right, (double)count);
}
