/* Recipes for batch norm. */
#include "devices/gpu/lowering.h"

/* A channel is cut into parts until about this many groups have work, or each thread has only a few terms. */
enum { BUSY_GROUPS = 1024, LEAST_TERMS = 8 };

static BatchNormJob batch_norm_job(const Lowering *lowering)
{
    const DfrunTensor *x = lowering->node->inputs;
    BatchNormJob job = {x->dims[0], x->dims[1], dims_product(x, 2, x->rank),
                        .eps = float_attribute(lowering, "eps")};
    job.parts =
        max_i64(1, min_i64(BUSY_GROUPS / job.channels, job.rows * job.positions / GROUP_SIZE / LEAST_TERMS));
    return job;
}

void lower_batch_norm_sums(Lowering *lowering)
{
    BatchNormJob job = batch_norm_job(lowering);
    bool is_gradient = lowering->node->input_count > 1;
    BufferRef terms = new_scratch(lowering, 2 * job.parts * job.channels * (int64_t)sizeof(double));
    LAUNCH(lowering, batch_norm_partial_sums, job.parts * job.channels, job, terms,
           input(lowering, is_gradient), is_gradient ? input(lowering, 0) : ABSENT, input(lowering, 2));
    LAUNCH(lowering, batch_norm_sums, groups_for(2 * job.channels), job, output(lowering, 0), terms,
           output(lowering, 1), output(lowering, 2));
}

void lower_batch_norm(Lowering *lowering)
{
    static const struct {
        const char *op;
        int x, dy, weight, bias, sums, grad_sums, mean, variance; /* inputs */
    } forms[] = {
        {"batch_norm", 0, NONE, 1, 2, NONE, NONE, 3, 4},
        {"batch_norm_apply", 0, NONE, 2, 3, 1, NONE, NONE, NONE},
        {"batch_norm_grad_frozen", NONE, 0, 1, NONE, NONE, NONE, NONE, 2},
        {"batch_norm_grad_input", 1, 0, 4, NONE, 2, 3, NONE, NONE},
    };
    int k = 0;
    while (k + 1 < COUNT_OF(forms) && !is_op(lowering, forms[k].op))
        k++;
    BatchNormJob job = batch_norm_job(lowering);
    BufferRef coefficients = new_scratch(lowering, 4 * job.channels * (int64_t)sizeof(float));
    LAUNCH(lowering, batch_norm_coefficients, groups_for(job.channels), job, coefficients,
           input(lowering, forms[k].weight), input(lowering, forms[k].bias), input(lowering, forms[k].sums),
           input(lowering, forms[k].grad_sums), input(lowering, forms[k].mean),
           input(lowering, forms[k].variance));
    LAUNCH(lowering, batch_norm_apply, groups_for(dfrun_elements(lowering->node->outputs)), job,
           output(lowering, 0), coefficients, input(lowering, forms[k].x), input(lowering, forms[k].dy));
    lowering->kernel->works_in_place = true;
}

void lower_batch_norm_track(Lowering *lowering)
{
    BatchNormJob job = {.channels = dfrun_elements(lowering->node->outputs),
                        .momentum = float_attribute(lowering, "momentum")};
    LAUNCH(lowering, batch_norm_track, groups_for(job.channels), job, output(lowering, 0),
           output(lowering, 1), input(lowering, 0));
}
