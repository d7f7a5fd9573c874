/* Lowerings for element-wise ops. They work in their inputs' layout, padding and all, as long as they map
 * zero to zero. */
#include "devices/cpu/lower/ops.h"
#include "devices/cpu/lower/strided.h"

/* `cost` is an element's work, as a multiple of moving it. */
static MapJob *lower_map(Lowering *lowering, Loop *loop, bool keeps_zero, int cost)
{
    const Node *node = lowering->node;
    MapJob *job = new_job(lowering, MapJob);
    Layout layout = adopt_layout(lowering, node->in.count, keeps_zero);
    BufferId first = attach_input(lowering, &job->first, node, 0, layout);
    attach_input(lowering, &job->second, node, 1, layout);
    attach_output(lowering, &job->out, node, 0, layout);
    allow_overwrite(lowering, first);
    int64_t elements = stored_elements(lowering->compiler, node->out.items[0], layout);
    add_flat_loop(lowering, loop, job, elements, elements * cost);
    return job;
}

typedef struct {
    const Op *op, *grad_op;
    Loop *loop, *grad_loop;
    int cost;
    bool keeps_zero;
} Activation;

#define DESCRIBE(loops, op, cost, keeps_zero, ...)                                                           \
    {&op_##op, &op_##op##_grad, (loops)->op, (loops)->op##_grad, cost, keeps_zero},

/* The anchor is one of activations.h's ops, or its gradient. */
static Activation activation_of(const Lowering *lowering)
{
    const Activation activations[] = {EVERY_ACTIVATION(DESCRIBE, lowering->loops)};
    int k = 0;
    while (activations[k].op != lowering->node->op && activations[k].grad_op != lowering->node->op)
        k++;
    return activations[k];
}

static void lower_activation_or_grad(Lowering *lowering, bool is_gradient)
{
    const Node *node = lowering->node;
    Activation activation = activation_of(lowering);
    Loop *loop = is_gradient ? activation.grad_loop : activation.loop;
    if (activation.op == &op_gelu && node_flag(node, "approximate"))
        loop = is_gradient ? lowering->loops->gelu_tanh_grad : lowering->loops->gelu_tanh;
    MapJob *job = lower_map(lowering, loop, is_gradient || activation.keeps_zero, activation.cost);
    if (op_attribute_index(node->op, "negative_slope") != NONE)
        job->factor = (float)node_number(node, "negative_slope");
}

void lower_activation(Lowering *lowering)
{
    lower_activation_or_grad(lowering, false);
}

void lower_activation_grad(Lowering *lowering)
{
    const Node *node = lowering->node;
    ValueId y = node->in.items[1];
    /* Where ReLU and pooling were fused, the pooling's gradient has applied the ReLU mask already. */
    const Node *pool = fused_with_writer(lowering->compiler, y, &op_max_pool2d);
    if (node->op == &op_relu_grad && pool && pool->in.items[0] == y)
        alias_or_copy(lowering, first_blocked_layout(lowering, node, 1, true));
    else
        lower_activation_or_grad(lowering, true);
}

void lower_scale(Lowering *lowering)
{
    double offset = node_number(lowering->node, "offset");
    MapJob *job = lower_map(lowering, lowering->loops->scale, offset == 0, CHEAP);
    job->factor = (float)node_number(lowering->node, "factor");
    job->offset = (float)offset;
}

static bool broadcasts(const Lowering *lowering)
{
    for (int k = 0; k < lowering->node->in.count; k++)
        if (!shape_equal(input_shape(lowering, lowering->node, k), output_shape(lowering, lowering->node, 0)))
            return true;
    return false;
}

void lower_broadcast(Lowering *lowering)
{
    float factor = (float)node_number(lowering->node, "factor");
    if (broadcasts(lowering)) {
        lower_broadcasting(lowering, COMBINE_SCALE, factor);
        return;
    }
    MapJob *job = lower_map(lowering, lowering->loops->scale, true, CHEAP);
    job->factor = factor;
}

void lower_binary(Lowering *lowering)
{
    bool subtracts = lowering->node->op == &op_sub;
    if (broadcasts(lowering))
        lower_broadcasting(lowering, subtracts ? COMBINE_SUB : COMBINE_MUL, 1);
    else
        lower_map(lowering, subtracts ? lowering->loops->subtract : lowering->loops->multiply, true, CHEAP);
}

void lower_sum(Lowering *lowering)
{
    const Node *node = lowering->node, *relu = fused_node(lowering, &op_relu);
    float factor = node->op == &op_average ? 1 / (float)node->in.count : 1;
    if (node->op != &op_accumulate && broadcasts(lowering)) {
        lower_broadcasting(lowering, COMBINE_ADD, factor);
        return;
    }
    SumJob *job = new_job(lowering, SumJob);
    *job = (SumJob){.count = node->in.count, .factor = factor, .fuses_relu = relu != NULL};
    job->terms = arena_new(lowering->compiler->program->arena, const void *, job->count);
    Layout layout = adopt_layout(lowering, job->count, node->op != &op_accumulate);
    BufferId first = attach_input(lowering, &job->terms[0], node, 0, layout);
    for (int k = 1; k < job->count; k++)
        attach_input(lowering, &job->terms[k], node, k, layout);
    attach_output(lowering, &job->out, relu ? relu : node, 0, layout);
    allow_overwrite(lowering, first);
    bool is_double = node_output(lowering->compiler->block, node, 0)->type == TYPE_F64;
    int64_t elements = stored_elements(lowering->compiler, node->out.items[0], layout);
    add_flat_loop(lowering, is_double ? lowering->loops->sum_doubles : lowering->loops->sum_floats, job,
                  elements, elements * job->count);
}

/* Plain, because an element's index in the batch is the counter of its random number. */
void lower_dropout(Lowering *lowering)
{
    const Node *node = lowering->node;
    Shape shape = input_shape(lowering, node, 0);
    double p = node_number(node, "p");
    DropoutJob *job = new_job(lowering, DropoutJob);
    *job = (DropoutJob){
        .key = (uint64_t)node_int(node, "key"),
        .first_index = (uint64_t)(node->first_row * shape_product(shape, 1, shape.rank)),
        .p = (float)p,
        .factor = p < 1 ? (float)(1 / (1 - p)) : 0,
    };
    BufferId x = attach_input(lowering, &job->x, node, 0, PLAIN);
    attach_input(lowering, &job->step, node, 1, PLAIN);
    attach_output(lowering, &job->y, node, 0, PLAIN);
    allow_overwrite(lowering, x);
    add_flat_loop(lowering, lowering->loops->dropout, job, shape_elements(shape),
                  shape_elements(shape) * TRANSCENDENTAL);
}
