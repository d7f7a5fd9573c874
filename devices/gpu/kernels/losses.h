/* Losses and metrics. For those over classes, a line is the logits of one target. */
#pragma once

#include "devices/gpu/kernels/elementwise.h"
#include "devices/gpu/kernels/softmax.h"

KERNEL(regression_loss, MapJob)
{
    SHARED double shared[GROUP_SIZE];
    int64_t count = HAS(3) ? min_int64(job.count, (*INTS(3) - job.first_row) * job.row_size) : job.count;
    double sum = 0;
    FOR_EACH (k, count)
        sum += formula(job.formula, FLOATS(1)[k], job.has_integer_second ? (float)INTS(2)[k] : FLOATS(2)[k],
                       0, 0);
    sum = tree_sum(shared, sum, GROUP_SIZE);
    if (THREAD == 0) {
        DOUBLES(0)[2 * GROUP] = sum;
        DOUBLES(0)[2 * GROUP + 1] = GROUP == 0 && count > 0 ? (double)count : 0;
    }
}

/* -1 for a target that is ignored, or that names no class. */
HELPER int64_t class_of(const ClassJob *job, int64_t label)
{
    int64_t classes = job->lines.length == 1 && job->top_k ? 2 : job->lines.length;
    return label == job->ignored || label < 0 || label >= classes ? -1 : label;
}

/* Also -1 for a line past the last one, or in a row that is not valid. */
HELPER int64_t label_of(const ClassJob *job, Line line, GLOBAL const int32_t *targets, int64_t valid_rows)
{
    return line.length && line.index < (valid_rows - job->first_row) * job->row_size
               ? class_of(job, targets[line.index])
               : -1;
}

#define ALL_ROWS 0x7FFFFFFF
#define CLASS_WEIGHT(k, label) (HAS(k) ? FLOATS(k)[label] : 1.0F)

KERNEL(cross_entropy, ClassJob)
{
    SHARED double shared[GROUP_SIZE];
    GLOBAL const float *x = FLOATS(1);
    Line line = line_of_thread(job.lines);
    int64_t label = label_of(&job, line, INTS(2), HAS(3) ? *INTS(3) : ALL_ROWS);
    LogSumExp logsumexp = line_logsumexp(shared, x, line);
    float gaps = 0;
    if (job.smoothing > 0)
        FOR_LINE (index, at, line)
            gaps += CLASS_WEIGHT(4, index) * (logsumexp.max - x[at]);
    double spread = tree_sum(shared, gaps, line.threads), log_sum = log(logsumexp.sum), sum = 0, weight = 0;
    if (label >= 0) {
        weight = CLASS_WEIGHT(4, label);
        sum = (1 - job.smoothing) * weight * (logsumexp.max - x[line.start + label * line.stride] + log_sum) +
              (spread + job.weight_sum * log_sum) * job.smoothing / (double)line.length;
    }
    if (line.length && line.thread == 0) {
        DOUBLES(0)[2 * line.index] = sum;
        DOUBLES(0)[2 * line.index + 1] = weight;
    }
}

KERNEL(cross_entropy_grad, ClassJob)
{
    SHARED double shared[GROUP_SIZE];
    Line line = line_of_thread(job.lines);
    double count = *DOUBLES(3);
    int64_t label = count == 0 ? -1 : label_of(&job, line, INTS(2), ALL_ROWS);
    LogSumExp logsumexp = line_logsumexp(shared, FLOATS(1), line);
    float own = label < 0 ? 0 : (float)(job.factor / count * (1 - job.smoothing)) * CLASS_WEIGHT(4, label);
    float spread = (float)(job.factor / count * job.smoothing / (double)job.lines.length);
    float scale = (own + spread * (float)job.weight_sum) / logsumexp.sum;
    FOR_LINE (index, at, line) {
        float slope = exp(FLOATS(1)[at] - logsumexp.max) * scale - CLASS_WEIGHT(4, index) * spread;
        FLOATS(0)[at] = label < 0 ? 0 : index == label ? slope - own : slope;
    }
}

KERNEL(cross_entropy_count, ClassJob)
{
    SHARED double shared[GROUP_SIZE];
    double count = 0;
    FOR_EACH (k, job.lines.count) {
        int64_t label = class_of(&job, INTS(1)[k]);
        count += label < 0 ? 0 : CLASS_WEIGHT(2, label);
    }
    count = tree_sum(shared, count, GROUP_SIZE);
    if (THREAD == 0)
        DOUBLES(0)[GROUP] = count;
}

/* A NaN on either side ranks the other class higher, so a diverged net scores nothing. */
KERNEL(accuracy, ClassJob)
{
    SHARED double shared[GROUP_SIZE];
    GLOBAL const float *x = FLOATS(1);
    Line line = line_of_thread(job.lines);
    int64_t label = label_of(&job, line, INTS(2), HAS(3) ? *INTS(3) : ALL_ROWS), ahead = 0;
    float own = label < 0 ? 0 : x[line.start + (line.length > 1 ? label * line.stride : 0)];
    FOR_LINE (index, at, line)
        ahead += index < label ? !(x[at] < own) : index > label && !(x[at] <= own);
    bool is_among_top = tree_sum(shared, (double)ahead, line.threads) < (double)job.top_k;
    if (line.length && line.thread == 0) {
        DOUBLES(0)
        [2 * line.index] = label >= 0 && (line.length > 1 ? is_among_top : (own > 0) == (label == 1));
        DOUBLES(0)[2 * line.index + 1] = label >= 0;
    }
}
