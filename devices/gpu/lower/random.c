/* Lowers dropout and uniform noise. */
#include "devices/gpu/lowering.h"

static RandomJob random_job(const Lowering *lowering)
{
    const DfrunTensor *y = &lowering->node->outputs[0];
    double p = float_attribute(lowering, "p");
    return (RandomJob){.count = dfrun_elements(y),
                       .first_index = lowering->node->first_row * dims_product(y, 1, y->rank),
                       .key = (uint64_t)int_attribute(lowering, "key", 0),
                       .p = p,
                       .factor = p < 1 ? 1 / (1 - p) : 0};
}

void lower_dropout(Lowering *lowering)
{
    RandomJob job = random_job(lowering);
    LAUNCH(lowering, random, groups_for(job.count), job, output(lowering, 0), input(lowering, 1),
           input(lowering, 0));
    lowering->kernel->works_in_place = true;
}

void lower_uniform(Lowering *lowering)
{
    RandomJob job = random_job(lowering);
    LAUNCH(lowering, random, groups_for(job.count), job, output(lowering, 0), input(lowering, 0));
}
