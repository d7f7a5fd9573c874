/* Recipes for softmax, losses over classes, layer norms and embeddings. */
#include "devices/gpu/lowering.h"

enum { PLACES_PER_THREAD = 4 };

Lines lines_of(int64_t count, int64_t length, int64_t inner)
{
    /* Along an outer dimension, neighbouring lines lie side by side, so each gets one thread. */
    return (Lines){count, length, inner,
                   inner > 1 ? 1 : power_of_two_for(divide_up(length, PLACES_PER_THREAD), GROUP_SIZE)};
}

int64_t groups_for_lines(Lines lines)
{
    return divide_up(lines.count, GROUP_SIZE / lines.team);
}

static Lines lines_along(const Recipe *recipe, int dim)
{
    const DfrunTensor *x = &recipe->node->inputs[0];
    return lines_of(dfrun_elements(x) / x->dims[dim], x->dims[dim], span(x, dim + 1, x->rank));
}

void cook_softmax(Recipe *recipe)
{
    SoftmaxJob job = {lines_along(recipe, (int)whole(recipe, "dim", 0)), recipe->node->op[0] == 'l'};
    if (recipe->node->input_count == 1)
        LAUNCH(recipe, softmax, groups_for_lines(job.lines), job, output(recipe, 0), input(recipe, 0));
    else
        LAUNCH(recipe, softmax_grad, groups_for_lines(job.lines), job, output(recipe, 0), input(recipe, 0),
               input(recipe, 1));
    recipe->kernel->works_in_place = true;
}

static ClassJob class_job(const Recipe *recipe, Lines lines)
{
    const DfrunAttribute *weights = dfrun_attribute(recipe->node, "class_weights");
    double weight_sum = weights && weights->count ? 0 : (double)lines.length;
    for (int k = 0; weights && k < weights->count; k++)
        weight_sum += weights->numbers[k];
    return (ClassJob){lines,
                      whole(recipe, "ignore_index", 0),
                      whole(recipe, "top_k", 0),
                      recipe->node->first_row,
                      lines.count / recipe->node->inputs[0].dims[0],
                      number(recipe, "label_smoothing"),
                      weight_sum,
                      number(recipe, "weight")};
}

void cook_classes(Recipe *recipe)
{
    ClassJob job = class_job(recipe, lines_along(recipe, (int)whole(recipe, "dim", 0)));
    bool is_gradient = is_op(recipe, "cross_entropy_grad");
    Operand out =
        is_gradient ? output(recipe, 0) : new_scratch(recipe, 2 * job.lines.count * (int64_t)sizeof(double));
    KernelId kernel = is_gradient ? KERNEL_cross_entropy_grad
                      : job.top_k ? KERNEL_accuracy
                                  : KERNEL_cross_entropy;
    add_launch(recipe, kernel, groups_for_lines(job.lines), &job, sizeof job,
               (Operand[MAX_OPERANDS]){out, input(recipe, 0), input(recipe, 1), input(recipe, 2),
                                       constants(recipe, "class_weights")});
    if (!is_gradient)
        add_total(recipe, out, job.lines.count, 2);
    recipe->kernel->works_in_place = is_gradient;
}

void cook_class_count(Recipe *recipe)
{
    const DfrunAttribute *weights = dfrun_attribute(recipe->node, "class_weights");
    int64_t classes = weights && weights->count ? weights->count : INT32_MAX;
    ClassJob job = class_job(recipe, lines_of(dfrun_elements(recipe->node->inputs), classes, 1));
    int64_t groups = groups_for(job.lines.count);
    Operand terms = new_scratch(recipe, groups * (int64_t)sizeof(double));
    LAUNCH(recipe, class_count, groups, job, terms, input(recipe, 0), constants(recipe, "class_weights"));
    add_total(recipe, terms, groups, 1);
}

static LineNormJob line_norm_job(const Recipe *recipe)
{
    return (LineNormJob){lines_along(recipe, recipe->node->inputs[0].rank - 1),
                         is_op(recipe, "layer_norm") || is_op(recipe, "layer_norm_grad"),
                         number(recipe, "eps")};
}

void cook_line_norm(Recipe *recipe)
{
    LineNormJob job = line_norm_job(recipe);
    LAUNCH(recipe, line_norm, groups_for_lines(job.lines), job, output(recipe, 0), input(recipe, 0),
           input(recipe, 1), input(recipe, 2));
    recipe->kernel->works_in_place = true;
}

void cook_line_norm_grad(Recipe *recipe)
{
    LineNormJob job = line_norm_job(recipe);
    Lines lines = job.lines;
    Operand products = new_scratch(recipe, lines.count * lines.length * (int64_t)sizeof(float));
    LAUNCH(recipe, line_norm_grad, groups_for_lines(lines), job, output(recipe, 0), input(recipe, 1),
           input(recipe, 2), input(recipe, 0), products);
    add_sum(recipe, output(recipe, 1), products, lines.count, lines.length, 1, false);
    add_sum(recipe, output(recipe, 2), input(recipe, 0), lines.count, lines.length, 1, false);
}

void cook_embedding(Recipe *recipe)
{
    const DfrunNode *node = recipe->node;
    bool is_gradient = is_op(recipe, "embedding_grad");
    const DfrunTensor *table = is_gradient ? &node->outputs[0] : &node->inputs[1];
    LookupJob job = {dfrun_elements(&node->inputs[is_gradient]), table->dims[0], table->dims[1]};
    if (!is_gradient) {
        LAUNCH(recipe, embedding, groups_for(job.ids * job.width), job, output(recipe, 0), input(recipe, 0),
               input(recipe, 1));
        return;
    }
    add_zeroing(recipe, output(recipe, 0), dfrun_elements(table));
    LAUNCH(recipe, embedding_grad, job.ids, job, output(recipe, 0), input(recipe, 1), input(recipe, 0));
}
