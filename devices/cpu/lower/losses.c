/* Lowerings for softmax, losses and metrics. All work on plain tensors. */
#include "devices/cpu/lower/losses.h"

#include "devices/cpu/lower/ops.h"

static Axis axis_of(const Node *node, Shape shape)
{
    int dim = (int)node_int(node, "dim");
    return (Axis){shape.dims[dim], shape_product(shape, dim + 1, shape.rank)};
}

static void add_loop_over_fibers(Lowering *lowering, Loop *loop, const void *job, Axis axis)
{
    int64_t count = shape_elements(input_shape(lowering, lowering->node, 0)) / axis.length;
    add_loop(lowering, loop, job, count, count * (axis.length * EXP_COST + FIBER_COST));
}

static void lower_softmax_with(Lowering *lowering, Loop *loop, bool is_gradient)
{
    const Node *node = lowering->node;
    SoftmaxJob *job = new_job(lowering, SoftmaxJob);
    job->axis = axis_of(node, input_shape(lowering, node, 0));
    BufferId first = attach_input(lowering, is_gradient ? &job->dy : &job->x, node, 0, PLAIN);
    attach_input(lowering, &job->x, node, 1, PLAIN);
    attach_output(lowering, &job->out, node, 0, PLAIN);
    allow_overwrite(lowering, first);
    add_loop_over_fibers(lowering, loop, job, job->axis);
}

void lower_softmax(Lowering *lowering)
{
    const Loops *loops = lowering->loops;
    lower_softmax_with(lowering, lowering->node->op == &op_softmax ? loops->softmax : loops->log_softmax,
                       false);
}

void lower_softmax_grad(Lowering *lowering)
{
    const Loops *loops = lowering->loops;
    bool is_log = lowering->node->op == &op_log_softmax_grad;
    lower_softmax_with(lowering, is_log ? loops->log_softmax_grad : loops->softmax_grad, true);
}

void read_class_attributes(Lowering *lowering, LossJob *job)
{
    const Node *node = lowering->node;
    job->ignored = node_int(node, "ignore_index");
    if (node->op == &op_accuracy) {
        job->top_k = node_int(node, "top_k");
        return;
    }
    job->smoothing = (float)node_number(node, "label_smoothing");
    Setting given = node_setting(node, "class_weights");
    float *weights = given.count ? arena_new(lowering->compiler->program->arena, float, given.count) : NULL;
    double sum = 0;
    for (int k = 0; k < given.count; k++) {
        weights[k] = (float)given.numbers[k];
        sum += given.numbers[k];
    }
    job->class_weights = weights;
    job->weight_sum = weights ? (float)sum : (float)job->axis.length;
}

int attach_target(Lowering *lowering, LossJob *job, int input)
{
    const Node *node = lowering->node;
    Shape shape = input_shape(lowering, node, input);
    attach_input(lowering, &job->target, node, input++, PLAIN);
    job->first_row = node->first_row;
    job->targets_in_row = shape_product(shape, 1, shape.rank);
    if (node->op != &op_weighted_cross_entropy && node->op != &op_weighted_cross_entropy_count &&
        node->op != &op_weighted_cross_entropy_grad)
        return input;
    job->has_integer_weights = node_input(lowering->compiler->block, node, input)->type == TYPE_I32;
    attach_input(lowering, &job->row_weights, node, input++, PLAIN);
    return input;
}

/* Adds the loop that compares the prediction with the target. `last` gets the input that follows those. */
static void add_loss_loop(Lowering *lowering, LossJob *job, Loop *loop, void *last)
{
    const Node *node = lowering->node;
    attach_input(lowering, &job->x, node, 0, PLAIN);
    attach_input(lowering, last, node, attach_target(lowering, job, 1), PLAIN);
    job->axis = axis_of(node, input_shape(lowering, node, 0));
    read_class_attributes(lowering, job);
    add_loop_over_fibers(lowering, loop, job, job->axis);
}

void lower_loss(Lowering *lowering)
{
    const Loops *loops = lowering->loops;
    LossJob *job = new_job(lowering, LossJob);
    add_loss_loop(lowering, job, lowering->node->op == &op_accuracy ? loops->accuracy : loops->cross_entropy,
                  &job->valid_rows);
    attach_output(lowering, &job->thread_sums.total, lowering->node, 0, PLAIN);
    add_total_loop(lowering, &job->thread_sums, 2);
}

void lower_loss_grad(Lowering *lowering)
{
    LossJob *job = new_job(lowering, LossJob);
    add_loss_loop(lowering, job, lowering->loops->cross_entropy_grad, &job->count);
    job->factor = (float)node_number(lowering->node, "weight");
    attach_output(lowering, &job->dx, lowering->node, 0, PLAIN);
    allow_overwrite(lowering, lowering->kernel.reads.items[0]);
}

void lower_class_count(Lowering *lowering)
{
    const Node *node = lowering->node;
    LossJob *job = new_job(lowering, LossJob);
    int weights = node_setting(node, "class_weights").count;
    job->axis.length = weights ? weights : INT32_MAX;
    read_class_attributes(lowering, job);
    attach_target(lowering, job, 0);
    attach_output(lowering, &job->thread_sums.total, node, 0, PLAIN);
    int64_t targets = shape_elements(input_shape(lowering, node, 0));
    add_loop(lowering, lowering->loops->cross_entropy_count, job, targets, targets);
    add_total_loop(lowering, &job->thread_sums, 1);
}
