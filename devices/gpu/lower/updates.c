/* Lowers the optimizers' updates, and the sum of squares that clipping needs. */
#include "devices/gpu/lowering.h"

void lower_update(Lowering *lowering)
{
    bool is_adam = is_op(lowering, "adam_update");
    UpdateJob job = {dfrun_elements(&lowering->node->inputs[0]), is_adam,
                     int_attribute(lowering, "nesterov", 0),     int_attribute(lowering, "decoupled", 0),
                     float_attribute(lowering, "momentum"),      float_attribute(lowering, "beta1"),
                     float_attribute(lowering, "beta2"),         float_attribute(lowering, "eps"),
                     float_attribute(lowering, "weight_decay"),  float_attribute(lowering, "max_norm")};
    /* The inputs that follow the state are lr, Adam's step, and the global norm's square. */
    int lr = lowering->node->output_count;
    int64_t groups = groups_for(divide_up(job.count, 4));
    BufferRef squares =
        groups > 1 ? new_scratch(lowering, groups * (int64_t)sizeof(double)) : output(lowering, 0);
    LAUNCH(lowering, update, groups, job, squares, input(lowering, 0), output(lowering, 1),
           output(lowering, 2), output(lowering, 3), input(lowering, lr),
           is_adam ? input(lowering, lr + 1) : ABSENT, input(lowering, lr + 1 + is_adam));
    if (groups > 1)
        add_total(lowering, squares, groups, 1);
}
