/* Max and average pooling. */
#pragma once

#include "devices/gpu/kernels/window.h"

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
