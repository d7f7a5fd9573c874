/* Lowers the optimizers' updates, and the sum of squares that clipping needs. */
#include "devices/gpu/lowering.h"

enum { ELEMENTS_PER_THREAD = 4 };

void lower_update(Lowering *lowering)
{
    UpdateJob job = {.count = dfrun_elements(&lowering->node->inputs[0]),
                     .formula = lowering->variant.formula,
                     .is_nesterov = int_attribute(lowering, "nesterov", 0),
                     .is_decoupled = int_attribute(lowering, "decoupled", 0),
                     .momentum = float_attribute(lowering, "momentum"),
                     .beta1 = float_attribute(lowering, "beta1"),
                     .beta2 = float_attribute(lowering, "beta2"),
                     .eps = float_attribute(lowering, "eps"),
                     .weight_decay = float_attribute(lowering, "weight_decay"),
                     .max_norm = float_attribute(lowering, "max_norm")};
    /* The inputs that follow the state are lr, Adam's step, and the global norm's square. */
    int next = lowering->node->output_count;
    BufferRef lr = input(lowering, next++);
    BufferRef step = ABSENT;
    if (job.formula == UPDATE_ADAM)
        step = input(lowering, next++);
    BufferRef all_squares = input(lowering, next);

    int64_t groups = groups_for(divide_up(job.count, ELEMENTS_PER_THREAD));
    BufferRef squares =
        groups > 1 ? new_scratch(lowering, groups * (int64_t)sizeof(double)) : output(lowering, 0);
    LAUNCH(lowering, update, groups, job, squares, input(lowering, 0), output(lowering, 1),
           output(lowering, 2), output(lowering, 3), lr, step, all_squares);
    if (groups > 1)
        add_total(lowering, squares, groups, 1);
}
