/* Turns the names of devices into the run's ranks and places. */
#include <stdlib.h>

#include "rewrite/partition/assignment.h"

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

/* Neighbouring names without a rank go rank by rank, so that a pipeline crosses between ranks rarely. */
static DeviceNameVec with_ranks(const Blueprint *blueprint, DeviceNameVec names)
{
    DeviceNameVec spread = {0};
    for (int begin = 0, end; begin < names.count; begin = end) {
        int given = names.items[begin].place.rank;
        end = begin + 1;
        while (end < names.count && names.items[end].place.rank == given)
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

static bool count_ranks_in(DeviceAssignment *assignment, DeviceNameVec names, Error *error)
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

static bool count_ranks_of_stages(DeviceAssignment *assignment, Error *error)
{
    vec_each (const PipelineStage, stage, assignment->placement->stages)
        if (assignment->placement->strategy != STRATEGY_DATA &&
            !count_ranks_in(assignment, stage->devices, error))
            return false;
    return true;
}

static bool count_ranks(DeviceAssignment *assignment, Error *error)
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
    if (a.count != b.count)
        return false;
    for (int k = 0; k < a.count; k++)
        if (compare_places(&a.items[k].place, &b.items[k].place) != 0 ||
            a.items[k].weight != b.items[k].weight)
            return false;
    return true;
}

static bool agrees_with_settings(const Recipe *recipe, const Placement *placement)
{
    int set_size = (int)max_i64(placement->chosen_tensor_parallel, 1), count = placement->chosen_microbatches;
    return (!placement->tensor_parallel || placement->tensor_parallel == set_size) &&
           count <= recipe->batch_size &&
           (count <= 1 || !recipe->has_given_microbatches || count == recipe->microbatches);
}

/* What `auto` chose applies only under `auto`, and on the devices that it chose among. */
static bool stages_apply(const Blueprint *blueprint, const Placement *placement)
{
    if (!placement->chosen_among.count)
        return placement->strategy != STRATEGY_DATA;
    return placement->strategy == STRATEGY_AUTO && agrees_with_settings(blueprint->recipe, placement) &&
           same_names(with_ranks(blueprint, placement->chosen_among), blueprint->offered);
}

/* The model's own recipe stays as it is, and with it the run's identity. */
static void apply_choice(Blueprint *blueprint, const Placement *placement)
{
    blueprint->set_size = (int)max_i64(placement->chosen_tensor_parallel, 1);
    blueprint->shards_state = placement->shards_state;
    if (placement->chosen_microbatches > 1) {
        Recipe *recipe = arena_copy(blueprint->arena, blueprint->recipe, sizeof *recipe);
        recipe->microbatches = placement->chosen_microbatches;
        blueprint->recipe = recipe;
    }
}

/* Weights say how rows are to be split, and so leave `auto` nothing to choose. */
static void settle_strategy(DeviceAssignment *assignment)
{
    Blueprint *blueprint = assignment->blueprint;
    const Placement *placement = assignment->placement;
    blueprint->set_size = (int)max_i64(placement->tensor_parallel, 1);
    blueprint->shards_state = placement->strategy == STRATEGY_SHARDED;
    blueprint->offered_ranks = blueprint->ranks;
    blueprint->offered = with_ranks(blueprint, assignment->devices);
    if (stages_apply(blueprint, placement))
        assignment->stages = placement->stages;
    blueprint->has_chosen_stages = assignment->stages.count && placement->chosen_among.count;
    if (blueprint->has_chosen_stages)
        apply_choice(blueprint, placement);
    blueprint->awaits_auto = placement->strategy == STRATEGY_AUTO && !assignment->stages.count;
    vec_each (const DeviceName, name, blueprint->offered)
        blueprint->awaits_auto &= name->weight == 1;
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

/* A rank without a device gets a CPU for its ticks, and so does one whose device may need a CPU fallback. */
static void collect_places(DeviceAssignment *assignment)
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

static bool check_set(const Blueprint *blueprint, const DeviceName *names, Error *error)
{
    for (const DeviceName *name = names + 1; name < names + blueprint->set_size; name++)
        if (name->place.kind != names->place.kind || name->weight != names->weight)
            return fail_at(
                error, name->span,
                "%s and %s would share each layer's features, but differ in %s; list the devices so that "
                "each %d in a row are alike",
                format_device_name(*names, blueprint->ranks).text,
                format_device_name(*name, blueprint->ranks).text,
                name->place.kind != names->place.kind ? "kind" : "weight", blueprint->set_size);
    return true;
}

/* A list that the sets' size does not divide is a pin, which then has no sets. */
bool resolve_shares(const Blueprint *blueprint, DeviceNameVec names, ShareVec *shares, Error *error)
{
    names = with_ranks(blueprint, spell_out_devices(blueprint->arena, names));
    int size = names.count % blueprint->set_size ? 1 : blueprint->set_size;
    for (int first = 0; first < names.count; first += size) {
        Share share = {find_place(blueprint, names.items[first].place), .weight = names.items[first].weight};
        if (size > 1 && !check_set(blueprint, &names.items[first], error))
            return false;
        for (int k = first; size > 1 && k < first + size; k++)
            vec_push(blueprint->arena, &share.members, find_place(blueprint, names.items[k].place));
        vec_push(blueprint->arena, shares, share);
    }
    return check_each_once(blueprint, names, error);
}

static bool check_whole_sets(const Blueprint *blueprint, DeviceNameVec names, const char *owner, Error *error)
{
    int count = with_ranks(blueprint, spell_out_devices(blueprint->arena, names)).count;
    return count % blueprint->set_size == 0 ||
           fail_at(error, names.items->span,
                   "tensor parallelism takes the devices %d at a time, but %s has %d; name a multiple of %d, "
                   "or change "
                   "--tensor-parallel",
                   blueprint->set_size, owner, count, blueprint->set_size);
}

bool find_places(DeviceAssignment *assignment, Error *error)
{
    assignment->devices = strategy_devices(assignment->blueprint->arena, assignment->placement);
    if (!count_ranks(assignment, error))
        return false;
    settle_strategy(assignment);
    if (assignment->blueprint->has_chosen_stages && !count_ranks_of_stages(assignment, error))
        return false;
    collect_places(assignment);
    vec_each (const PipelineStage, stage, assignment->stages)
        if (!check_whole_sets(assignment->blueprint, stage->devices, "this stage", error))
            return false;
    return assignment->stages.count ||
           check_whole_sets(assignment->blueprint, assignment->devices, "the run", error);
}
