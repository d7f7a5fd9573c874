/* Recipes for ops that treat each element alone. */
#include "devices/gpu/lowering.h"

void add_zeroing(Lowering *lowering, BufferRef out, int64_t count)
{
    MapJob job = {count, .formula = MAP_ZERO};
    LAUNCH(lowering, map, groups_for(count), job, out);
}

void add_total(Lowering *lowering, BufferRef terms, int64_t count, int64_t width)
{
    TotalJob job = {count, width};
    LAUNCH(lowering, total, 1, job, output(lowering, 0), terms);
}

#define BOTH_NAMES(op, y, dx) [MAP_##op] = #op, [MAP_##op##_grad] = #op "_grad",

static int64_t formula_for(const Lowering *lowering)
{
    static const char *const ops[] = {
        [MAP_SCALE] = "scale",
        [MAP_MSE] = "mse_loss",
        [MAP_L1] = "l1_loss",
        [MAP_BCE] = "bce_with_logits",
        [MAP_MSE_GRAD] = "mse_loss_grad",
        [MAP_L1_GRAD] = "l1_loss_grad",
        [MAP_BCE_GRAD] = "bce_with_logits_grad",
        EVERY_ACTIVATION(BOTH_NAMES) /* all that kernels/activations.h lists */
    };
    if (float_attribute(lowering, "approximate"))
        return is_op(lowering, "gelu") ? MAP_GELU_TANH : MAP_GELU_TANH_GRAD;
    int formula = COUNT_OF(ops) - 1;
    while (formula > 0 && !(ops[formula] && is_op(lowering, ops[formula])))
        formula--;
    return formula;
}

void lower_map(Lowering *lowering)
{
    const DfrunNode *node = lowering->node;
    int64_t count = dfrun_elements(&node->inputs[0]), groups = groups_for(count);
    MapJob job = {
        count,
        formula_for(lowering),
        node->input_count > 1 && node->inputs[1].type == DFRUN_I32,
        float_attribute(lowering, dfrun_attribute(node, "negative_slope") ? "negative_slope" : "factor"),
        float_attribute(lowering, "offset"),
        node->first_row,
        count / node->inputs[0].dims[0]};
    if (node->outputs[0].type == DFRUN_F32) {
        LAUNCH(lowering, map, groups, job, output(lowering, 0), input(lowering, 0), input(lowering, 1));
        lowering->kernel->works_in_place = true;
        return;
    }
    BufferRef terms = new_scratch(lowering, 2 * groups * (int64_t)sizeof(double));
    LAUNCH(lowering, regression_loss, groups, job, terms, input(lowering, 0), input(lowering, 1),
           input(lowering, 2));
    add_total(lowering, terms, groups, 2);
}

void lower_dropout(Lowering *lowering)
{
    const DfrunTensor *x = &lowering->node->inputs[0];
    double p = float_attribute(lowering, "p");
    DropoutJob job = {dfrun_elements(x), lowering->node->first_row * dims_product(x, 1, x->rank),
                      (uint64_t)int_attribute(lowering, "key", 0), p, p < 1 ? 1 / (1 - p) : 0};
    LAUNCH(lowering, dropout, groups_for(job.count), job, output(lowering, 0), input(lowering, 0),
           input(lowering, 1));
    lowering->kernel->works_in_place = true;
}
