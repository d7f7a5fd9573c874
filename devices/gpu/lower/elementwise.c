/* Recipes for ops that treat each element alone. */
#include "devices/gpu/lowering.h"

void add_zeroing(Recipe *recipe, Operand out, int64_t count)
{
    MapJob job = {count, .formula = MAP_ZERO};
    LAUNCH(recipe, map, groups_for(count), job, out);
}

void add_total(Recipe *recipe, Operand terms, int64_t count, int64_t width)
{
    TotalJob job = {count, width};
    LAUNCH(recipe, total, 1, job, output(recipe, 0), terms);
}

#define BOTH_NAMES(op, y, dx) [MAP_##op] = #op, [MAP_##op##_grad] = #op "_grad",

static int64_t formula_for(const Recipe *recipe)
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
    if (number(recipe, "approximate"))
        return is_op(recipe, "gelu") ? MAP_GELU_TANH : MAP_GELU_TANH_GRAD;
    int formula = COUNT_OF(ops) - 1;
    while (formula > 0 && !(ops[formula] && is_op(recipe, ops[formula])))
        formula--;
    return formula;
}

void cook_map(Recipe *recipe)
{
    const DfrunNode *node = recipe->node;
    int64_t count = dfrun_elements(&node->inputs[0]), groups = groups_for(count);
    MapJob job = {count,
                  formula_for(recipe),
                  node->input_count > 1 && node->inputs[1].type == DFRUN_I32,
                  number(recipe, dfrun_attribute(node, "negative_slope") ? "negative_slope" : "factor"),
                  number(recipe, "offset"),
                  node->first_row,
                  count / node->inputs[0].dims[0]};
    if (node->outputs[0].type == DFRUN_F32) {
        LAUNCH(recipe, map, groups, job, output(recipe, 0), input(recipe, 0), input(recipe, 1));
        recipe->kernel->works_in_place = true;
        return;
    }
    Operand terms = new_scratch(recipe, 2 * groups * (int64_t)sizeof(double));
    LAUNCH(recipe, regression, groups, job, terms, input(recipe, 0), input(recipe, 1), input(recipe, 2));
    add_total(recipe, terms, groups, 2);
}

void cook_dropout(Recipe *recipe)
{
    const DfrunTensor *x = &recipe->node->inputs[0];
    double p = number(recipe, "p");
    DropoutJob job = {dfrun_elements(x), recipe->node->first_row * span(x, 1, x->rank),
                      (uint64_t)whole(recipe, "key", 0), p, p < 1 ? 1 / (1 - p) : 0};
    LAUNCH(recipe, dropout, groups_for(job.count), job, output(recipe, 0), input(recipe, 0),
           input(recipe, 1));
    recipe->kernel->works_in_place = true;
}

void cook_update(Recipe *recipe)
{
    bool is_adam = is_op(recipe, "adam_update");
    UpdateJob job = {dfrun_elements(&recipe->node->inputs[0]),
                     is_adam,
                     whole(recipe, "nesterov", 0),
                     whole(recipe, "decoupled", 0),
                     number(recipe, "momentum"),
                     number(recipe, "beta1"),
                     number(recipe, "beta2"),
                     number(recipe, "eps"),
                     number(recipe, "weight_decay"),
                     number(recipe, "max_norm")};
    /* The inputs that follow the state are lr, Adam's step, and the global norm's square. */
    int lr = recipe->node->output_count;
    int64_t groups = groups_for(divide_up(job.count, 4));
    Operand squares = groups > 1 ? new_scratch(recipe, groups * (int64_t)sizeof(double)) : output(recipe, 0);
    LAUNCH(recipe, update, groups, job, squares, input(recipe, 0), output(recipe, 1), output(recipe, 2),
           output(recipe, 3), input(recipe, lr), is_adam ? input(recipe, lr + 1) : ABSENT,
           input(recipe, lr + 1 + is_adam));
    if (groups > 1)
        add_total(recipe, squares, groups, 1);
}
