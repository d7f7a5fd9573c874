/* Kernels for the optimizers. The gradient and the moments follow the weight's layout. */
#include "devices/cpu/compiler/compiler.h"

enum { GRAD, WEIGHT, FIRST_MOMENT, SECOND_MOMENT };

/* `cost` is an element's work, as a multiple of moving it. */
static void add_update_stages(Draft *draft, UpdateJob *job, Loop *loop, Layout layout, int cost)
{
    take(draft, &job->grad, draft->node, GRAD, layout);
    give(draft, &job->squares.total, draft->node, 0, PLAIN);
    int64_t elements = shape_elements(input_shape(draft, draft->node, GRAD));
    add_flat_stage(draft, loop, job, elements, elements * cost);
    add_tally_stage(draft, &job->squares, 1);
}

void draft_sum_of_squares(Draft *draft)
{
    Layout layout = shared_layout(draft, draft->node, 1, false);
    add_update_stages(draft, new_job(draft, UpdateJob), draft->loops->sum_of_squares, layout, 1);
}

/* Takes the weight, its moments and the step's scalars, in the order of the node's inputs. */
static void draft_update(Draft *draft, UpdateJob *job, Loop *loop)
{
    const Node *node = draft->node;
    Layout layout = current_layout(draft->compiler, node->in.items[WEIGHT]);
    float **tensors[] = {&job->weight, &job->first_moment, &job->second_moment};
    int input = WEIGHT;
    for (; input < node->out.count && input <= SECOND_MOMENT; input++)
        change(draft, tensors[input - WEIGHT], node, input, layout);
    take(draft, &job->lr, node, input++, PLAIN);
    if (node->op == &op_adam_update)
        take(draft, &job->step, node, input++, PLAIN);
    take(draft, &job->all_squares, node, input, PLAIN);
    job->weight_decay = node_number(node, "weight_decay");
    job->max_norm = node_number(node, "max_norm");
    add_update_stages(draft, job, loop, layout, node->out.count);
}

void draft_sgd_update(Draft *draft)
{
    UpdateJob *job = new_job(draft, UpdateJob);
    job->momentum = node_number(draft->node, "momentum");
    job->is_nesterov = node_flag(draft->node, "nesterov");
    draft_update(draft, job, draft->loops->sgd_update);
}

void draft_adam_update(Draft *draft)
{
    UpdateJob *job = new_job(draft, UpdateJob);
    job->beta1 = node_number(draft->node, "beta1");
    job->beta2 = node_number(draft->node, "beta2");
    job->eps = node_number(draft->node, "eps");
    job->is_decoupled = node_flag(draft->node, "decoupled");
    draft_update(draft, job, draft->loops->adam_update);
}
