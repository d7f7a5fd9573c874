/* Lowers the losses and metrics. */
#include "devices/gpu/lowering.h"

static ClassJob class_job(const Lowering *lowering, Lines lines)
{
    const DfrunAttribute *weights = dfrun_attribute(lowering->node, "class_weights");
    double weight_sum = weights && weights->count ? 0 : (double)lines.length;
    for (int k = 0; weights && k < weights->count; k++)
        weight_sum += weights->numbers[k];
    return (ClassJob){lines,
                      int_attribute(lowering, "ignore_index", 0),
                      int_attribute(lowering, "top_k", 0),
                      lowering->node->first_row,
                      lines.count / lowering->node->inputs[0].dims[0],
                      float_attribute(lowering, "label_smoothing"),
                      weight_sum,
                      float_attribute(lowering, "weight")};
}

void lower_cross_entropy(Lowering *lowering)
{
    ClassJob job = class_job(lowering, lines_along(lowering, (int)int_attribute(lowering, "dim", 0)));
    bool is_gradient = is_op(lowering, "cross_entropy_grad");
    BufferRef out = is_gradient ? output(lowering, 0)
                                : new_scratch(lowering, 2 * job.lines.count * (int64_t)sizeof(double));
    KernelId kernel = is_gradient ? KERNEL_cross_entropy_grad
                      : job.top_k ? KERNEL_accuracy
                                  : KERNEL_cross_entropy;
    add_launch(lowering, kernel, groups_for_lines(job.lines), &job, sizeof job,
               (BufferRef[MAX_OPERANDS]){out, input(lowering, 0), input(lowering, 1), input(lowering, 2),
                                         upload_attribute(lowering, "class_weights")});
    if (!is_gradient)
        add_total(lowering, out, job.lines.count, 2);
    lowering->kernel->works_in_place = is_gradient;
}

void lower_cross_entropy_count(Lowering *lowering)
{
    const DfrunAttribute *weights = dfrun_attribute(lowering->node, "class_weights");
    int64_t classes = weights && weights->count ? weights->count : INT32_MAX;
    ClassJob job = class_job(lowering, lines_of(dfrun_elements(lowering->node->inputs), classes, 1));
    int64_t groups = groups_for(job.lines.count);
    BufferRef terms = new_scratch(lowering, groups * (int64_t)sizeof(double));
    LAUNCH(lowering, cross_entropy_count, groups, job, terms, input(lowering, 0),
           upload_attribute(lowering, "class_weights"));
    add_total(lowering, terms, groups, 1);
}
