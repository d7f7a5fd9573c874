/* Kernels that treat each element alone. They work in their inputs' layout, padding and all, as long as
 * they leave zeros as zeros. */
#include "devices/cpu/compiler/compiler.h"

/* `cost` is an element's work, as a multiple of moving it. */
static MapJob *draft_map(Draft *draft, Loop *loop, bool keeps_zero, int cost)
{
    const Node *node = draft->node;
    MapJob *job = new_job(draft, MapJob);
    Layout layout = adopt_layout(draft, node->in.count, keeps_zero);
    BufferId first = take(draft, &job->first, node, 0, layout);
    take(draft, &job->second, node, 1, layout);
    give(draft, &job->out, node, 0, layout);
    allow_overwrite(draft, first);
    int64_t elements = stored_elements(draft->compiler, node->out.items[0], layout);
    add_flat_stage(draft, loop, job, elements, elements * cost);
    return job;
}

#define DESCRIBE(all, op, cost, keeps_zero, ...)                                                             \
    {{&op_##op, &op_##op##_grad}, {(all)->op, (all)->op##_grad}, cost, keeps_zero},

static void draft_either_direction(Draft *draft, bool is_gradient)
{
    const Node *node = draft->node;
    const struct {
        const Op *ops[2];
        Loop *loops[2];
        int cost;
        bool keeps_zero;
    } activations[] = {EVERY_ACTIVATION(DESCRIBE, draft->loops)}, *found = activations;
    while (found->ops[is_gradient] != node->op)
        found++;
    Loop *loop = found->loops[is_gradient];
    if (found->ops[0] == &op_gelu && node_flag(node, "approximate"))
        loop = is_gradient ? draft->loops->gelu_tanh_grad : draft->loops->gelu_tanh;
    MapJob *job = draft_map(draft, loop, is_gradient || found->keeps_zero, found->cost);
    if (op_attribute_index(node->op, "negative_slope") != NONE)
        job->factor = (float)node_number(node, "negative_slope");
}

void draft_activation(Draft *draft)
{
    draft_either_direction(draft, false);
}

void draft_activation_grad(Draft *draft)
{
    const Node *node = draft->node;
    ValueId y = node->in.items[1];
    /* Where ReLU and pooling were fused, the pooling's gradient has applied the signs already. */
    const Node *pool = made_with(draft->compiler, y, &op_max_pool2d);
    if (node->op == &op_relu_grad && pool && pool->in.items[0] == y)
        pass_on(draft, shared_layout(draft, node, 1, true));
    else
        draft_either_direction(draft, true);
}

void draft_scale(Draft *draft)
{
    double offset = node_number(draft->node, "offset");
    MapJob *job = draft_map(draft, draft->loops->scale, offset == 0, CHEAP);
    job->factor = (float)node_number(draft->node, "factor");
    job->offset = (float)offset;
}

static bool broadcasts(const Draft *draft)
{
    for (int k = 0; k < draft->node->in.count; k++)
        if (!shape_equal(input_shape(draft, draft->node, k), output_shape(draft, draft->node, 0)))
            return true;
    return false;
}

void draft_broadcast(Draft *draft)
{
    float factor = (float)node_number(draft->node, "factor");
    if (broadcasts(draft))
        draft_broadcasting(draft, COMBINE_SCALE, factor);
    else
        draft_map(draft, draft->loops->scale, true, CHEAP)->factor = factor;
}

void draft_binary(Draft *draft)
{
    bool subtracts = draft->node->op == &op_sub;
    if (broadcasts(draft))
        draft_broadcasting(draft, subtracts ? COMBINE_SUB : COMBINE_MUL, 1);
    else
        draft_map(draft, subtracts ? draft->loops->subtract : draft->loops->multiply, true, CHEAP);
}

void draft_sum(Draft *draft)
{
    const Node *node = draft->node, *relu = member(draft, &op_relu);
    float factor = node->op == &op_average ? 1 / (float)node->in.count : 1;
    if (node->op != &op_accumulate && broadcasts(draft)) {
        draft_broadcasting(draft, COMBINE_ADD, factor);
        return;
    }
    SumJob *job = new_job(draft, SumJob);
    *job = (SumJob){.count = node->in.count, .factor = factor, .rectifies = relu != NULL};
    job->terms = arena_new(draft->compiler->program->arena, const void *, job->count);
    Layout layout = adopt_layout(draft, job->count, node->op != &op_accumulate);
    BufferId first = take(draft, &job->terms[0], node, 0, layout);
    for (int k = 1; k < job->count; k++)
        take(draft, &job->terms[k], node, k, layout);
    give(draft, &job->out, relu ? relu : node, 0, layout);
    allow_overwrite(draft, first);
    bool is_wide = node_output(draft->compiler->block, node, 0)->type == TYPE_F64;
    int64_t elements = stored_elements(draft->compiler, node->out.items[0], layout);
    add_flat_stage(draft, is_wide ? draft->loops->sum_doubles : draft->loops->sum_floats, job, elements,
                   elements * job->count);
}

/* Plain, because an element's place in the batch decides its fate. */
void draft_dropout(Draft *draft)
{
    const Node *node = draft->node;
    Shape shape = input_shape(draft, node, 0);
    double p = node_number(node, "p");
    DropoutJob *job = new_job(draft, DropoutJob);
    *job = (DropoutJob){
        .key = (uint64_t)node_int(node, "key"),
        .first_index = (uint64_t)(node->first_row * shape_product(shape, 1, shape.rank)),
        .p = (float)p,
        .factor = p < 1 ? (float)(1 / (1 - p)) : 0,
    };
    BufferId x = take(draft, &job->x, node, 0, PLAIN);
    take(draft, &job->step, node, 1, PLAIN);
    give(draft, &job->y, node, 0, PLAIN);
    allow_overwrite(draft, x);
    add_flat_stage(draft, draft->loops->dropout, job, shape_elements(shape),
                   shape_elements(shape) * TRANSCENDENTAL);
}
