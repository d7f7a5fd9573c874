#include "rewrite/auto/trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "rewrite/auto/effective_devices.h"
#include "rewrite/auto/recomputation.h"
#include "rewrite/auto/simulate.h"

static StepEstimate find_fullest(PlaceVec places, const Budget *budgets, const ClusterDevice *devices)
{
    StepEstimate estimate = {.memory = INFINITY};
    for (PlaceId id = 0; id < places.count; id++) {
        double bytes = budget_bytes(&budgets[id]);
        double fuller_by = bytes / devices[id].memory - memory_use(estimate);
        if (fuller_by > 0 || (fuller_by == 0 && bytes > estimate.bytes))
            estimate =
                (StepEstimate){0, places.items[id], bytes, devices[id].memory, budgets[id].activation_bytes};
    }
    return estimate;
}

StepEstimate estimate_memory(const Plan *plan, const Budget *budgets, const Cluster *cluster,
                             double memory_limit)
{
    Arena scratch = {0};
    StepEstimate estimate = find_fullest(
        plan->places, budgets,
        effective_devices(&scratch, cluster, plan->places, busy_places(&scratch, plan), memory_limit));
    arena_free(&scratch);
    return estimate;
}

StepEstimate estimate_plan(const Plan *plan, const Budget *budgets, const Cluster *cluster,
                           double memory_limit)
{
    Arena scratch = {0};
    const ClusterDevice *devices =
        effective_devices(&scratch, cluster, plan->places, busy_places(&scratch, plan), memory_limit);
    StepEstimate estimate = find_fullest(plan->places, budgets, devices);
    estimate.seconds = simulate_step(plan, cluster, devices);
    arena_free(&scratch);
    return estimate;
}

const Budget *budget_on(const Plan *plan, const Budget *budgets, Place place)
{
    const Place *found =
        bsearch(&place, plan->places.items, (size_t)plan->places.count, sizeof place, compare_places);
    return &budgets[found - plan->places.items];
}

bool plan_recomputes(const Plan *plan)
{
    vec_each (const Node, node, plan->block.nodes)
        if (node->is_recomputed)
            return true;
    return false;
}

static const ClusterDevice *devices_for(const Trial *trial, const Scenario *scenario, const bool *is_busy)
{
    return effective_devices(trial->arena, scenario->cluster, trial->blueprint->places, is_busy,
                             scenario->placement.memory_limit);
}

/* Keeps the plan if it is the first, or needs less than the one before. */
static void consider(Trial *trial, const Scenario *scenario, FittedPlan fitted)
{
    StepEstimate estimate =
        find_fullest(fitted.plan->places, fitted.budgets,
                     devices_for(trial, scenario, busy_places(trial->arena, fitted.plan)));
    trial->ops_planned += fitted.plan->block.nodes.count;
    if (!trial->plan || memory_use(estimate) < memory_use(trial->estimate)) {
        trial->plan = fitted.plan;
        trial->budgets = fitted.budgets;
        trial->estimate = estimate;
    }
}

static bool build(Trial *trial, const Scenario *scenario, FittedPlan *fitted, Error *error)
{
    const Plan *plan = plan_build(trial->blueprint, scenario->request, STAGE_FINAL, error);
    if (!plan)
        return false;
    *fitted = (FittedPlan){plan, .budgets = plan_budgets(trial->arena, trial->blueprint, plan)};
    consider(trial, scenario, *fitted);
    return true;
}

/* By place, from those by stage. Marks the stages' places as busy. */
static const Budget *spread_guesses(const Trial *trial, PipelineStageVec stages, const Budget *guesses,
                                    bool *is_busy)
{
    PlaceVec places = trial->blueprint->places;
    Budget *budgets = arena_new(trial->arena, Budget, places.count);
    for (int stage = 0; stage < stages.count; stage++) {
        vec_each (const DeviceName, name, stages.items[stage].devices) {
            const Place *place =
                bsearch(&name->place, places.items, (size_t)places.count, sizeof(Place), compare_places);
            budgets[place - places.items] = guesses[stage];
            is_busy[place - places.items] = true;
        }
    }
    return budgets;
}

static bool recompute_all(Trial *trial, const Scenario *scenario, Error *error)
{
    int count = scenario->net->layers.count;
    trial->blueprint->recomputed_layers = memset(arena_new(trial->arena, bool, count), true, (size_t)count);
    FittedPlan fitted;
    if (!build(trial, scenario, &fitted, error))
        return false;
    if (trial->plan != fitted.plan)
        trial->blueprint->recomputed_layers = NULL;
    return true;
}

bool trial_plan(Trial *trial, const Scenario *scenario, const Budget *guesses, Error *error)
{
    arena_free(trial->arena);
    trial->plan = NULL;
    const Recipe *recipe = arena_copy(trial->arena, &scenario->recipe, sizeof *recipe);
    trial->blueprint = blueprint_make(trial->arena, scenario->net, recipe, &scenario->placement, error);
    if (!trial->blueprint)
        return false;
    trial->blueprint->heap_bytes = TRIAL_HEAP_BYTES;
    FittedPlan fitted = {0};
    bool *is_busy = arena_new(trial->arena, bool, trial->blueprint->places.count);
    if (guesses)
        fitted.budgets = spread_guesses(trial, scenario->placement.stages, guesses, is_busy);
    else if (!build(trial, scenario, &fitted, error))
        return false;
    if (scenario->request.kind != PLAN_TRAIN || scenario->placement.recompute.mode != RECOMPUTE_AUTO)
        return fitted.plan || build(trial, scenario, &fitted, error);
    const ClusterDevice *devices =
        devices_for(trial, scenario, fitted.plan ? busy_places(trial->arena, fitted.plan) : is_busy);
    if (!fit_by_recomputing(trial->blueprint, devices, &fitted, error))
        return false;
    if (!fitted.fits && trial->falls_back_on_all)
        return recompute_all(trial, scenario, error);
    if (!fitted.plan)
        return build(trial, scenario, &fitted, error);
    if (fitted.plan != trial->plan)
        consider(trial, scenario, fitted);
    return true;
}

void trial_simulate(Trial *trial, const Scenario *scenario)
{
    trial->estimate.seconds = simulate_step(
        trial->plan, scenario->cluster, devices_for(trial, scenario, busy_places(trial->arena, trial->plan)));
}
