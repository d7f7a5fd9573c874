#include "run/placement.h"

#include "base/file.h"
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
    if (!has_choice(setup->blueprint) || !path)
        return;
    /* Whatever is wrong with that file only means choosing again. */
    Model *earlier = model_read(path, (OverrideVec){0}, NULL, &ignored);
    if (earlier && earlier->placement.chosen_among.count &&
        earlier->placement.memory_limit == placement->memory_limit) {
        Placement restored = *placement;
        restored.stages = copy_stages(&setup->arena, earlier->placement.stages);
        restored.chosen_among = device_names_copy(&setup->arena, earlier->placement.chosen_among);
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

/* What `auto` chose earlier may not fit beside other pins, or with another batch or limit. */
static bool discard_choice_if_too_large(Setup *setup, const SessionConfig *config, PlanRequest request,
                                        Error *error)
{
    if (!setup->blueprint->has_chosen_stages || !has_memory_limit(setup))
        return true;
    const Plan *plan = plan_build(setup->blueprint, request, STAGE_FINAL, error);
    FittedPlan fitted;
    if (!plan || !fit_plan(setup, config, plan, &fitted, error))
        return false;
    Error shortage;
    if (check_device_memory(setup, fitted.plan, fitted.budgets, &shortage))
        return true;
    add_note(setup->notes, NOTE_INFO, "auto chooses again, since with its earlier choice %s",
             shortage.message);
    setup->model->placement.stages = (PipelineStageVec){0};
    setup->model->placement.chosen_among = (DeviceNameVec){0};
    return remake_blueprint(setup, error);
}

static bool choose_if_auto(Setup *setup, const SessionConfig *config, PlanRequest request, bool needs_devices,
                           Error *error)
{
    Placement *placement = &setup->model->placement;
    if (placement->cluster) {
        setup->cluster = placement->cluster;
        setup->cluster_origin = "from the cluster's description";
    }
    if (!has_choice(setup->blueprint))
        return true;
    if (!setup->cluster && !find_speeds(setup, config, needs_devices, error))
        return false;
    Choice *choice = setup->choice = arena_new(&setup->arena, Choice, 1);
    if (!choose_stages(setup->blueprint, placement, setup->cluster, request, choice, error))
        return false;
    if (choice->winner != NONE) {
        placement->stages = choice->candidates.items[choice->winner].stages;
        placement->chosen_among = setup->blueprint->offered;
        setup->blueprint = choice->blueprint;
    }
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
        !discard_choice_if_too_large(setup, config, request, error) ||
        !choose_if_auto(setup, config, request, needs_devices, error))
        return false;
    add_placement_notes(setup);
    return true;
}

bool place_without_devices(Setup *setup, const SessionConfig *config, PlanRequest request, Error *error)
{
    return place(setup, config, request, false, error);
}

bool build_main_plan(Setup *setup, const SessionConfig *config, PlanRequest request, Error *error)
{
    if (setup->choice && setup->choice->plan)
        setup->plans[request.kind] = setup->choice->plan;
    else if (!setup_plan(setup, request, error))
        return false;
    return fit_main_plan(setup, config, error);
}

static const char *other_ways_to_fit(const Recipe *recipe)
{
    return recipe->microbatches < recipe->batch_size ? "lower batch_size, or raise train.microbatches"
                                                     : "or make the net or its samples smaller";
}

static bool fail_to_fit(const Setup *setup, Error *error)
{
    error_set(error, STATUS_DEVICE, "no placement fits in the devices' memory: %s", setup->choice->reason);
    if (setup->choice->advice)
        error_add_line(error, "%s", setup->choice->advice);
    else
        error_add_line(error, "add devices, %s", other_ways_to_fit(&setup->model->recipe));
    return false;
}

bool check_memory_limit(const Setup *setup, const Budget *budgets, Error *error)
{
    if (!has_memory_limit(setup))
        return true;
    if (setup->choice)
        return setup->choice->winner != NONE || fail_to_fit(setup, error);
    if (check_device_memory(setup, setup_main_plan(setup), budgets, error))
        return true;
    error_add_line(error, "name more devices and leave the strategy to auto, %s",
                   other_ways_to_fit(&setup->model->recipe));
    return false;
}

static void note_choice(Setup *setup)
{
    const Choice *choice = setup->choice;
    if (!choice || choice->winner == NONE)
        return;
    const Candidate *winner = &choice->candidates.items[choice->winner];
    add_note(setup->notes, NOTE_INFO, "auto chose %s (%s): %s; `dfrun check` compares them", winner->title,
             describe_stages(&setup->arena, winner->stages, setup->blueprint->offered_ranks), choice->reason);
    if (choice->advice)
        add_note(setup->notes, NOTE_INFO, "%s", choice->advice);
}

bool place_and_plan(Setup *setup, const SessionConfig *config, PlanRequest request, Error *error)
{
    if (!place(setup, config, request, true, error))
        return false;
    if (setup->choice && setup->choice->winner == NONE)
        return fail_to_fit(setup, error);
    note_choice(setup);
    if (!build_main_plan(setup, config, request, error))
        return false;
    if (setup->choice || !has_memory_limit(setup))
        return true;
    const Budget *budgets = plan_budgets(&setup->arena, setup->blueprint, setup_main_plan(setup));
    return check_memory_limit(setup, budgets, error);
}
