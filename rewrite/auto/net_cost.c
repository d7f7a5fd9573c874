#include "rewrite/auto/net_cost.h"

void layer_cost_add(LayerCost *sum, LayerCost term)
{
    op_cost_add(&sum->op_cost, term.op_cost);
    sum->state_bytes += term.state_bytes;
    sum->trained_bytes += term.trained_bytes;
    sum->moment_bytes += term.moment_bytes;
    sum->activation_bytes += term.activation_bytes;
    sum->all_reduces += term.all_reduces;
}

LayerCost cost_of_segments(const NetCost *net_cost, int begin, int end)
{
    LayerCost sum = {0};
    for (int k = begin; k < end; k++)
        layer_cost_add(&sum, net_cost->segments.items[k].cost);
    return sum;
}

static void add_op(const Blueprint *blueprint, const Block *block, const Node *node, bool trains,
                   LayerCost *cost)
{
    op_cost_add(&cost->op_cost, node_cost(block, node));
    vec_each (const int, id, node->out) {
        const Value *value = &block->values.items[*id];
        if (value->kind == VALUE_MICROBATCH_SUM && blueprint->recipe->sync_batch_norm)
            cost->all_reduces++;
        if (trains && value->kind == VALUE_ROWS && node->phase == PHASE_FORWARD && !node->op->keeps_bytes)
            cost->activation_bytes += (double)value_bytes(value) * (1 + node->op->kept_floats);
    }
}

static void add_state(const Blueprint *blueprint, const Node *layer, bool trains, LayerCost *cost)
{
    for (int k = 0; k < layer->in.count; k++) {
        const Value *value = node_input(&blueprint->net->block, layer, k);
        if (value->state == NONE)
            continue;
        double bytes = (double)shape_elements(value->shape) *
                       (double)type_size(blueprint->state.items[value->state].stored_type);
        cost->state_bytes += bytes;
        if (trains && is_trained(blueprint, value->state)) {
            cost->trained_bytes += bytes;
            cost->moment_bytes += bytes * blueprint->state_placements[value->state].moment_count;
        }
    }
}

static LayerCost *layer_costs(Arena *arena, const Blueprint *blueprint, const Block *block, bool trains)
{
    const Net *net = blueprint->net;
    LayerCost *by_layer = arena_new(arena, LayerCost, net->layers.count);
    vec_each (const Node, node, block->nodes) {
        int layer = node->layer;
        if (layer == NONE && node->state != NONE)
            layer = blueprint->state.items[node->state].layer;
        if (layer != NONE)
            add_op(blueprint, block, node, trains, &by_layer[layer]);
    }
    vec_each (const Node, node, net->block.nodes) {
        bool runs_kernels = by_layer[node->layer].op_cost.amounts[WORK_LAUNCHES] > 0;
        if (runs_kernels)
            add_state(blueprint, node, trains, &by_layer[node->layer]);
    }
    return by_layer;
}

/* By layer: the bytes of the activations that are live on entering it. Inputs are fed wherever they are read,
 * and do not count. */
static double *crossing_bytes(Arena *arena, const Net *net)
{
    int *last_reader = arena_new(arena, int, net->block.values.count);
    vec_each (const Node, node, net->block.nodes)
        vec_each (const int, input, node->in)
            last_reader[*input] = node->layer;
    double *bytes = arena_new(arena, double, net->layers.count + 1);
    for (int layer = net->input_count; layer < net->layers.count; layer++) {
        vec_each (const int, output, net->block.nodes.items[layer].out) {
            if (last_reader[*output] > layer) {
                bytes[layer + 1] += (double)value_bytes(&net->block.values.items[*output]);
                bytes[last_reader[*output] + 1] -= (double)value_bytes(&net->block.values.items[*output]);
            }
        }
    }
    for (int layer = 0; layer < net->layers.count; layer++)
        bytes[layer + 1] += bytes[layer];
    return bytes;
}

static void join_segments(Arena *arena, const Blueprint *blueprint, const LayerCost *by_layer,
                          const double *crossing, NetCost *net_cost)
{
    for (int layer = 0; layer < blueprint->net->layers.count; layer++) {
        if (!blueprint->is_free[layer])
            continue;
        bool may_begin = by_layer[layer].state_bytes > 0 && !blueprint->net->layers.items[layer].is_adapter;
        if (!net_cost->segments.count || (may_begin && vec_last(net_cost->segments).cost.state_bytes > 0))
            vec_push(arena, &net_cost->segments, (Segment){layer, .entering_bytes = crossing[layer]});
        layer_cost_add(&vec_last(net_cost->segments).cost, by_layer[layer]);
    }
}

bool net_cost_find(Arena *arena, const Blueprint *blueprint, PlanRequest request, NetCost *net_cost,
                   Error *error)
{
    Arena scratch = {0};
    Blueprint borrowed = *blueprint;
    borrowed.arena = &scratch;
    const Plan *plan = plan_build(&borrowed, request, STAGE_BACKWARD, error);
    if (plan) {
        bool trains = request.kind == PLAN_TRAIN;
        *net_cost = (NetCost){.ops = plan->block.nodes.count,
                              .microbatches = blueprint->recipe->microbatches,
                              .trains = trains,
                              .is_bf16 = blueprint->recipe->precision == PRECISION_BF16};
        join_segments(arena, blueprint, layer_costs(&scratch, blueprint, &plan->block, trains),
                      crossing_bytes(&scratch, blueprint->net), net_cost);
    }
    arena_free(&scratch);
    return plan != NULL;
}
