/* Losses, metrics and their gradients. */
#pragma once

#include "devices/cpu/loops/softmax.h"

static void loop_add_up(const void *data, Tasks tasks)
{
    const Tally *tally = data;
    for (int64_t k = tasks.begin; k < tasks.end; k++) {
        double total = 0;
        for (int thread = 0; thread < tally->threads; thread++)
            total += tally->parts[thread][k];
        tally->total[k] = total;
    }
}

INLINE void report(const LossJob *job, Tasks tasks, double sum, double divisor)
{
    job->tally.parts[tasks.thread][0] = sum;
    job->tally.parts[tasks.thread][1] = divisor;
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

/* NONE for an ignored target. Readers of data refuse other labels that name no class. */
INLINE int64_t class_at(const LossJob *job, int64_t index, int64_t classes)
{
    int64_t label = ((const int32_t *)job->target)[index];
    return label == job->ignored || label < 0 || label >= classes ? NONE : label;
}

INLINE float class_weight(const LossJob *job, int64_t label)
{
    return job->class_weights ? job->class_weights[label] : 1;
}

INLINE Floats class_weights_from(const LossJob *job, int64_t first)
{
    int64_t left = job->lines.length - first;
    return job->class_weights ? load_some(job->class_weights + first, left)
                              : keep(first_lanes(left), splat(1));
}

static void loop_cross_entropy(const void *data, Tasks tasks)
{
    const LossJob *job = data;
    const Lines lines = job->lines;
    double sum = 0, divisor = 0;
    tasks = valid_part(job, tasks);
    for (int64_t line = tasks.begin; line < tasks.end; line++) {
        int64_t label = class_at(job, line, lines.length);
        if (label == NONE)
            continue;
        const float *x = job->x + line_start(lines, line);
        LogSumExp logsumexp = logsumexp_of(x, lines);
        double log_sum = logf(logsumexp.sum), weight = class_weight(job, label);
        sum += (1 - job->smoothing) * weight * (logsumexp.peak - x[label * lines.inner] + log_sum);
        divisor += weight;
        if (job->smoothing > 0) {
            Floats gaps = {0};
            for (int64_t at = 0; at < lines.length; at += LANES)
                gaps += class_weights_from(job, at) * (logsumexp.peak - line_load(x, lines, at));
            sum += (lane_sum(gaps) + job->weight_sum * log_sum) * job->smoothing / (double)lines.length;
        }
    }
    report(job, tasks, sum, divisor);
}

static void loop_cross_entropy_count(const void *data, Tasks tasks)
{
    const LossJob *job = data;
    double count = 0;
    for (int64_t index = tasks.begin; index < tasks.end; index++) {
        int64_t label = class_at(job, index, job->lines.length);
        count += label == NONE ? 0 : class_weight(job, label);
    }
    report(job, tasks, count, 0);
}

static void loop_cross_entropy_grad(const void *data, Tasks tasks)
{
    const LossJob *job = data;
    const Lines lines = job->lines;
    float factor = *job->count == 0 ? 0 : (float)(job->factor / *job->count);
    float spread = factor * job->smoothing / (float)lines.length;
    for (int64_t line = tasks.begin; line < tasks.end; line++) {
        int64_t start = line_start(lines, line), label = class_at(job, line, lines.length);
        float *dx = job->dx + start;
        if (label == NONE || *job->count == 0) {
            for (int64_t at = 0; at < lines.length; at += LANES)
                line_store(dx, lines, at, splat(0));
            continue;
        }
        LogSumExp logsumexp = logsumexp_of(job->x + start, lines);
        float own = factor * (1 - job->smoothing) * class_weight(job, label);
        float scale = (own + spread * job->weight_sum) / logsumexp.sum;
        for (int64_t at = 0; at < lines.length; at += LANES) {
            Floats power = exponential(line_load(job->x + start, lines, at) - logsumexp.peak);
            line_store(dx, lines, at, power * scale - class_weights_from(job, at) * spread);
        }
        dx[label * lines.inner] -= own;
    }
}

/* A NaN on either side ranks the other class higher, so a diverged net scores nothing. */
INLINE bool is_among_top(const LossJob *job, const float *x, int64_t label)
{
    const Lines lines = job->lines;
    if (lines.length == 1)
        return (*x > 0) == label;
    float own = x[label * lines.inner];
    int64_t ahead = 0;
    for (int64_t k = 0; k < label; k++)
        ahead += !(x[k * lines.inner] < own);
    for (int64_t k = label + 1; k < lines.length; k++)
        ahead += !(x[k * lines.inner] <= own);
    return ahead < job->top_k;
}

static void loop_accuracy(const void *data, Tasks tasks)
{
    const LossJob *job = data;
    int64_t right = 0, count = 0;
    tasks = valid_part(job, tasks);
    for (int64_t line = tasks.begin; line < tasks.end; line++) {
        int64_t label = class_at(job, line, max_i64(job->lines.length, 2));
        if (label == NONE)
            continue;
        right += is_among_top(job, job->x + line_start(job->lines, line), label);
        count++;
    }
    report(job, tasks, (double)right, (double)count);
}

typedef Floats Comparison(Floats x, Floats target);

INLINE Floats compare_at(const LossJob *job, int64_t at, int64_t left, Comparison *comparison)
{
    Floats target = load_some((const float *)job->target + at, left);
    if (job->has_integer_target)
        target = __builtin_convertvector((Ints)target, Floats);
    return comparison(load_some(job->x + at, left), target);
}

INLINE void regression_total(const LossJob *job, Tasks tasks, Comparison *loss)
{
    Doubles sums = {0};
    tasks = valid_part(job, tasks);
    for (int64_t at = tasks.begin; at < tasks.end; at += LANES)
        sums += WIDEN(keep(first_lanes(tasks.end - at), compare_at(job, at, tasks.end - at, loss)));
    for (int lane = 1; lane < LANES; lane++)
        sums[0] += sums[lane];
    report(job, tasks, sums[0], (double)(tasks.end - tasks.begin));
}

INLINE void regression_gradient(const LossJob *job, Tasks tasks, Comparison *slope)
{
    for (int64_t at = tasks.begin; at < tasks.end; at += LANES)
        store_some(job->dx + at, compare_at(job, at, tasks.end - at, slope) * job->factor, tasks.end - at);
}

#define REGRESSION(name, driver, ...)                                                                        \
    INLINE Floats comparison_##name(Floats x, Floats target)                                                 \
    {                                                                                                        \
        return __VA_ARGS__;                                                                                  \
    }                                                                                                        \
    static void loop_##name(const void *job, Tasks tasks)                                                    \
    {                                                                                                        \
        regression_##driver(job, tasks, comparison_##name);                                                  \
    }

/* clang-format off */
REGRESSION(mse_loss,             total,    (x - target) * (x - target))
REGRESSION(l1_loss,              total,    absolute(x - target))
REGRESSION(bce_with_logits,      total,    rectify(x) - x * target + log_one_plus(exponential(-absolute(x))))
REGRESSION(mse_loss_grad,        gradient, 2 * (x - target))
REGRESSION(l1_loss_grad,         gradient, keep(x > target, splat(1)) - keep(x < target, splat(1)))
REGRESSION(bce_with_logits_grad, gradient, logistic(x) - target)
/* clang-format on */
