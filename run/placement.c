#include "run/placement.h"

#include <string.h>

#include "base/file.h"
#include "rewrite/auto/advice.h"
#include "rewrite/auto/net_cost.h"
#include "run/measure/speeds.h"
#include "run/memory.h"
#include "run/nccl.h"
#include "run/run_files.h"
#include "run/setup_notes.h"

static PipelineStageVec copy_stages(Arena *arena, PipelineStageVec stages)
{
    PipelineStageVec copy = {0};
    vec_each (const PipelineStage, stage, stages)
        vec_push(arena, &copy,
                 (PipelineStage){{.text = arena_string(arena, stage->first.text)},
                                 device_names_copy(arena, stage->devices)});
    return copy;
}

void restore_placement(Setup *setup, const char *folder)
{
    Error ignored;
    Placement *placement = &setup->model->placement;
    const char *path = resolved_model_path(&setup->arena, folder);
    if (!awaits_choice(setup->blueprint) || !path)
        return;
    /* Whatever is wrong with that file only means choosing again. */
    Model *earlier = model_read(path, (OverrideVec){0}, NULL, &ignored);
    if (earlier && earlier->placement.chosen_among.count &&
        earlier->placement.memory_limit == placement->memory_limit) {
        Placement restored = *placement;
        restored.stages = copy_stages(&setup->arena, earlier->placement.stages);
        restored.chosen_among = device_names_copy(&setup->arena, earlier->placement.chosen_among);
        restored.chosen_tensor_parallel = earlier->placement.chosen_tensor_parallel;
        restored.chosen_microbatches = earlier->placement.chosen_microbatches;
        restored.shards_state = earlier->placement.shards_state;
        Blueprint *blueprint =
            blueprint_make(&setup->arena, setup->net, &setup->model->recipe, &restored, &ignored);
        if (blueprint && blueprint->has_chosen_stages) {
            *placement = restored;
            setup->blueprint = blueprint;
            add_note(setup->notes, NOTE_INFO, "auto keeps this run's placement: %s",
                     describe_stages(&setup->arena, placement->stages, blueprint->offered_ranks));
        }
    }
    model_free(earlier);
}

/* More than `most` are cut to "first ... last". */
static void append_devices(Text *text, DeviceNameVec names, int most, int ranks)
{
    if (names.count > most) {
        text_printf(text, "%s ... %s", format_device_name(names.items[0], ranks).text,
                    format_device_name(names.items[names.count - 1], ranks).text);
        return;
    }
    for (int k = 0; k < names.count; k++)
        text_printf(text, "%s%s", k ? "," : "", format_device_name(names.items[k], ranks).text);
}

const char *describe_stages(Arena *arena, PipelineStageVec stages, int ranks)
{
    enum { MOST_NAMED = 4 };
    Text text = {0};
    int most_stages = stages.items->devices.count > 1 ? 2 : MOST_NAMED;
    int most_devices = stages.count > 1 ? MOST_NAMED / 2 : MOST_NAMED;
    for (int stage = 0; stage < stages.count; stage++) {
        bool is_inner = stage > 0 && stage < stages.count - 1;
        if (is_inner && stages.count > most_stages) {
            if (stage == 1)
                text_printf(&text, " | ...");
            continue;
        }
        if (stage > 0)
            text_printf(&text, " | ");
        append_devices(&text, stages.items[stage].devices, most_devices, ranks);
    }
    const char *result = arena_string(arena, text_string(&text));
    text_free(&text);
    return result;
}

static bool remake_blueprint(Setup *setup, Error *error)
{
    setup->blueprint =
        blueprint_make(&setup->arena, setup->net, &setup->model->recipe, &setup->model->placement, error);
    return setup->blueprint != NULL;
}

/* Auto's microbatches must change only the rounding, which a batch norm that was frozen may now spoil. */
static bool keeps_rows_apart(const Setup *setup, PlanRequest request)
{
    if (setup->blueprint->recipe->microbatches == setup->model->recipe.microbatches)
        return true;
    Arena scratch = {0};
    Blueprint borrowed = *setup->blueprint;
    borrowed.arena = &scratch;
    Error ignored;
    const Plan *plan = plan_build(&borrowed, request, STAGE_BACKWARD, &ignored);
    bool does = plan && !plan_mixes_rows(plan);
    arena_free(&scratch);
    return does;
}

static bool forget_choice(Setup *setup, const char *objection, Error *error)
{
    add_note(setup->notes, NOTE_INFO, "auto chooses again, since with its earlier choice %s", objection);
    setup->model->placement.stages = (PipelineStageVec){0};
    setup->model->placement.chosen_among = (DeviceNameVec){0};
    return remake_blueprint(setup, error);
}

/* What `auto` chose earlier may not fit beside other pins, or with another batch or limit. If it does, its
 * plan is the main one. */
static bool review_earlier_choice(Setup *setup, const SessionConfig *config, PlanRequest request,
                                  Error *error)
{
    if (!setup->blueprint->has_chosen_stages)
        return true;
    if (!keeps_rows_apart(setup, request))
        return forget_choice(setup, "batch norm would see only part of the batch", error);
    if (!has_memory_limit(setup))
        return true;
    const Plan *plan = plan_build(setup->blueprint, request, STAGE_FINAL, error);
    FittedPlan fitted;
    if (!plan || !fit_plan(setup, config, plan, &fitted, error))
        return false;
    Error shortage;
    if (!check_device_memory(setup, fitted.plan, fitted.budgets, &shortage))
        return forget_choice(setup, shortage.message, error);
    setup_take_plan(setup, fitted.plan, fitted.budgets);
    return true;
}

static Scenario scenario_of(const Setup *setup, const Cluster *cluster, PlanRequest request)
{
    return (Scenario){setup->net, setup->model->recipe, setup->model->placement, cluster, request};
}

/* Where nothing fits, the nearest stands in, so that a report can show it. */
static void adopt_choice(Setup *setup, const Scenario *scenario)
{
    Choice *choice = setup->choice;
    const Candidate *nearest = &choice->candidates.items[choice->nearest];
    if (choice->winner == NONE) {
        choice->advice = advise_on_memory(&setup->arena, scenario, choice->plan, choice->budgets);
    } else if (!choice->picks_microbatches && scenario->request.kind == PLAN_TRAIN) {
        choice->advice = advise_on_microbatches(&setup->arena, scenario, nearest->estimate.seconds);
    }
    setup->model->placement = choice->placement;
    setup->blueprint = choice->blueprint;
    setup->blueprint->heap_bytes = 0; /* a trial only allowed for the data */
    setup_take_plan(setup, choice->plan, choice->budgets);
}

static bool choose_if_auto(Setup *setup, const SessionConfig *config, PlanRequest request, bool needs_devices,
                           Error *error)
{
    if (setup->model->placement.cluster) {
        setup->cluster = setup->model->placement.cluster;
        setup->cluster_origin = "from the cluster's description";
    }
    if (!awaits_choice(setup->blueprint) || setup->blueprint->offered.count == 1)
        return true;
    if (!setup->cluster && !find_speeds(setup, config, needs_devices, error))
        return false;
    Scenario scenario = scenario_of(setup, setup->cluster, request);
    setup->choice = arena_new(&setup->arena, Choice, 1);
    if (!choose_placement(setup->blueprint, &scenario, (SearchGoal){0}, setup->choice, error))
        return false;
    adopt_choice(setup, &scenario);
    return true;
}

static bool check_cluster_has_devices(const Setup *setup, Error *error)
{
    const Cluster *cluster = setup->model->placement.cluster;
    const Blueprint *blueprint = setup->blueprint;
    if (cluster && blueprint->ranks > cluster->ranks.count)
        return fail(error, STATUS_USAGE, "the placement names rank %d, but the cluster has only %d machine%s",
                    blueprint->ranks - 1, cluster->ranks.count, plural(cluster->ranks.count));
    vec_each (const Place, place, blueprint->places)
        if (cluster && place->kind != DEVICE_CPU && !cluster_find(cluster, *place))
            return fail(error, STATUS_USAGE, "the placement names %s, which the cluster lacks; add it there",
                        format_place(*place, blueprint->ranks).text);
    return true;
}

/* Tells the blueprint which ranks share a machine, so that all-reduces are hierarchical: within each machine
 * first. If all ranks share one, they get the same plan as locally started ranks. */
static bool apply_machine_topology(Setup *setup, const SessionConfig *config, Error *error)
{
    bool spans_machines = false;
    vec_each (const int, machine, config->machines)
        spans_machines |= *machine != 0;
    if (!spans_machines || config->machines.count < setup->blueprint->offered_ranks)
        return true;
    setup->model->placement.machine_of_rank = config->machines.items;
    return remake_blueprint(setup, error);
}

/* Weights that only training would change can then stay in their 16 bits. */
static bool freeze_for_inference(Setup *setup, PlanKind kind, Error *error)
{
    Recipe *recipe = &setup->model->recipe;
    if (kind == PLAN_TRAIN || recipe->trains_nothing)
        return true;
    vec_each (const StateTensor, tensor, setup->net->state)
        recipe->trains_nothing |= is_16_bit(tensor->stored_type);
    return !recipe->trains_nothing || remake_blueprint(setup, error);
}

static bool place(Setup *setup, const SessionConfig *config, PlanRequest request, bool needs_devices,
                  Error *error)
{
    if (!freeze_for_inference(setup, request.kind, error) || !check_cluster_has_devices(setup, error) ||
        !apply_machine_topology(setup, config, error) || !settle_nccl(setup, config, needs_devices, error) ||
        !review_earlier_choice(setup, config, request, error) ||
        !choose_if_auto(setup, config, request, needs_devices, error))
        return false;
    add_placement_notes(setup, request.is_fed_on_rank_0);
    return true;
}

bool place_without_devices(Setup *setup, const SessionConfig *config, PlanRequest request, Error *error)
{
    return place(setup, config, request, false, error);
}

/* For one device that the net does not fit otherwise. Unless the user's limit is in the way, a failure is
 * left to binding, which knows the memory exactly. */
static void pick_microbatches(Setup *setup, const Scenario *scenario)
{
    Choice *choice = arena_new(&setup->arena, Choice, 1);
    Error ignored;
    bool is_of_use = choose_placement(setup->blueprint, scenario, (SearchGoal){0}, choice, &ignored);
    if (is_of_use && choice->winner == NONE)
        is_of_use = setup->cluster || choice->candidates.items[choice->nearest].estimate.memory ==
                                          scenario->placement.memory_limit;
    if (!is_of_use) {
        if (choice->arena)
            arena_free(choice->arena);
        return;
    }
    if (!setup->cluster) {
        setup->cluster = scenario->cluster;
        setup->cluster_origin = "typical of the device's kind";
    }
    setup->choice = choice;
    setup->least_bytes = NULL;
    adopt_choice(setup, scenario);
}

/* Recomputation comes first, since it keeps every bit. */
static bool fit_one_device(Setup *setup, const SessionConfig *config, PlanRequest request, Error *error)
{
    FittedPlan fitted;
    if (!fit_plan(setup, config, setup->plans[request.kind], &fitted, error))
        return false;
    setup_take_plan(setup, fitted.plan, fitted.budgets);
    setup->least_bytes = fitted.fits ? NULL : fitted.least_bytes;
    if (fitted.fits && !setup->blueprint->recomputed_layers)
        return true;
    Scenario scenario = scenario_of(
        setup, setup->cluster ? setup->cluster : unmeasured_cluster(setup, config, true), request);
    const char *advice = NULL;
    if (fitted.fits)
        advice =
            advise_on_microbatches(&setup->arena, &scenario,
                                   estimate_plan(fitted.plan, fitted.budgets, scenario.cluster, 0).seconds);
    else
        pick_microbatches(setup, &scenario);
    if (!setup->choice || setup->choice->winner != NONE)
        note_recomputation(setup);
    if (advice)
        add_note(setup->notes, NOTE_INFO, "%s", advice);
    return true;
}

bool build_main_plan(Setup *setup, const SessionConfig *config, PlanRequest request, Error *error)
{
    if (setup->choice) {
        if (setup->choice->winner != NONE)
            note_recomputation(setup);
        return true;
    }
    if (!setup->plans[request.kind] && !setup_plan(setup, request, error))
        return false;
    const Recipe *recipe = &setup->model->recipe;
    bool may_pick =
        awaits_choice(setup->blueprint) && !recipe->has_given_microbatches && recipe->batch_size > 1;
    if (may_pick && (request.kind == PLAN_TRAIN || has_memory_limit(setup)))
        return fit_one_device(setup, config, request, error);
    return fit_main_plan(setup, config, error);
}

static bool fail_with_advice(const char *lines, Error *error)
{
    while (*lines) {
        size_t length = strcspn(lines, "\n");
        error_add_line(error, "%.*s", (int)length, lines);
        lines += length + (lines[length] != '\0');
    }
    return false;
}

static bool fail_to_choose(const Setup *setup, const Budget *budgets, Error *error)
{
    const Choice *choice = setup->choice;
    const Candidate *nearest = &choice->candidates.items[choice->nearest];
    if (setup->blueprint->offered.count > 1 || check_device_memory(setup, choice->plan, budgets, error)) {
        error_set(error, STATUS_DEVICE, "no placement fits in the devices' memory: %s", choice->reason);
        describe_needs(budget_on(choice->plan, budgets, nearest->estimate.fullest), error);
    } else if (nearest->microbatches > 1 || nearest->recomputes) {
        error_add_line(error, "this is the least that auto found, with %s microbatch%s%s",
                       format_count(nearest->microbatches).text, nearest->microbatches > 1 ? "es" : "",
                       nearest->recomputes ? " and recomputation" : "");
    }
    return fail_with_advice(choice->advice, error);
}

bool check_memory_limit(Setup *setup, const SessionConfig *config, PlanRequest request, const Budget *budgets,
                        Error *error)
{
    if (!has_memory_limit(setup))
        return true;
    if (setup->choice)
        return setup->choice->winner != NONE || fail_to_choose(setup, budgets, error);
    const Plan *plan = setup_main_plan(setup);
    if (check_device_memory(setup, plan, budgets, error))
        return true;
    const Placement *placement = &setup->model->placement;
    Scenario scenario = scenario_of(
        setup, placement->cluster ? placement->cluster : unmeasured_cluster(setup, config, false), request);
    return fail_with_advice(advise_on_memory(&setup->arena, &scenario, plan, budgets), error);
}

static void note_choice(Setup *setup)
{
    const Choice *choice = setup->choice;
    const Candidate *winner = &choice->candidates.items[choice->winner];
    bool has_picked = choice->picks_microbatches && winner->microbatches > 1;
    add_note(setup->notes, NOTE_INFO, "auto chose %s (%s)%s: %s%s", winner->title,
             describe_stages(&setup->arena, winner->stages, setup->blueprint->offered_ranks),
             has_picked ? label_printf(" with %s microbatches", format_count(winner->microbatches).text).text
                        : "",
             choice->reason, choice->candidates.count > 1 ? "; `dfrun check` compares them" : "");
    if (choice->advice)
        add_note(setup->notes, NOTE_INFO, "%s", choice->advice);
}

bool place_and_plan(Setup *setup, const SessionConfig *config, PlanRequest request, Error *error)
{
    if (!place(setup, config, request, true, error) || !build_main_plan(setup, config, request, error))
        return false;
    if (setup->choice && setup->choice->winner != NONE) {
        note_choice(setup);
        return true;
    }
    if (!setup->choice && !has_memory_limit(setup))
        return true;
    const Budget *budgets = setup_budgets(setup);
    return setup->choice ? fail_to_choose(setup, budgets, error)
                         : check_memory_limit(setup, config, request, budgets, error);
}
