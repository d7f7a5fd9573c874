/* Gives each layer of the net its devices: from a pin, its own `device`, its first input, or the strategy. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "graph/ops/ops.h"
#include "rewrite/blueprint.h"

/* Writing an element to memory takes about as long as this many operations of a matrix product. */
enum { FLOPS_PER_ELEMENT = 50 };

typedef struct {
    Blueprint *blueprint;
    const Placement *placement;
    DeviceNameVec devices;   /* where the strategy puts nodes */
    PipelineStageVec stages; /* those that hold */
    DeviceNameVec *pinned;   /* by layer; empty if nothing pins it */
    int *producer;           /* by value: its layer */
    int *leader; /* by layer: the one whose devices it takes, maybe itself; NONE if it needs none */
} Assignment;

static PlaceId find_place(const Blueprint *blueprint, Place place)
{
    const Place *found = blueprint->places.count
                             ? bsearch(&place, blueprint->places.items, (size_t)blueprint->places.count,
                                       sizeof place, compare_places)
                             : NULL;
    return found ? (PlaceId)(found - blueprint->places.items) : NONE;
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

/* Neighbouring names without a rank go rank by rank, so that a pipeline crosses between ranks rarely. */
static DeviceNameVec with_ranks(const Blueprint *blueprint, DeviceNameVec names)
{
    DeviceNameVec spread = {0};
    for (int begin = 0, end; begin < names.count; begin = end) {
        int given = names.items[begin].place.rank;
        for (end = begin + 1; end < names.count && names.items[end].place.rank == given;)
            end++;
        for (int rank = 0; rank < (given == NONE ? blueprint->ranks : 1); rank++) {
            for (int k = begin; k < end; k++) {
                vec_push(blueprint->arena, &spread, names.items[k]);
                vec_last(spread).place.rank = given == NONE ? rank : given;
            }
        }
    }
    return spread;
}

static bool count_ranks_in(Assignment *assignment, DeviceNameVec names, Error *error)
{
    int given = assignment->placement->ranks;
    vec_each (const DeviceName, name, names) {
        if (given && name->place.rank >= given)
            return fail_at(error, name->span,
                           "this names rank %d, but the run has %d rank%s, counted from 0; raise --ranks",
                           name->place.rank, given, plural(given));
        assignment->blueprint->ranks = (int)max_i64(assignment->blueprint->ranks, name->place.rank + 1);
    }
    return true;
}

static bool count_ranks_of_stages(Assignment *assignment, Error *error)
{
    vec_each (const PipelineStage, stage, assignment->placement->stages)
        if (assignment->placement->strategy != STRATEGY_DATA &&
            !count_ranks_in(assignment, stage->devices, error))
            return false;
    return true;
}

static bool count_ranks(Assignment *assignment, Error *error)
{
    const Placement *placement = assignment->placement;
    assignment->blueprint->ranks = placement->ranks ? placement->ranks : 1;
    bool ok = count_ranks_in(assignment, assignment->devices, error);
    for (int layer = 0; ok && layer < assignment->blueprint->net->layers.count; layer++)
        ok = count_ranks_in(assignment, assignment->pinned[layer], error);
    if (!placement->chosen_among.count)
        ok = ok && count_ranks_of_stages(assignment, error);
    return ok;
}

static bool same_names(DeviceNameVec a, DeviceNameVec b)
{
    for (int k = 0; k < a.count && a.count == b.count; k++)
        if (compare_places(&a.items[k].place, &b.items[k].place) != 0 ||
            a.items[k].weight != b.items[k].weight)
            return false;
    return a.count == b.count;
}

/* Weights say how rows are to be split, and so leave `auto` nothing to choose. */
static void settle_strategy(Assignment *assignment)
{
    Blueprint *blueprint = assignment->blueprint;
    const Placement *placement = assignment->placement;
    blueprint->offered_ranks = blueprint->ranks;
    blueprint->offered = with_ranks(blueprint, assignment->devices);
    bool stages_hold =
        placement->chosen_among.count
            ? placement->strategy == STRATEGY_AUTO &&
                  same_names(with_ranks(blueprint, placement->chosen_among), blueprint->offered)
            : placement->strategy != STRATEGY_DATA;
    if (stages_hold)
        assignment->stages = placement->stages;
    blueprint->has_chosen_stages = assignment->stages.count && placement->chosen_among.count;
    blueprint->is_open = placement->strategy == STRATEGY_AUTO && !assignment->stages.count;
    vec_each (const DeviceName, name, blueprint->offered)
        blueprint->is_open &= name->weight == 1;
}

static void add_places(Blueprint *blueprint, Map *seen, DeviceNameVec names)
{
    names = with_ranks(blueprint, spell_out_devices(blueprint->arena, names));
    vec_each (const DeviceName, name, names) {
        const int key[] = {name->place.rank, (int)name->place.kind, name->place.index};
        if (map_get_bytes(seen, key, sizeof key) == NONE) {
            map_put_bytes(blueprint->arena, seen, key, sizeof key, 0);
            vec_push(blueprint->arena, &blueprint->places, name->place);
        }
    }
}

/* A rank without a device gets a CPU for its ticks, and so does one whose device may need a stand-in. */
static void collect_places(Assignment *assignment)
{
    Blueprint *blueprint = assignment->blueprint;
    Map seen = {0};
    if (!assignment->stages.count)
        add_places(blueprint, &seen, assignment->devices);
    vec_each (const PipelineStage, stage, assignment->stages)
        add_places(blueprint, &seen, stage->devices);
    for (int layer = 0; layer < blueprint->net->layers.count; layer++)
        add_places(blueprint, &seen, assignment->pinned[layer]);
    bool *has_device = arena_new(blueprint->arena, bool, blueprint->ranks);
    bool *lacks_ops = arena_new(blueprint->arena, bool, blueprint->ranks);
    vec_each (const Place, place, blueprint->places) {
        has_device[place->rank] = true;
        lacks_ops[place->rank] |= !kind_runs_every_layer(place->kind);
    }
    while (blueprint->has_chosen_stages && !has_device[blueprint->ranks - 1])
        blueprint->ranks--;
    for (int rank = 0; rank < blueprint->ranks; rank++)
        if (!has_device[rank] || lacks_ops[rank])
            add_places(blueprint, &seen,
                       (DeviceNameVec){&(DeviceName){.place = {rank, DEVICE_CPU, 0}}, 1, 1});
    qsort(blueprint->places.items, (size_t)blueprint->places.count, sizeof(Place), compare_places);
}

static bool check_each_once(const Blueprint *blueprint, DeviceNameVec ranked, Error *error)
{
    for (int k = 0; k < ranked.count; k++) {
        Place place = ranked.items[k].place;
        for (int earlier = 0; earlier < k; earlier++)
            if (!compare_places(&ranked.items[earlier].place, &place))
                return fail_at(
                    error, ranked.items[k].span, "%s is in this list twice; for a larger share write %s*2",
                    format_place(place, blueprint->ranks).text, format_place(place, blueprint->ranks).text);
    }
    return true;
}

static bool resolve(const Blueprint *blueprint, DeviceNameVec names, ShareVec *shares, Error *error)
{
    names = with_ranks(blueprint, spell_out_devices(blueprint->arena, names));
    vec_each (const DeviceName, name, names)
        vec_push(blueprint->arena, shares, (Share){find_place(blueprint, name->place), name->weight});
    return check_each_once(blueprint, names, error);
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
        /* Stages take their nodes whole. Otherwise a residual stream would stay on the first for ever. */
        follows &= !assignment->stages.count || !blueprint->is_free[first];
        assignment->leader[layer] = follows ? assignment->leader[first] : layer;
        blueprint->is_free[layer] = follows ? blueprint->is_free[first] : !assignment->pinned[layer].count;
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

/* The node of that name, or else the first that it matches as a pattern. */
static bool find_beginning(const Net *net, Pattern first, int *layer, Error *error)
{
    Suggestion suggestion = {.wrong = first.text};
    *layer = NONE;
    for (int k = net->layers.count - 1; k >= net->input_count; k--) {
        const char *name = net->block.nodes.items[k].name;
        if (pattern_matches(first.text, name))
            *layer = k;
        if (!strcmp(first.text, name))
            break;
    }
    for (int k = net->input_count; *layer == NONE && k < net->layers.count; k++)
        suggest_with_prefixes(&suggestion, net->block.nodes.items[k].name);
    return *layer != NONE || fail_at(error, first.span, "no node or block '%s' for a stage to begin at%s",
                                     first.text, did_you_mean(&suggestion).text);
}

static const char *stage_reason(const Assignment *assignment, int stage)
{
    const char *origin = assignment->blueprint->has_chosen_stages ? "chosen by auto" : "placement.stages";
    return assignment->stages.count == 1 ? origin
                                         : arena_printf(assignment->blueprint->arena, "stage %d of %d, %s",
                                                        stage + 1, assignment->stages.count, origin);
}

/* From the last stage to the first, which also takes what comes before it. */
static bool fill_stages(Assignment *assignment, IntVec free_layers, Error *error)
{
    Blueprint *blueprint = assignment->blueprint;
    int next = blueprint->net->layers.count;
    for (int stage = assignment->stages.count - 1, begin; stage >= 0; stage--, next = begin) {
        const PipelineStage *given = &assignment->stages.items[stage];
        ShareVec shares = {0};
        if (!find_beginning(blueprint->net, given->first, &begin, error) ||
            !resolve(blueprint, given->devices, &shares, error))
            return false;
        if (begin >= next)
            return fail_at(error, given[1].first.span,
                           "'%s' does not come after '%s' in the net; list the stages in the net's order",
                           given[1].first.text, given->first.text);
        const char *reason = stage_reason(assignment, stage);
        for (; free_layers.count && (!stage || vec_last(free_layers) >= begin); free_layers.count--) {
            blueprint->shares[vec_last(free_layers)] = shares;
            blueprint->reasons[vec_last(free_layers)] = reason;
        }
    }
    return true;
}

static bool place_leaders(Assignment *assignment, Error *error)
{
    Blueprint *blueprint = assignment->blueprint;
    ShareVec devices = {0};
    if (!resolve(blueprint,
                 assignment->stages.count ? assignment->stages.items->devices : assignment->devices, &devices,
                 error))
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
    blueprint->is_free = arena_new(arena, bool, layers);
    Assignment assignment = {blueprint,
                             placement,
                             strategy_devices(arena, placement),
                             {0},
                             arena_new(arena, DeviceNameVec, layers),
                             arena_indices(arena, blueprint->net->block.values.count),
                             arena_indices(arena, layers)};
    vec_each (const Pin, pin, placement->pins)
        if (!check_pin(blueprint->net, pin->pattern, error))
            return false;
    find_pins(&assignment);
    if (!count_ranks(&assignment, error))
        return false;
    settle_strategy(&assignment);
    if (blueprint->has_chosen_stages && !count_ranks_of_stages(&assignment, error))
        return false;
    collect_places(&assignment);
    find_leaders(&assignment);
    if (!place_leaders(&assignment, error))
        return false;
    place_followers(&assignment);
    return true;
}
