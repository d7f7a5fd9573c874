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

static Lines lines_along(const Lowering *lowering, int dim)
{
    const DfrunTensor *x = &lowering->node->inputs[0];
    return lines_of(dfrun_elements(x) / x->dims[dim], x->dims[dim], span(x, dim + 1, x->rank));
}

void lower_softmax(Lowering *lowering)
{
    SoftmaxJob job = {lines_along(lowering, (int)whole(lowering, "dim", 0)), lowering->node->op[0] == 'l'};
    if (lowering->node->input_count == 1)
        LAUNCH(lowering, softmax, groups_for_lines(job.lines), job, output(lowering, 0), input(lowering, 0));
    else
        LAUNCH(lowering, softmax_grad, groups_for_lines(job.lines), job, output(lowering, 0),
               input(lowering, 0), input(lowering, 1));
    lowering->kernel->works_in_place = true;
}

static ClassJob class_job(const Lowering *lowering, Lines lines)
{
    const DfrunAttribute *weights = dfrun_attribute(lowering->node, "class_weights");
    double weight_sum = weights && weights->count ? 0 : (double)lines.length;
    for (int k = 0; weights && k < weights->count; k++)
        weight_sum += weights->numbers[k];
    return (ClassJob){lines,
                      whole(lowering, "ignore_index", 0),
                      whole(lowering, "top_k", 0),
                      lowering->node->first_row,
                      lines.count / lowering->node->inputs[0].dims[0],
                      number(lowering, "label_smoothing"),
                      weight_sum,
                      number(lowering, "weight")};
}

void lower_classes(Lowering *lowering)
{
    ClassJob job = class_job(lowering, lines_along(lowering, (int)whole(lowering, "dim", 0)));
    bool is_gradient = is_op(lowering, "cross_entropy_grad");
    BufferRef out = is_gradient ? output(lowering, 0)
                                : new_scratch(lowering, 2 * job.lines.count * (int64_t)sizeof(double));
    KernelId kernel = is_gradient ? KERNEL_cross_entropy_grad
                      : job.top_k ? KERNEL_accuracy
                                  : KERNEL_cross_entropy;
    add_launch(lowering, kernel, groups_for_lines(job.lines), &job, sizeof job,
               (BufferRef[MAX_OPERANDS]){out, input(lowering, 0), input(lowering, 1), input(lowering, 2),
                                         constants(lowering, "class_weights")});
    if (!is_gradient)
        add_total(lowering, out, job.lines.count, 2);
    lowering->kernel->works_in_place = is_gradient;
}

void lower_class_count(Lowering *lowering)
{
    const DfrunAttribute *weights = dfrun_attribute(lowering->node, "class_weights");
    int64_t classes = weights && weights->count ? weights->count : INT32_MAX;
    ClassJob job = class_job(lowering, lines_of(dfrun_elements(lowering->node->inputs), classes, 1));
    int64_t groups = groups_for(job.lines.count);
    BufferRef terms = new_scratch(lowering, groups * (int64_t)sizeof(double));
    LAUNCH(lowering, class_count, groups, job, terms, input(lowering, 0),
           constants(lowering, "class_weights"));
    add_total(lowering, terms, groups, 1);
}

static LineNormJob line_norm_job(const Lowering *lowering)
{
    return (LineNormJob){lines_along(lowering, lowering->node->inputs[0].rank - 1),
                         is_op(lowering, "layer_norm") || is_op(lowering, "layer_norm_grad"),
                         number(lowering, "eps")};
}

void lower_line_norm(Lowering *lowering)
{
    LineNormJob job = line_norm_job(lowering);
    LAUNCH(lowering, line_norm, groups_for_lines(job.lines), job, output(lowering, 0), input(lowering, 0),
           input(lowering, 1), input(lowering, 2));
    lowering->kernel->works_in_place = true;
}

void lower_line_norm_grad(Lowering *lowering)
{
    LineNormJob job = line_norm_job(lowering);
    Lines lines = job.lines;
    BufferRef gemms = new_scratch(lowering, lines.count * lines.length * (int64_t)sizeof(float));
    LAUNCH(lowering, line_norm_grad, groups_for_lines(lines), job, output(lowering, 0), input(lowering, 1),
           input(lowering, 2), input(lowering, 0), gemms);
    add_sum(lowering, output(lowering, 1), gemms, lines.count, lines.length, 1, false);
    add_sum(lowering, output(lowering, 2), input(lowering, 0), lines.count, lines.length, 1, false);
}

void lower_embedding(Lowering *lowering)
{
    const DfrunNode *node = lowering->node;
    bool is_gradient = is_op(lowering, "embedding_grad");
    const DfrunTensor *table = is_gradient ? &node->outputs[0] : &node->inputs[1];
    LookupJob job = {dfrun_elements(&node->inputs[is_gradient]), table->dims[0], table->dims[1]};
    if (!is_gradient) {
        LAUNCH(lowering, embedding, groups_for(job.ids * job.width), job, output(lowering, 0),
               input(lowering, 0), input(lowering, 1));
        return;
    }
    add_zeroing(lowering, output(lowering, 0), dfrun_elements(table));
    LAUNCH(lowering, embedding_grad, job.ids, job, output(lowering, 0), input(lowering, 1),
           input(lowering, 0));
}
