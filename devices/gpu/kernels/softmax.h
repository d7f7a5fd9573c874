/* Softmax and log-softmax, and the logsumexp that cross-entropy and attention use too. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

/* softmax(x) = e^(x - peak) / sum. Taking away the line's maximum keeps the powers from overflowing. */
typedef struct {
    float peak, sum;
} LogSumExp;

HELPER LogSumExp normalise(LOCAL double *shared, GLOBAL const float *x, Line line)
{
    LogSumExp result = {-INFINITY, 0};
    FOR_LINE (place, at, line)
        result.peak = fmax(result.peak, x[at]);
    result.peak = (float)team_fold(shared, result.peak, line.team, true);
    FOR_LINE (place, at, line)
        result.sum += exp(x[at] - result.peak);
    result.sum = (float)team_sum(shared, result.sum, line.team);
    return result;
}

KERNEL(softmax, SoftmaxJob)
{
    SHARED double shared[GROUP_SIZE];
    Line line = own_line(job.lines);
    LogSumExp logsumexp = normalise(shared, FLOATS(1), line);
    FOR_LINE (place, at, line) {
        float shifted = FLOATS(1)[at] - logsumexp.peak;
        FLOATS(0)[at] = job.is_log ? shifted - log(logsumexp.sum) : exp(shifted) / logsumexp.sum;
    }
}

KERNEL(softmax_grad, SoftmaxJob)
{
    SHARED double shared[GROUP_SIZE];
    GLOBAL const float *dy = FLOATS(1), *y = FLOATS(2);
    Line line = own_line(job.lines);
    float sum = 0;
    FOR_LINE (place, at, line)
        sum += job.is_log ? dy[at] : dy[at] * y[at];
    sum = (float)team_sum(shared, sum, line.team);
    FOR_LINE (place, at, line)
        FLOATS(0)[at] = job.is_log ? dy[at] - exp(y[at]) * sum : y[at] * (dy[at] - sum);
}
