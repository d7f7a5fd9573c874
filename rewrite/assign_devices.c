/* Gives each layer of the net its devices: from a pin, its own `device`, its first input, or the strategy. */
#include <math.h>
#include <stdlib.h>

#include "graph/ops/ops.h"
#include "rewrite/blueprint.h"

/* Writing an element to memory takes about as long as this many operations of a matrix product. */
enum { FLOPS_PER_ELEMENT = 50 };

typedef struct {
    Blueprint *blueprint;
    const Placement *placement;
    DeviceNameVec devices; /* where the strategy puts nodes */
    DeviceNameVec *pinned; /* by layer; empty if nothing pins it */
    int *producer;         /* by value: its layer */
    int *leader;           /* by layer: the one whose devices it takes, maybe itself; NONE if it needs none */
} Assignment;

static int compare_places(const void *a, const void *b)
{
    const Place *left = a, *right = b;
    if (left->rank != right->rank)
        return left->rank - right->rank;
    return left->kind != right->kind ? (int)left->kind - (int)right->kind : left->index - right->index;
}

static PlaceId find_place(const Blueprint *blueprint, Place place)
{
    const Place *found = blueprint->places.count
                             ? bsearch(&place, blueprint->places.items, (size_t)blueprint->places.count,
                                       sizeof place, compare_places)
                             : NULL;
    return found ? (PlaceId)(found - blueprint->places.items) : NONE;
}

static void add_place(Blueprint *blueprint, Place place)
{
    if (find_place(blueprint, place) != NONE)
        return;
    vec_push(blueprint->arena, &blueprint->places, place);
    qsort(blueprint->places.items, (size_t)blueprint->places.count, sizeof place, compare_places);
}

static Place on_rank(const DeviceName *name, int rank)
{
    return (Place){rank, name->place.kind, name->place.index};
}

static bool names_rank(const DeviceName *name, int rank)
{
    return name->place.rank == NONE || name->place.rank == rank;
}

static DeviceNameVec strategy_devices(Arena *arena, const Placement *placement)
{
    static DeviceName first_cpu = {.place = {NONE, DEVICE_CPU, 0}, .weight = 1};
    return placement->devices.count ? spell_out_devices(arena, placement->devices)
                                    : (DeviceNameVec){&first_cpu, 1, 1};
}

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

static void find_pins(Assignment *assignment)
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

/* List 0 is the strategy's; the rest are the layers' pins. */
static DeviceNameVec device_list(const Assignment *assignment, int index)
{
    return index ? assignment->pinned[index - 1] : assignment->devices;
}

static bool count_ranks(Assignment *assignment, Error *error)
{
    Blueprint *blueprint = assignment->blueprint;
    int given = assignment->placement->ranks;
    blueprint->ranks = given ? given : 1;
    for (int list = 0; list <= blueprint->net->layers.count; list++) {
        DeviceNameVec names = device_list(assignment, list);
        vec_each (const DeviceName, name, names) {
            if (given && name->place.rank >= given)
                return fail_at(error, name->span,
                               "this names rank %d, but the run has %d rank%s, counted from 0; raise --ranks",
                               name->place.rank, given, plural(given));
            blueprint->ranks = (int)max_i64(blueprint->ranks, name->place.rank + 1);
        }
    }
    return true;
}

static void collect_places(Assignment *assignment)
{
    Blueprint *blueprint = assignment->blueprint;
    for (int rank = 0; rank < blueprint->ranks; rank++) {
        int before = blueprint->places.count;
        for (int list = 0; list <= blueprint->net->layers.count; list++) {
            DeviceNameVec names = device_list(assignment, list);
            vec_each (const DeviceName, name, names)
                if (names_rank(name, rank))
                    add_place(blueprint, on_rank(name, rank));
        }
        bool needs_cpu = blueprint->places.count == before;
        for (PlaceId place = before; place < blueprint->places.count; place++)
            needs_cpu |= !kind_runs_every_layer(blueprint->places.items[place].kind);
        if (needs_cpu)
            add_place(blueprint, (Place){rank, DEVICE_CPU, 0});
    }
}

static bool add_share(const Blueprint *blueprint, ShareVec *shares, const DeviceName *name, int rank,
                      Error *error)
{
    Place place = on_rank(name, rank);
    Share share = {find_place(blueprint, place), name->weight};
    vec_each (const Share, other, *shares)
        if (other->place == share.place)
            return fail_at(error, name->span, "%s is in this list twice; for a larger share write %s*2",
                           format_place(place, blueprint->ranks).text,
                           format_place(place, blueprint->ranks).text);
    vec_push(blueprint->arena, shares, share);
    return true;
}

/* Neighbouring names without a rank go rank by rank, so that a pipeline crosses between ranks rarely. */
static bool resolve(const Blueprint *blueprint, DeviceNameVec names, ShareVec *shares, Error *error)
{
    for (int begin = 0, end; begin < names.count; begin = end) {
        for (end = begin + 1;
             end < names.count && names.items[begin].place.rank == names.items[end].place.rank;)
            end++;
        for (int rank = 0; rank < blueprint->ranks; rank++)
            for (int k = begin; k < end; k++)
                if (names_rank(&names.items[k], rank) &&
                    !add_share(blueprint, shares, &names.items[k], rank, error))
                    return false;
    }
    return true;
}

static bool has_state(const Block *block, const Node *node)
{
    for (int k = 0; k < node->in.count; k++)
        if (node_input(block, node, k)->state != NONE)
            return true;
    return false;
}

static void find_leaders(Assignment *assignment)
{
    Blueprint *blueprint = assignment->blueprint;
    const Net *net = blueprint->net;
    for (int layer = 0; layer < net->layers.count; layer++) {
        const Node *node = &net->block.nodes.items[layer];
        vec_each (const int, output, node->out)
            assignment->producer[*output] = layer;
        if (node->op == &op_input || node->op->role == ROLE_PARAMETER)
            continue;
        int first = assignment->producer[node->in.items[0]];
        bool follows =
            !assignment->pinned[layer].count && !has_state(&net->block, node) && first >= net->input_count;
        assignment->leader[layer] = follows ? assignment->leader[first] : layer;
        if (follows)
            blueprint->reasons[layer] =
                arena_printf(blueprint->arena, "follows its input '%s'", net->block.nodes.items[first].name);
    }
}

/* The work of each of these layers and those that follow it, summed from the start. */
static double *cumulative_costs(const Assignment *assignment, IntVec free_layers)
{
    const Block *block = &assignment->blueprint->net->block;
    double *by_leader = arena_new(assignment->blueprint->arena, double, block->nodes.count);
    for (int layer = 0; layer < block->nodes.count; layer++) {
        const Node *node = &block->nodes.items[layer];
        if (assignment->leader[layer] != NONE && !node->op->keeps_bytes)
            by_leader[assignment->leader[layer]] +=
                node_flops(block, node) +
                FLOPS_PER_ELEMENT * (double)shape_elements(node_output(block, node, 0)->shape);
    }
    double *sums = arena_new(assignment->blueprint->arena, double, free_layers.count + 1);
    for (int k = 0; k < free_layers.count; k++)
        sums[k + 1] = sums[k] + by_leader[free_layers.items[k]];
    return sums;
}

/* Each stage ends where it comes nearest to its device's share of the work that is left. */
static void cut_pipeline(Assignment *assignment, IntVec free_layers, ShareVec devices)
{
    Blueprint *blueprint = assignment->blueprint;
    const double *cost = cumulative_costs(assignment, free_layers);
    int count = free_layers.count, stages = (int)min_i64(devices.count, count);
    for (int stage = 0, begin = 0, end; stage < stages; stage++, begin = end) {
        double weight_left = 0;
        for (int k = stage; k < stages; k++)
            weight_left += devices.items[k].weight;
        double goal = cost[begin] + (cost[count] - cost[begin]) * devices.items[stage].weight / weight_left;
        int latest = count - (stages - 1 - stage);
        for (end = begin + 1;
             end < latest && (latest == count || fabs(cost[end + 1] - goal) <= fabs(cost[end] - goal));)
            end++;
        const char *reason =
            arena_printf(blueprint->arena, "pipeline stage %d of %d, with %.0f%% of the work", stage + 1,
                         stages, 100 * (cost[end] - cost[begin]) / fmax(cost[count], 1));
        for (int k = begin; k < end; k++) {
            vec_push(blueprint->arena, &blueprint->shares[free_layers.items[k]],
                     (Share){devices.items[stage].place, 1});
            blueprint->reasons[free_layers.items[k]] = reason;
        }
    }
}

static bool place_leaders(Assignment *assignment, Error *error)
{
    Blueprint *blueprint = assignment->blueprint;
    ShareVec devices = {0};
    if (!resolve(blueprint, assignment->devices, &devices, error))
        return false;
    IntVec free_layers = {0};
    for (int layer = 0; layer < blueprint->net->layers.count; layer++) {
        if (assignment->leader[layer] == NONE)
            blueprint->shares[layer] = (ShareVec){devices.items, 1, 0}; /* until a reader claims it */
        else if (assignment->leader[layer] == layer && !assignment->pinned[layer].count)
            vec_push(blueprint->arena, &free_layers, layer);
        else if (!resolve(blueprint, assignment->pinned[layer], &blueprint->shares[layer], error))
            return false;
    }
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
static void place_followers(Assignment *assignment)
{
    Blueprint *blueprint = assignment->blueprint;
    const Net *net = blueprint->net;
    for (int layer = net->layers.count - 1; layer >= 0; layer--) {
        if (assignment->leader[layer] == NONE) {
            blueprint->reasons[layer] = "wherever it is read";
            continue;
        }
        blueprint->shares[layer] = blueprint->shares[assignment->leader[layer]];
        vec_each (const int, input, net->block.nodes.items[layer].in) {
            int state = net->block.values.items[*input].state;
            int source = state == NONE ? assignment->producer[*input] : net->state.items[state].layer;
            if (assignment->leader[source] == NONE)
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
    Assignment assignment = {blueprint,
                             placement,
                             strategy_devices(arena, placement),
                             arena_new(arena, DeviceNameVec, layers),
                             arena_indices(arena, blueprint->net->block.values.count),
                             arena_indices(arena, layers)};
    vec_each (const Pin, pin, placement->pins)
        if (!check_pin(blueprint->net, pin->pattern, error))
            return false;
    find_pins(&assignment);
    if (!count_ranks(&assignment, error))
        return false;
    collect_places(&assignment);
    find_leaders(&assignment);
    if (!place_leaders(&assignment, error))
        return false;
    place_followers(&assignment);
    return true;
}
