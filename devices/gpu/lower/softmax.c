/* Lowers softmax and log-softmax. */
#include "devices/gpu/lowering.h"

void lower_softmax(Lowering *lowering)
{
    SoftmaxJob job = {lines_along(lowering, (int)int_attribute(lowering, "dim", 0)),
                      lowering->node->op[0] == 'l'};
    if (lowering->node->input_count == 1)
        LAUNCH(lowering, softmax, groups_for_lines(job.lines), job, output(lowering, 0), input(lowering, 0));
    else
        LAUNCH(lowering, softmax_grad, groups_for_lines(job.lines), job, output(lowering, 0),
               input(lowering, 0), input(lowering, 1));
    lowering->kernel->works_in_place = true;
}
