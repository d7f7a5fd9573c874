/* Pooling, and the unfolding that turns a convolution into a matrix product. Gradients gather: each input
 * looks for the windows that hold it. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

/* The input at place `tap` of window `out` along an axis, or -1 in the padding. */
HELPER int64_t input_at(const WindowJob *job, int axis, int64_t out, int64_t tap)
{
    int64_t in = out * job->stride[axis] + tap * job->dilation[axis] - job->padding[axis];
    return in >= 0 && in < job->in[axis] ? in : -1;
}

/* The window that has input `in` at place `tap`, or -1. */
HELPER int64_t window_at(const WindowJob *job, int axis, int64_t in, int64_t tap)
{
    int64_t out = in + job->padding[axis] - tap * job->dilation[axis];
    return out >= 0 && take_digit(&out, job->stride[axis]) == 0 && out < job->out[axis] ? out : -1;
}

KERNEL(unfold, WindowJob)
{
    FOR_EACH (k, job.planes * job.size[0] * job.size[1] * job.out[0] * job.out[1]) {
        int64_t plane = k, column = take_digit(&plane, job.out[1]), row = take_digit(&plane, job.out[0]);
        column = input_at(&job, 1, column, take_digit(&plane, job.size[1]));
        row = input_at(&job, 0, row, take_digit(&plane, job.size[0]));
        FLOATS(0)[k] = row < 0 || column < 0 ? 0 : FLOATS(1)[(plane * job.in[0] + row) * job.in[1] + column];
    }
}

KERNEL(fold, WindowJob)
{
    FOR_EACH (k, job.planes * job.in[0] * job.in[1]) {
        int64_t plane = k, column = take_digit(&plane, job.in[1]), row = take_digit(&plane, job.in[0]);
        float sum = 0;
        for (int64_t down = 0; down < job.size[0]; down++) {
            int64_t out_row = window_at(&job, 0, row, down);
            for (int64_t right = 0; out_row >= 0 && right < job.size[1]; right++) {
                int64_t out_column = window_at(&job, 1, column, right),
                        tap = (plane * job.size[0] + down) * job.size[1] + right;
                sum += out_column < 0 ? 0 : FLOATS(1)[(tap * job.out[0] + out_row) * job.out[1] + out_column];
            }
        }
        FLOATS(0)[k] = sum;
    }
}

typedef struct {
    float sum, peak;
    int64_t winner; /* the first maximum's place in the plane; a NaN wins */
} Survey;

HELPER Survey survey_window(const WindowJob *job, GLOBAL const float *plane, int64_t out_row,
                            int64_t out_column)
{
    Survey survey = {0, 0, -1};
    for (int64_t down = 0; down < job->size[0]; down++) {
        int64_t row = input_at(job, 0, out_row, down);
        for (int64_t right = 0; row >= 0 && right < job->size[1]; right++) {
            int64_t column = input_at(job, 1, out_column, right), at = row * job->in[1] + column;
            if (column < 0)
                continue;
            survey.sum += plane[at];
            if (survey.winner < 0 || plane[at] > survey.peak || isnan(plane[at])) {
                survey.peak = plane[at];
                survey.winner = at;
            }
        }
    }
    return survey;
}

KERNEL(pool, WindowJob)
{
    FOR_EACH (k, job.planes * job.out[0] * job.out[1]) {
        int64_t plane = k, column = take_digit(&plane, job.out[1]), row = take_digit(&plane, job.out[0]);
        Survey survey = survey_window(&job, FLOATS(1) + plane * job.in[0] * job.in[1], row, column);
        FLOATS(0)[k] = job.averages ? survey.sum / (float)(job.size[0] * job.size[1]) : survey.peak;
    }
}

KERNEL(pool_grad, WindowJob)
{
    FOR_EACH (k, job.planes * job.in[0] * job.in[1]) {
        int64_t plane = k, column = take_digit(&plane, job.in[1]), row = take_digit(&plane, job.in[0]);
        int64_t own = row * job.in[1] + column;
        float sum = 0;
        for (int64_t down = 0; down < job.size[0]; down++) {
            int64_t out_row = window_at(&job, 0, row, down);
            for (int64_t right = 0; out_row >= 0 && right < job.size[1]; right++) {
                int64_t out_column = window_at(&job, 1, column, right);
                if (out_column >= 0 &&
                    (job.averages ||
                     survey_window(&job, FLOATS(2) + k - own, out_row, out_column).winner == own))
                    sum += FLOATS(1)[(plane * job.out[0] + out_row) * job.out[1] + out_column];
            }
        }
        FLOATS(0)[k] = job.averages ? sum / (float)(job.size[0] * job.size[1]) : sum;
    }
}
