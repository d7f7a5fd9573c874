/* Recipes for batch norm. */
#include "devices/gpu/lowering.h"

/* A channel is cut into parts until about this many groups have work, or each thread has only a few terms. */
enum { BUSY_GROUPS = 1024, LEAST_TERMS = 8 };

static NormJob norm_job(const Recipe *recipe)
{
    const DfrunTensor *x = recipe->node->inputs;
    NormJob job = {x->dims[0], x->dims[1], span(x, 2, x->rank), .eps = number(recipe, "eps")};
    job.parts =
        max_i64(1, min_i64(BUSY_GROUPS / job.channels, job.rows * job.positions / GROUP_SIZE / LEAST_TERMS));
    return job;
}

void cook_norm_sums(Recipe *recipe)
{
    NormJob job = norm_job(recipe);
    bool is_gradient = recipe->node->input_count > 1;
    Operand terms = new_scratch(recipe, 2 * job.parts * job.channels * (int64_t)sizeof(double));
    LAUNCH(recipe, norm_measure, job.parts * job.channels, job, terms, input(recipe, is_gradient),
           is_gradient ? input(recipe, 0) : ABSENT, input(recipe, 2));
    LAUNCH(recipe, norm_collect, groups_for(2 * job.channels), job, output(recipe, 0), terms,
           output(recipe, 1), output(recipe, 2));
}

void cook_norm(Recipe *recipe)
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
    while (k + 1 < COUNT_OF(forms) && !is_op(recipe, forms[k].op))
        k++;
    NormJob job = norm_job(recipe);
    Operand coefficients = new_scratch(recipe, 4 * job.channels * (int64_t)sizeof(float));
    LAUNCH(recipe, norm_coefficients, groups_for(job.channels), job, coefficients,
           input(recipe, forms[k].weight), input(recipe, forms[k].bias), input(recipe, forms[k].sums),
           input(recipe, forms[k].grad_sums), input(recipe, forms[k].mean), input(recipe, forms[k].variance));
    LAUNCH(recipe, norm_apply, groups_for(dfrun_elements(recipe->node->outputs)), job, output(recipe, 0),
           coefficients, input(recipe, forms[k].x), input(recipe, forms[k].dy));
    recipe->kernel->works_in_place = true;
}

void cook_norm_track(Recipe *recipe)
{
    NormJob job = {.channels = dfrun_elements(recipe->node->outputs), .momentum = number(recipe, "momentum")};
    LAUNCH(recipe, norm_track, groups_for(job.channels), job, output(recipe, 0), output(recipe, 1),
           input(recipe, 0));
}
