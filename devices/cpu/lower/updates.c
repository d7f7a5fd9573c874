/* Lowerings for the optimizers. The gradient and the moments follow the weight's layout. */
#include "devices/cpu/lower/ops.h"

enum { GRAD, WEIGHT, FIRST_MOMENT, SECOND_MOMENT };

/* `cost` is an element's work, as a multiple of moving it. */
static void add_update_loops(Lowering *lowering, UpdateJob *job, Loop *loop, Layout layout, int cost)
{
    attach_input(lowering, &job->grad, lowering->node, GRAD, layout);
    attach_output(lowering, &job->squares.total, lowering->node, 0, PLAIN);
    int64_t elements = shape_elements(input_shape(lowering, lowering->node, GRAD));
    add_flat_loop(lowering, loop, job, elements, elements * cost);
    add_total_loop(lowering, &job->squares, 1);
}

void lower_sum_of_squares(Lowering *lowering)
{
    Layout layout = first_blocked_layout(lowering, lowering->node, 1, false);
    add_update_loops(lowering, new_job(lowering, UpdateJob), lowering->loops->sum_of_squares, layout, 1);
}

/* Attaches the weight, its moments and the step's scalars, in the order of the node's inputs. */
static void lower_update(Lowering *lowering, UpdateJob *job, Loop *loop)
{
    const Node *node = lowering->node;
    Layout layout = current_layout(lowering->compiler, node->in.items[WEIGHT]);
    float **tensors[] = {&job->weight, &job->first_moment, &job->second_moment};
    int input = WEIGHT;
    for (; input < node->out.count && input <= SECOND_MOMENT; input++)
        attach_in_place(lowering, tensors[input - WEIGHT], node, input, layout);
    attach_input(lowering, &job->lr, node, input++, PLAIN);
    if (node->op == &op_adam_update)
        attach_input(lowering, &job->step, node, input++, PLAIN);
    attach_input(lowering, &job->all_squares, node, input, PLAIN);
    job->weight_decay = node_number(node, "weight_decay");
    job->max_norm = node_number(node, "max_norm");
    add_update_loops(lowering, job, loop, layout, node->out.count);
}

void lower_sgd_update(Lowering *lowering)
{
    UpdateJob *job = new_job(lowering, UpdateJob);
    job->momentum = node_number(lowering->node, "momentum");
    job->is_nesterov = node_flag(lowering->node, "nesterov");
    lower_update(lowering, job, lowering->loops->sgd_update);
}

void lower_adam_update(Lowering *lowering)
{
    UpdateJob *job = new_job(lowering, UpdateJob);
    job->beta1 = node_number(lowering->node, "beta1");
    job->beta2 = node_number(lowering->node, "beta2");
    job->eps = node_number(lowering->node, "eps");
    job->is_decoupled = node_flag(lowering->node, "decoupled");
    lower_update(lowering, job, lowering->loops->adam_update);
}

void lower_ema_update(Lowering *lowering)
{
    enum { VALUE, AVERAGE };
    const Node *node = lowering->node;
    EmaJob *job = new_job(lowering, EmaJob);
    Layout layout = current_layout(lowering->compiler, node->in.items[VALUE]);
    attach_input(lowering, &job->value, node, VALUE, layout);
    attach_in_place(lowering, &job->average, node, AVERAGE, layout);
    job->share = (float)(1 - node_number(node, "decay"));
    int64_t elements = stored_elements(lowering->compiler, node->in.items[VALUE], layout);
    add_flat_loop(lowering, lowering->loops->ema_update, job, elements, 2 * elements);
}
