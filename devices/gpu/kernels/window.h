/* The index arithmetic of sliding windows, for convolutions and pooling. Their gradients gather, and so need
 * no atomics: each input looks for the windows that hold it. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

/* The input under `tap` of window `out` along an axis, or -1 in the padding. */
HELPER int64_t input_at(const WindowJob *job, int axis, int64_t out, int64_t tap)
{
    int64_t in = out * job->stride[axis] + tap * job->dilation[axis] - job->padding[axis];
    return in >= 0 && in < job->in[axis] ? in : -1;
}

/* The window that has input `in` under `tap`, or -1. */
HELPER int64_t window_at(const WindowJob *job, int axis, int64_t in, int64_t tap)
{
    int64_t out = in + job->padding[axis] - tap * job->dilation[axis];
    if (out < 0)
        return -1;
    int64_t between_windows = divmod(&out, job->stride[axis]);
    return between_windows == 0 && out < job->out[axis] ? out : -1;
}
