/* Lowerings for the element-wise ops that are not formulas, and for a ReLU's gradient, which may be free. */
#include "devices/cpu/lower/ops.h"

void lower_relu_grad(Lowering *lowering)
{
    const Node *node = lowering->node;
    if (is_done_by_pooling(lowering->compiler, node))
        alias_or_copy(lowering, first_blocked_layout(lowering, node, 1, true));
    else
        lower_map(lowering);
}

void lower_accumulate(Lowering *lowering)
{
    const Node *node = lowering->node;
    SumJob *job = new_job(lowering, SumJob);
    job->count = node->in.count;
    job->terms = arena_new(lowering->compiler->program->arena, const void *, job->count);
    Layout layout = adopt_layout(lowering, job->count, false);
    BufferId first = attach_input(lowering, &job->terms[0], node, 0, layout);
    for (int k = 1; k < job->count; k++)
        attach_input(lowering, &job->terms[k], node, k, layout);
    attach_output(lowering, &job->out, node, 0, layout);
    allow_overwrite(lowering, first);
    bool is_double = node_output(lowering->compiler->block, node, 0)->type == TYPE_F64;
    int64_t elements = stored_elements(lowering->compiler, node->out.items[0], layout);
    add_flat_loop(lowering, is_double ? lowering->loops->sum_doubles : lowering->loops->sum_floats, job,
                  elements, elements * job->count);
}

/* Plain, because an element's index in the batch is the counter of its random number. */
static RandomJob *add_random_loop(Lowering *lowering)
{
    enum { DRAW_COST = 8 };
    const Node *node = lowering->node;
    Shape shape = output_shape(lowering, node, 0);
    RandomJob *job = new_job(lowering, RandomJob);
    job->key = (uint64_t)node_int(node, "key");
    job->first_index = (uint64_t)(node->first_row * shape_product(shape, 1, shape.rank));
    if (input_shape(lowering, node, node->in.count - 1).dims[0] > 1)
        job->row_size = (uint64_t)shape_product(shape, 1, shape.rank);
    attach_input(lowering, &job->step, node, node->in.count - 1, PLAIN);
    attach_output(lowering, &job->y, node, 0, PLAIN);
    add_flat_loop(lowering, lowering->loops->random, job, shape_elements(shape),
                  shape_elements(shape) * DRAW_COST);
    return job;
}

void lower_uniform(Lowering *lowering)
{
    add_random_loop(lowering);
}

void lower_dropout(Lowering *lowering)
{
    double p = node_number(lowering->node, "p");
    RandomJob *job = add_random_loop(lowering);
    job->p = (float)p;
    job->factor = p < 1 ? (float)(1 / (1 - p)) : 0;
    allow_overwrite(lowering, attach_input(lowering, &job->x, lowering->node, 0, PLAIN));
}
