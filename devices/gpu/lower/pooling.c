/* Lowers max and average pooling. */
#include "devices/gpu/lowering.h"

WindowJob window_job(const Lowering *lowering, const DfrunTensor *x, const DfrunTensor *y)
{
    WindowJob job = {.planes = x->dims[0] * x->dims[1]};
    for (int axis = 0; axis < 2; axis++) {
        job.in[axis] = x->dims[2 + axis];
        job.out[axis] = y->dims[2 + axis];
        job.size[axis] = int_attribute(lowering, "kernel_size", axis);
        job.stride[axis] = int_attribute(lowering, "stride", axis);
        job.padding[axis] = int_attribute(lowering, "padding", axis);
        job.dilation[axis] = max_i64(int_attribute(lowering, "dilation", axis), 1);
    }
    return job;
}

void lower_pool(Lowering *lowering)
{
    const DfrunTensor *in = lowering->node->inputs, *out = lowering->node->outputs;
    bool is_forward = lowering->variant.direction == FORWARD;
    WindowJob job = is_forward ? window_job(lowering, in, out) : window_job(lowering, out, in);
    job.averages = lowering->variant.averages;
    int64_t groups = groups_for(dfrun_elements(out));
    if (is_forward)
        LAUNCH(lowering, pool, groups, job, output(lowering, 0), input(lowering, 0));
    else
        LAUNCH(lowering, pool_grad, groups, job, output(lowering, 0), input(lowering, 0), input(lowering, 1));
}
