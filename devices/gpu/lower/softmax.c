/* Lowers softmax and log-softmax. */
#include "devices/gpu/lowering.h"

static SoftmaxJob softmax_job(const Lowering *lowering)
{
    return (SoftmaxJob){lines_along(lowering, (int)int_attribute(lowering, "dim", 0)),
                        lowering->variant.is_log};
}

void lower_softmax(Lowering *lowering)
{
    SoftmaxJob job = softmax_job(lowering);
    LAUNCH(lowering, softmax, groups_for_lines(job.lines), job, output(lowering, 0), input(lowering, 0));
    lowering->kernel->works_in_place = true;
}

void lower_softmax_grad(Lowering *lowering)
{
    SoftmaxJob job = softmax_job(lowering);
    LAUNCH(lowering, softmax_grad, groups_for_lines(job.lines), job, output(lowering, 0), input(lowering, 0),
           input(lowering, 1));
    lowering->kernel->works_in_place = true;
}
