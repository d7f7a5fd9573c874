/* Max and average pooling. */
#pragma once

#include "devices/gpu/kernels/window.h"

typedef struct {
    float sum, max;
    int64_t argmax; /* the first maximum's offset in the plane; a NaN wins */
} WindowStats;

HELPER WindowStats window_stats(const WindowJob *job, GLOBAL const float *plane, int64_t out_row,
                                int64_t out_column)
{
    WindowStats stats = {0, 0, -1};
    for (int64_t tap_row = 0; tap_row < job->size[0]; tap_row++) {
        int64_t row = input_at(job, 0, out_row, tap_row);
        for (int64_t tap_column = 0; row >= 0 && tap_column < job->size[1]; tap_column++) {
            int64_t column = input_at(job, 1, out_column, tap_column), at = row * job->in[1] + column;
            if (column < 0)
                continue;
            stats.sum += plane[at];
            if (stats.argmax < 0 || plane[at] > stats.max || isnan(plane[at])) {
                stats.max = plane[at];
                stats.argmax = at;
            }
        }
    }
    return stats;
}

KERNEL(pool, WindowJob)
{
    enum { Y, X };
    FOR_EACH (k, job.planes * job.out[0] * job.out[1]) {
        int64_t plane = k;
        int64_t column = divmod(&plane, job.out[1]);
        int64_t row = divmod(&plane, job.out[0]);
        WindowStats stats = window_stats(&job, FLOATS(X) + plane * job.in[0] * job.in[1], row, column);
        FLOATS(Y)[k] = job.averages ? stats.sum / (float)(job.size[0] * job.size[1]) : stats.max;
    }
}

KERNEL(pool_grad, WindowJob)
{
    enum { DX, DY, X };
    FOR_EACH (k, job.planes * job.in[0] * job.in[1]) {
        int64_t plane = k;
        int64_t column = divmod(&plane, job.in[1]);
        int64_t row = divmod(&plane, job.in[0]);
        int64_t in_plane = row * job.in[1] + column;
        float sum = 0;
        for (int64_t tap_row = 0; tap_row < job.size[0]; tap_row++) {
            int64_t out_row = window_at(&job, 0, row, tap_row);
            for (int64_t tap_column = 0; out_row >= 0 && tap_column < job.size[1]; tap_column++) {
                int64_t out_column = window_at(&job, 1, column, tap_column);
                if (out_column < 0)
                    continue;
                bool gets_gradient =
                    job.averages ||
                    window_stats(&job, FLOATS(X) + k - in_plane, out_row, out_column).argmax == in_plane;
                if (gets_gradient)
                    sum += FLOATS(DY)[(plane * job.out[0] + out_row) * job.out[1] + out_column];
            }
        }
        FLOATS(DX)[k] = job.averages ? sum / (float)(job.size[0] * job.size[1]) : sum;
    }
}
