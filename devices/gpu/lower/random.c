/* Lowers dropout and uniform noise. */
#include "devices/gpu/kernels/random.h"

#include "devices/gpu/lower/tables.h"

static void lower_random(GpuLowering *lowering)
{
    bool is_dropout = lowering->node->op == &op_dropout_apply;
    Tensor x = is_dropout ? read_input(lowering, 0) : ABSENT, y = write_output(lowering, 0);
    double p = float_attribute(lowering, "p", 0);
    int width = vector_width(tensor_elements(y), TENSORS(y, x));
    RandomJob job = {.count = tensor_elements(y) / width,
                     .first_index = lowering->node->first_row * shape_product(y.shape, 1, y.shape.rank),
                     .key = (uint64_t)int_attribute(lowering, "key", 0),
                     .p = p,
                     .factor = p < 1 ? 1 / (1 - p) : 0};
    Tensor step = read_input(lowering, is_dropout);
    if (shape_elements(step.shape) > 1)
        job.row_size = shape_product(y.shape, 1, y.shape.rank);
    specialise(lowering, "VECTOR", width);
    LAUNCH(lowering, random, groups_for(job.count), job, y, step, x);
    work_in_place(lowering, y, x);
}

const GpuOp gpu_random_ops[] = {{&op_dropout_apply, lower_random}, {&op_uniform, lower_random}, {0}};
