#include "run/memory.h"

#include <math.h>

#include "base/machine.h"
#include "devices/inventory.h"
#include "rewrite/auto/effective_devices.h"

bool has_memory_limit(const Setup *setup)
{
    return setup->model->placement.cluster || setup->model->placement.memory_limit;
}

static bool is_here(const SessionConfig *config, Place place)
{
    if (place.rank < config->machines.count)
        return config->machines.items[place.rank] == 0;
    return place.rank == 0 || !config->peers.addresses.count;
}

/* By place. Only the user's limits count. */
static ClusterDevice *stated_devices(Arena *arena, const Setup *setup, const Plan *plan)
{
    const Placement *placement = &setup->model->placement;
    if (placement->cluster)
        return effective_devices(arena, placement->cluster, plan->places, busy_places(arena, plan),
                                 placement->memory_limit);
    ClusterDevice *devices = arena_new(arena, ClusterDevice, plan->places.count);
    for (PlaceId id = 0; id < plan->places.count; id++) {
        devices[id] = typical_device(plan->places.items[id]);
        devices[id].memory = placement->memory_limit ? placement->memory_limit : INFINITY;
    }
    return devices;
}

/* This machine's CPU devices draw on one memory. Each bears a part of what that lacks, as it has activations
 * to give up. */
static void limit_to_free_memory(const SessionConfig *config, PlaceVec places, const Budget *budgets,
                                 ClusterDevice *devices)
{
    double needed = 0, saved = 0;
    for (PlaceId id = 0; id < places.count; id++) {
        if (places.items[id].kind == DEVICE_CPU && is_here(config, places.items[id])) {
            needed += budget_bytes(&budgets[id]);
            saved += budgets[id].saved_bytes;
        }
    }
    double lacking = saved > 0 ? needed - (double)machine_free_memory() : 0;
    for (PlaceId id = 0; lacking > 0 && id < places.count; id++)
        if (places.items[id].kind == DEVICE_CPU && is_here(config, places.items[id]) &&
            budgets[id].saved_bytes > 0)
            devices[id].memory = fmin(devices[id].memory,
                                      budget_bytes(&budgets[id]) - lacking * budgets[id].saved_bytes / saved);
}

static const ClusterDevice *real_devices(Arena *arena, const Setup *setup, const SessionConfig *config,
                                         const Plan *plan, const Budget *budgets)
{
    ClusterDevice *devices = stated_devices(arena, setup, plan);
    if (setup->model->placement.cluster)
        return devices;
    const ClusterDevice *measured =
        setup->cluster ? effective_devices(arena, setup->cluster, plan->places, busy_places(arena, plan), 0)
                       : NULL;
    for (PlaceId id = 0; id < plan->places.count; id++) {
        Place place = plan->places.items[id];
        if (measured)
            devices[id].speed = measured[id].speed;
        if (!is_here(config, place))
            devices[id].memory = fmin(devices[id].memory, measured ? measured[id].memory : INFINITY);
        else if (place.kind != DEVICE_CPU && budgets[id].largest)
            devices[id].memory = fmin(devices[id].memory, accelerator_memory(place));
    }
    limit_to_free_memory(config, plan->places, budgets, devices);
    return devices;
}

bool fit_plan(Setup *setup, const SessionConfig *config, const Plan *plan, FittedPlan *fitted, Error *error)
{
    Arena scratch = {0};
    *fitted = (FittedPlan){plan, plan_budgets(&setup->arena, setup->blueprint, plan)};
    bool ok = fit_by_recomputing(setup->blueprint,
                                 real_devices(&scratch, setup, config, plan, fitted->budgets), fitted, error);
    arena_free(&scratch);
    return ok;
}

static double total_flops(const Plan *plan, bool only_recomputed)
{
    double flops = 0;
    vec_each (const Node, node, plan->block.nodes)
        if (node->is_recomputed || !only_recomputed)
            flops +=
                node_repeats(plan, (NodeId)(node - plan->block.nodes.items)) * node_flops(&plan->block, node);
    return flops;
}

void note_recomputation(Setup *setup)
{
    const char *recomputed = describe_recomputation(&setup->arena, setup->blueprint);
    if (!recomputed)
        return;
    const Plan *plan = setup_main_plan(setup);
    double added = total_flops(plan, true);
    add_note(setup->notes, NOTE_INFO,
             "to fit in memory%s, the backward pass recomputes %s, which adds %.0f%% to the arithmetic",
             setup->blueprint->heap_bytes > 0 ? " beside the data" : "", recomputed,
             ceil(100 * added / (total_flops(plan, false) - added)));
}

bool fit_main_plan(Setup *setup, const SessionConfig *config, Error *error)
{
    const Plan *plan = setup_main_plan(setup);
    if (plan->kind != PLAN_TRAIN || setup->blueprint->recompute.mode != RECOMPUTE_AUTO)
        return true;
    FittedPlan fitted;
    if (!fit_plan(setup, config, plan, &fitted, error))
        return false;
    setup_take_plan(setup, fitted.plan, fitted.budgets);
    setup->least_bytes = fitted.fits ? NULL : fitted.least_bytes;
    note_recomputation(setup);
    return true;
}

bool make_room_for_data(Setup *setup, const SessionConfig *config, Error *error)
{
    Blueprint *blueprint = setup->blueprint;
    blueprint->heap_bytes = (double)machine_heap_bytes();
    setup->budgeted_plan = NULL;
    Error shortage;
    if (!has_memory_limit(setup) || setup->least_bytes || (setup->choice && setup->choice->winner == NONE) ||
        check_device_memory(setup, setup_main_plan(setup), setup_budgets(setup), &shortage))
        return true;
    if (blueprint->recomputed_layers) {
        blueprint->recomputed_layers = NULL;
        if (!setup_plan(setup, (PlanRequest){.kind = PLAN_TRAIN}, error))
            return false;
    }
    return fit_main_plan(setup, config, error);
}

static void advise_on_recomputation(const Setup *setup, PlaceId id, const Budget *budget, double memory,
                                    Error *error)
{
    double excess = budget_bytes(budget) - memory;
    if (setup->least_bytes && setup->least_bytes[id] > memory && budget->activation_bytes > excess / 2)
        error_add_line(error, "with activations recomputed, it would still lack at least %s",
                       format_bytes(setup->least_bytes[id] - memory).text);
}

void describe_needs(const Budget *budget, Error *error)
{
    error_add_line(
        error,
        "that is %s of weights, %s of gradients, %s of optimizer state, %s of activations and %s besides",
        format_bytes(budget->state_bytes).text, format_bytes(budget->gradient_bytes).text,
        format_bytes(budget->optimizer_bytes).text, format_bytes(budget->activation_bytes).text,
        format_bytes(budget_other_bytes(budget)).text);
    if (budget->data_bytes > budget_other_bytes(budget) / 4)
        error_add_line(error, "of the last, the data takes %s", format_bytes(budget->data_bytes).text);
    const Value *largest = budget->largest;
    if (largest && 4 * (double)value_bytes(largest) > budget_bytes(budget) - budget->optimizer_bytes)
        error_add_line(error, "the largest tensor is '%s' %s, of %s", largest->name,
                       format_shape(largest->shape).text, format_bytes((double)value_bytes(largest)).text);
}

/* The device that is furthest past its memory, or NONE. */
static PlaceId find_overflow(const Plan *plan, const Budget *budgets, const ClusterDevice *devices)
{
    PlaceId worst = NONE;
    double most = 0;
    for (PlaceId id = 0; id < plan->places.count; id++) {
        double excess = budget_bytes(&budgets[id]) - devices[id].memory;
        if (excess > most) {
            most = excess;
            worst = id;
        }
    }
    return worst;
}

bool check_device_memory(const Setup *setup, const Plan *plan, const Budget *budgets, Error *error)
{
    Arena scratch = {0};
    const ClusterDevice *devices = stated_devices(&scratch, setup, plan);
    PlaceId id = find_overflow(plan, budgets, devices);
    if (id != NONE) {
        error_set(error, STATUS_DEVICE, "%s needs %s of memory, past its limit of %s by %s",
                  plan_place_name(plan, id).text, format_bytes(budget_bytes(&budgets[id])).text,
                  format_bytes(devices[id].memory).text,
                  format_bytes(budget_bytes(&budgets[id]) - devices[id].memory).text);
        describe_needs(&budgets[id], error);
        advise_on_recomputation(setup, id, &budgets[id], devices[id].memory, error);
    }
    arena_free(&scratch);
    return id == NONE;
}

bool check_accelerators_here(const Setup *setup, const SessionConfig *config, const Budget *budgets,
                             Error *error)
{
    const Plan *plan = setup_main_plan(setup);
    for (PlaceId id = 0; !setup->model->placement.cluster && id < plan->places.count; id++) {
        Place place = plan->places.items[id];
        if (place.kind == DEVICE_CPU || !is_here(config, place) || !budgets[id].largest)
            continue;
        double memory = accelerator_memory(place);
        if (budget_bytes(&budgets[id]) <= memory)
            continue;
        error_set(error, STATUS_DEVICE, "%s needs %s of memory, but has %s", plan_place_name(plan, id).text,
                  format_bytes(budget_bytes(&budgets[id])).text, format_bytes(memory).text);
        describe_needs(&budgets[id], error);
        advise_on_recomputation(setup, id, &budgets[id], memory, error);
        error_add_line(error, "add devices, or raise train.microbatches; --cluster plans for other GPUs");
        return false;
    }
    return true;
}
