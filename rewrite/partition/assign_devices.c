/* Gives each layer of the net its devices: from a pin, its own `device`, its first input, or the strategy. */
#include "graph/ops/ops.h"
#include "rewrite/partition/assignment.h"
#include "rewrite/partition/cuts.h"

/* The first layer that reads an input, or NULL. */
static const Node *first_reader(const Net *net, int input)
{
    vec_each (const Node, node, net->block.nodes)
        if (ints_find(node->in, net->block.nodes.items[input].out.items[0]) != NONE)
            return node;
    return NULL;
}

/* A pin that matches only inputs would change nothing. */
static bool check_pin(const Net *net, Pattern pattern, Error *error)
{
    int layer = net->layers.count - 1;
    while (layer >= 0 && !pattern_matches(pattern.text, net->block.nodes.items[layer].name))
        layer--;
    if (layer < 0 || layer >= net->input_count)
        return true;
    const Node *reader = first_reader(net, layer);
    return fail_at(error, pattern.span,
                   "the input '%s' cannot be pinned, because each device is fed the rows that it reads; pin "
                   "the nodes that read it%s",
                   net->block.nodes.items[layer].name,
                   reader ? label_printf(", such as '%.100s'", reader->name).text : "");
}

static void find_pins(DeviceAssignment *assignment)
{
    Blueprint *blueprint = assignment->blueprint;
    const Net *net = blueprint->net;
    for (int layer = net->input_count; layer < net->layers.count; layer++) {
        assignment->pinned[layer] = net->layers.items[layer].devices;
        blueprint->reasons[layer] = "its `device` key";
        vec_each (const Pin, pin, assignment->placement->pins) {
            if (pattern_matches(pin->pattern.text, net->block.nodes.items[layer].name)) {
                assignment->pinned[layer] = pin->devices;
                blueprint->reasons[layer] =
                    arena_printf(blueprint->arena, "pinned by '%s'", pin->pattern.text);
            }
        }
        assignment->pinned[layer] = spell_out_devices(blueprint->arena, assignment->pinned[layer]);
    }
}

/* A layer without state or pin is colocated with its first input, and an adapter with its layer. */
static void find_colocation(DeviceAssignment *assignment)
{
    Blueprint *blueprint = assignment->blueprint;
    const Net *net = blueprint->net;
    bool has_stages = assignment->stages.count || assignment->placement->strategy == STRATEGY_PIPELINE;
    for (int layer = 0; layer < net->layers.count; layer++) {
        const Node *node = &net->block.nodes.items[layer];
        vec_each (const int, output, node->out)
            assignment->producer[*output] = layer;
        if (node->op == &op_input || node->op->role == ROLE_PARAMETER)
            continue;
        if (net->layers.items[layer].is_adapter) {
            assignment->colocation_root[layer] = assignment->colocation_root[layer - 1];
            blueprint->is_free[layer] = blueprint->is_free[layer - 1];
            blueprint->reasons[layer] = "stays with the layer that it adapts";
            continue;
        }
        int first = assignment->producer[node->in.items[0]];
        bool follows = !assignment->pinned[layer].count && !node_reads_state(&net->block, node) &&
                       first >= net->input_count;
        /* Stages override colocation, or a residual stream would stay on the first for ever. */
        follows &= !has_stages || !blueprint->is_free[first];
        assignment->colocation_root[layer] = follows ? assignment->colocation_root[first] : layer;
        blueprint->is_free[layer] = follows ? blueprint->is_free[first] : !assignment->pinned[layer].count;
        if (follows)
            blueprint->reasons[layer] =
                arena_printf(blueprint->arena, "follows its input '%s'", net->block.nodes.items[first].name);
    }
}

static bool place_roots(DeviceAssignment *assignment, Error *error)
{
    Blueprint *blueprint = assignment->blueprint;
    ShareVec devices = {0};
    if (!resolve_shares(blueprint,
                        assignment->stages.count ? assignment->stages.items->devices : assignment->devices,
                        &devices, error))
        return false;
    IntVec free_layers = {0};
    for (int layer = 0; layer < blueprint->net->layers.count; layer++) {
        if (assignment->colocation_root[layer] == NONE)
            blueprint->shares[layer] = (ShareVec){devices.items, 1, 0}; /* until a reader claims it */
        else if (assignment->colocation_root[layer] == layer && !assignment->pinned[layer].count)
            vec_push(blueprint->arena, &free_layers, layer);
        else if (!resolve_shares(blueprint, assignment->pinned[layer], &blueprint->shares[layer], error))
            return false;
    }
    if (assignment->stages.count)
        return fill_stages(assignment, free_layers, error);
    if (assignment->placement->strategy == STRATEGY_PIPELINE && devices.count > 1) {
        cut_pipeline(assignment, free_layers, devices);
        return true;
    }
    vec_each (const int, layer, free_layers) {
        blueprint->shares[*layer] = devices;
        blueprint->reasons[*layer] = devices.count > 1 ? "data parallel" : "the only device";
    }
    return true;
}

/* An input is fed wherever it is read, and is shown where its first reader is. */
static void place_colocated(DeviceAssignment *assignment)
{
    Blueprint *blueprint = assignment->blueprint;
    const Net *net = blueprint->net;
    for (int layer = net->layers.count - 1; layer >= 0; layer--) {
        if (assignment->colocation_root[layer] == NONE) {
            blueprint->reasons[layer] = "wherever it is read";
            continue;
        }
        blueprint->shares[layer] = blueprint->shares[assignment->colocation_root[layer]];
        vec_each (const int, input, net->block.nodes.items[layer].in) {
            int state = net->block.values.items[*input].state;
            int source = state == NONE ? assignment->producer[*input] : net->state.items[state].layer;
            if (assignment->colocation_root[source] == NONE)
                blueprint->shares[source] = blueprint->shares[layer];
        }
    }
}

bool assign_devices(Blueprint *blueprint, const Placement *placement, Error *error)
{
    Arena *arena = blueprint->arena;
    int layers = blueprint->net->layers.count;
    blueprint->shares = arena_new(arena, ShareVec, layers);
    blueprint->reasons = arena_new(arena, const char *, layers);
    blueprint->is_free = arena_new(arena, bool, layers);
    DeviceAssignment assignment = {blueprint, placement, .pinned = arena_new(arena, DeviceNameVec, layers),
                                   .producer = arena_indices(arena, blueprint->net->block.values.count),
                                   .colocation_root = arena_indices(arena, layers)};
    vec_each (const Pin, pin, placement->pins)
        if (!check_pin(blueprint->net, pin->pattern, error))
            return false;
    find_pins(&assignment);
    if (!find_places(&assignment, error))
        return false;
    find_colocation(&assignment);
    if (!place_roots(&assignment, error))
        return false;
    place_colocated(&assignment);
    return true;
}
