/* Lowers batch norm. */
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

/* For the forward sums, dy and `sums` are absent. */
static void add_channel_sums(Lowering *lowering, BufferRef x, BufferRef dy, BufferRef sums)
{
    BatchNormJob job = batch_norm_job(lowering);
    BufferRef terms = new_scratch(lowering, 2 * job.parts * job.channels * (int64_t)sizeof(double));
    LAUNCH(lowering, batch_norm_partial_sums, job.parts * job.channels, job, terms, x, dy, sums);
    LAUNCH(lowering, batch_norm_sums, groups_for(2 * job.channels), job, output(lowering, 0), terms,
           output(lowering, 1), output(lowering, 2));
}

void lower_batch_norm_sums(Lowering *lowering)
{
    add_channel_sums(lowering, input(lowering, 0), ABSENT, ABSENT);
}

void lower_batch_norm_grad_sums(Lowering *lowering)
{
    add_channel_sums(lowering, input(lowering, 1), input(lowering, 0), input(lowering, 2));
}

/* Those that an op lacks stay absent. */
typedef struct {
    BufferRef x, dy, weight, bias, sums, grad_sums, running_mean, running_var;
} BatchNormInputs;

/* Each of the ops below is an affine map of x and dy, with coefficients for each channel. */
static void add_affine_map(Lowering *lowering, BatchNormInputs in)
{
    BatchNormJob job = batch_norm_job(lowering);
    BufferRef coefficients = new_scratch(lowering, 4 * job.channels * (int64_t)sizeof(float));
    LAUNCH(lowering, batch_norm_coefficients, groups_for(job.channels), job, coefficients, in.weight, in.bias,
           in.sums, in.grad_sums, in.running_mean, in.running_var);
    LAUNCH(lowering, batch_norm_apply, groups_for(dfrun_elements(lowering->node->outputs)), job,
           output(lowering, 0), coefficients, in.x, in.dy);
    lowering->kernel->works_in_place = true;
}

void lower_batch_norm(Lowering *lowering)
{
    add_affine_map(lowering, (BatchNormInputs){.x = input(lowering, 0),
                                               .weight = input(lowering, 1),
                                               .bias = input(lowering, 2),
                                               .running_mean = input(lowering, 3),
                                               .running_var = input(lowering, 4)});
}

void lower_batch_norm_grad_frozen(Lowering *lowering)
{
    add_affine_map(lowering, (BatchNormInputs){.dy = input(lowering, 0),
                                               .weight = input(lowering, 1),
                                               .running_var = input(lowering, 2)});
}

void lower_batch_norm_apply(Lowering *lowering)
{
    add_affine_map(lowering, (BatchNormInputs){.x = input(lowering, 0),
                                               .sums = input(lowering, 1),
                                               .weight = input(lowering, 2),
                                               .bias = input(lowering, 3)});
}

void lower_batch_norm_grad_input(Lowering *lowering)
{
    add_affine_map(lowering, (BatchNormInputs){.dy = input(lowering, 0),
                                               .x = input(lowering, 1),
                                               .sums = input(lowering, 2),
                                               .grad_sums = input(lowering, 3),
                                               .weight = input(lowering, 4)});
}

void lower_batch_norm_track(Lowering *lowering)
{
    BatchNormJob job = {.channels = dfrun_elements(lowering->node->outputs),
                        .momentum = float_attribute(lowering, "momentum")};
    LAUNCH(lowering, batch_norm_track, groups_for(job.channels), job, output(lowering, 0),
           output(lowering, 1), input(lowering, 0));
}
