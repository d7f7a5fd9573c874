/* Lowers cross-entropy and accuracy. */
#include "devices/gpu/lowering.h"

/* The weighted ops have the rows' weights right after the target. */
static BufferRef row_weights(const Lowering *lowering, int target)
{
    return lowering->variant.is_weighted ? input(lowering, target + 1) : ABSENT;
}

/* `valid_rows`, or the gradient's `count`. */
static BufferRef last_input(const Lowering *lowering)
{
    return input(lowering, lowering->variant.is_weighted ? 3 : 2);
}

static ClassJob class_job(const Lowering *lowering, Lines lines, int target)
{
    bool has_integers = lowering->variant.is_weighted && lowering->node->inputs[target + 1].type == DFRUN_I32;
    const DfrunAttribute *weights = dfrun_attribute(lowering->node, "class_weights");
    double weight_sum = weights && weights->count ? 0 : (double)lines.length;
    for (int k = 0; weights && k < weights->count; k++)
        weight_sum += weights->numbers[k];
    return (ClassJob){.lines = lines,
                      .ignored = int_attribute(lowering, "ignore_index", 0),
                      .top_k = int_attribute(lowering, "top_k", 0),
                      .first_row = lowering->node->first_row,
                      .row_size = lines.count / lowering->node->inputs[0].dims[0],
                      .has_integer_row_weights = has_integers,
                      .smoothing = float_attribute(lowering, "label_smoothing"),
                      .weight_sum = weight_sum,
                      .factor = float_attribute(lowering, "weight")};
}

/* A line is the logits of one target. */
static ClassJob logits_job(const Lowering *lowering)
{
    return class_job(lowering, lines_along(lowering, (int)int_attribute(lowering, "dim", 0)), 1);
}

void lower_cross_entropy(Lowering *lowering)
{
    ClassJob job = logits_job(lowering);
    BufferRef terms = new_scratch(lowering, 2 * job.lines.count * (int64_t)sizeof(double));
    LAUNCH(lowering, cross_entropy, groups_for_lines(job.lines), job, terms, input(lowering, 0),
           input(lowering, 1), last_input(lowering), upload_attribute(lowering, "class_weights"),
           row_weights(lowering, 1));
    add_total(lowering, terms, job.lines.count, 2);
}

void lower_cross_entropy_grad(Lowering *lowering)
{
    ClassJob job = logits_job(lowering);
    LAUNCH(lowering, cross_entropy_grad, groups_for_lines(job.lines), job, output(lowering, 0),
           input(lowering, 0), input(lowering, 1), last_input(lowering),
           upload_attribute(lowering, "class_weights"), row_weights(lowering, 1));
    lowering->kernel->works_in_place = true;
}

void lower_cross_entropy_count(Lowering *lowering)
{
    const DfrunAttribute *weights = dfrun_attribute(lowering->node, "class_weights");
    int64_t classes = weights && weights->count ? weights->count : INT32_MAX;
    ClassJob job = class_job(lowering, lines_of(dfrun_elements(lowering->node->inputs), classes, 1), 0);
    int64_t groups = groups_for(job.lines.count);
    BufferRef terms = new_scratch(lowering, groups * (int64_t)sizeof(double));
    LAUNCH(lowering, cross_entropy_count, groups, job, terms, input(lowering, 0),
           upload_attribute(lowering, "class_weights"), row_weights(lowering, 0));
    add_total(lowering, terms, groups, 1);
}

void lower_accuracy(Lowering *lowering)
{
    ClassJob job = logits_job(lowering);
    BufferRef terms = new_scratch(lowering, 2 * job.lines.count * (int64_t)sizeof(double));
    LAUNCH(lowering, accuracy, groups_for_lines(job.lines), job, terms, input(lowering, 0),
           input(lowering, 1), input(lowering, 2));
    add_total(lowering, terms, job.lines.count, 2);
}
