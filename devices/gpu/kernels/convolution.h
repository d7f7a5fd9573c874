/* im2col, which turns a convolution into a GEMM, and col2im, its gradient. */
#pragma once

#include "devices/gpu/kernels/window.h"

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
