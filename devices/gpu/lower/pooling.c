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
    bool is_gradient = is_op(lowering, "max_pool2d_grad") || is_op(lowering, "avg_pool2d_grad");
    WindowJob job = window_job(lowering, is_gradient ? out : in, is_gradient ? in : out);
    job.averages = is_op(lowering, "avg_pool2d") || is_op(lowering, "avg_pool2d_grad");
    add_launch(lowering, is_gradient ? KERNEL_pool_grad : KERNEL_pool, groups_for(dfrun_elements(out)), &job,
               sizeof job,
               (BufferRef[MAX_OPERANDS]){output(lowering, 0), input(lowering, 0), input(lowering, 1)});
}
