/* Lowers cross-entropy and accuracy. One kernel makes the loss and overwrites the logits with their gradient.
 */
#include "devices/gpu/kernels/losses.h"

#include <string.h>

#include "devices/gpu/lower/lines.h"
#include "devices/gpu/lower/strided.h"
#include "devices/gpu/lower/tables.h"

static bool is_weighted(const Node *node)
{
    return node->op == &op_weighted_cross_entropy || node->op == &op_weighted_cross_entropy_count ||
           node->op == &op_weighted_cross_entropy_grad;
}

/* The weighted ops have the rows' weights right after the target. */
static Tensor row_weights(GpuLowering *lowering, const Node *node, int target)
{
    return is_weighted(node) ? read_input_of(lowering, node, target + 1) : ABSENT;
}

/* `valid_rows`, or the gradient's `count`. NONE for no node. */
static ValueId last_input(const Node *node)
{
    return node ? input_of(node, is_weighted(node) ? 3 : 2) : NONE;
}

/* With zeros for a line's padding. */
static Tensor class_weights(GpuLowering *lowering, const Node *node)
{
    Setting setting = node_setting(node, "class_weights");
    int64_t room = padded_size(setting.count);
    float *weights = arena_new(lowering->arena, float, room);
    for (int k = 0; k < setting.count; k++)
        weights[k] = (float)setting.numbers[k];
    return room ? upload_constants(lowering, weights, (size_t)room * sizeof *weights) : ABSENT;
}

static ClassJob class_job(const Node *node, Lines lines, Tensor target)
{
    return (ClassJob){lines, node_int(node, "ignore_index"), .first_row = node->first_row,
                      .row_size = lines.count / target.shape.dims[0]};
}

static ClassJob cross_entropy_job(const Node *node, Lines lines, Tensor target, Tensor row_weights)
{
    ClassJob job = class_job(node, lines, target);
    Setting weights = node_setting(node, "class_weights");
    job.weight_sum = weights.count ? 0 : (double)lines.length;
    for (int k = 0; k < weights.count; k++)
        job.weight_sum += weights.numbers[k];
    job.has_integer_row_weights = row_weights.is_present && row_weights.type == TYPE_I32;
    job.smoothing = node_number(node, "label_smoothing");
    job.factor = node_number(node, "weight");
    return job;
}

static Tensor read_logits(GpuLowering *lowering, const Node *node)
{
    ValueId logits = input_of(node, 0);
    return read_value(lowering, logits, layout_for_lines(lowering, logits, (int)node_int(node, "dim")));
}

static void add_accuracy(GpuLowering *lowering, const Node *node)
{
    Tensor x = read_logits(lowering, node), target = read_input_of(lowering, node, 1);
    Tensor valid_rows = read_value(lowering, last_input(node), LAYOUT_PLAIN);
    ClassJob job = class_job(node, lines_of(x, (int)node_int(node, "dim")), target);
    job.top_k = node_int(node, "top_k");
    int64_t groups = spread_lines(lowering, &job.lines, vector_width(job.lines.extent, TENSORS(x)));
    Tensor terms = new_scratch(lowering, TYPE_F64, SHAPE(groups, 2));
    LAUNCH(lowering, accuracy, groups, job, x, target, terms, valid_rows);
    add_total(lowering, write_output_of(lowering, node, 0), terms, groups, 2);
}

static Tensor add_count(GpuLowering *lowering, const Node *node)
{
    Tensor target = read_input_of(lowering, node, 0);
    Tensor weights = row_weights(lowering, node, 0), count = write_output_of(lowering, node, 0);
    int classes = node_setting(node, "class_weights").count;
    Lines lines = {shape_elements(target.shape), classes ? classes : INT32_MAX};
    ClassJob job = cross_entropy_job(node, lines, target, weights);
    int64_t groups = groups_for(lines.count);
    Tensor terms = new_scratch(lowering, TYPE_F64, SHAPE(groups));
    LAUNCH(lowering, cross_entropy_count, groups, job, terms, target, class_weights(lowering, node), weights);
    add_total(lowering, count, terms, groups, 1);
    return count;
}

/* The anchor is the loss, or else `grad`, which may be NULL. */
static void add_cross_entropy(GpuLowering *lowering, const Node *grad, Tensor count)
{
    const Node *node = lowering->node, *loss = node->op->role == ROLE_LOSS ? node : NULL;
    Tensor x = read_logits(lowering, node), target = read_input_of(lowering, node, 1);
    Tensor weights = row_weights(lowering, node, 1);
    Tensor valid_rows = read_value(lowering, last_input(loss), LAYOUT_PLAIN);
    Tensor dx = grad ? write_value(lowering, output_of(grad, 0), x.layout) : ABSENT;
    ClassJob job = cross_entropy_job(node, lines_of(x, (int)node_int(node, "dim")), target, weights);
    int64_t groups = spread_lines(lowering, &job.lines, vector_width(job.lines.extent, TENSORS(x, dx)));
    Tensor terms = loss ? new_scratch(lowering, TYPE_F64, SHAPE(groups, 2)) : ABSENT;
    specialise(lowering, "RESIDENT_GROUPS", 1);
    specialise(lowering, "SMOOTHS", job.smoothing > 0);
    LAUNCH(lowering, cross_entropy, groups, job, x, target, terms, dx, count, valid_rows,
           class_weights(lowering, node), weights);
    if (loss)
        add_total(lowering, write_output_of(lowering, loss, 0), terms, groups, 2);
    work_in_place(lowering, dx, x);
}

/* Several losses may read the same logits. */
static bool is_gradient_of(const Node *grad, const Node *loss)
{
    if (!grad || last_input(loss) != NONE)
        return false;
    for (int k = 0; k < loss->in.count; k++)
        if (grad->in.items[k] != loss->in.items[k])
            return false;
    for (int k = 0; k < loss->op->attribute_count; k++) {
        Setting a = grad->settings[k], b = loss->settings[k];
        if (a.count != b.count ||
            (a.count && memcmp(a.numbers, b.numbers, (size_t)a.count * sizeof(double)) != 0))
            return false;
    }
    return true;
}

static bool lower_with_gradient(GpuLowering *lowering)
{
    const Node *loss = lowering->node;
    ValueId logits = input_of(loss, 0);
    const Op *grad_op = is_weighted(loss) ? &op_weighted_cross_entropy_grad : &op_cross_entropy_grad;
    const Op *count_op = is_weighted(loss) ? &op_weighted_cross_entropy_count : &op_cross_entropy_count;
    const Node *grad = later_reader(lowering, logits, grad_op);
    if (!is_gradient_of(grad, loss))
        return false;
    const Node *counter = later_reader(lowering, input_of(loss, 1), count_op);
    bool counts = counter && output_of(counter, 0) == last_input(grad) && absorb(lowering, counter);
    if (!absorb(lowering, grad))
        return false;
    Tensor count =
        counts ? add_count(lowering, counter) : read_value(lowering, last_input(grad), LAYOUT_PLAIN);
    /* An accuracy that came later would keep the logits from being overwritten. */
    for (const Node *metric; absorb(lowering, metric = later_reader(lowering, logits, &op_accuracy));)
        add_accuracy(lowering, metric);
    add_cross_entropy(lowering, grad, count);
    return true;
}

static void lower_loss(GpuLowering *lowering)
{
    add_cross_entropy(lowering, NULL, ABSENT);
}

static void lower_gradient(GpuLowering *lowering)
{
    const Node *node = lowering->node;
    add_cross_entropy(lowering, node, read_value(lowering, last_input(node), LAYOUT_PLAIN));
}

static void lower_count(GpuLowering *lowering)
{
    add_count(lowering, lowering->node);
}

static void lower_accuracy(GpuLowering *lowering)
{
    add_accuracy(lowering, lowering->node);
}

const GpuOp gpu_loss_ops[] = {
    {&op_cross_entropy, lower_loss, lower_with_gradient},
    {&op_cross_entropy_count, lower_count},
    {&op_cross_entropy_grad, lower_gradient},
    {&op_accuracy, lower_accuracy},
    {&op_weighted_cross_entropy, lower_loss, lower_with_gradient},
    {&op_weighted_cross_entropy_count, lower_count},
    {&op_weighted_cross_entropy_grad, lower_gradient},
    {0},
};
