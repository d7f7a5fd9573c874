#include "run/setup.h"

#include <string.h>

#include "engine/rank.h"
#include "io/standardize.h"
#include "rewrite/budget.h"

bool setup_open(Setup *setup, const char *path, OverrideVec overrides, const Notes *notes, Error *error)
{
    *setup = (Setup){.notes = notes};
    setup->model = model_read(path, overrides, notes, error);
    if (setup->model)
        setup->net = model_build_net(setup->model, notes, error);
    if (setup->net)
        setup->blueprint =
            blueprint_make(&setup->arena, setup->net, &setup->model->recipe, &setup->model->placement, error);
    return setup->blueprint != NULL;
}

void setup_close(Setup *setup)
{
    weights_close(setup->weights);
    for (int split = 0; split < SPLIT_COUNT; split++)
        dataset_close(setup->data[split]);
    model_free(setup->model);
    arena_free(&setup->arena);
    *setup = (Setup){0};
}

bool setup_plan(Setup *setup, PlanRequest request, Error *error)
{
    setup->plans[request.kind] = plan_build(setup->blueprint, request, STAGE_FINAL, error);
    return setup->plans[request.kind] != NULL;
}

const Plan *setup_main_plan(const Setup *setup)
{
    int kind = 0;
    while (!setup->plans[kind])
        kind++;
    return setup->plans[kind];
}

PlanRequest request_for_all_state(Setup *setup, PlanKind kind)
{
    bool *all = arena_new(&setup->arena, bool, setup->blueprint->state.count);
    memset(all, true, (size_t)setup->blueprint->state.count * sizeof *all);
    return (PlanRequest){kind, .tensors = all};
}

/* A lower bound, which spares the back ends shapes that could never run. Binding knows the exact figure. */
bool setup_check_memory(const Setup *setup, double host_bytes, Error *error)
{
    Arena scratch = {0};
    const Plan *plan = setup_main_plan(setup);
    const Budget *budgets = plan_budgets(&scratch, setup->blueprint, plan);
    double bytes = host_bytes;
    for (PlaceId place = 0; place < plan->places.count; place++) {
        const Budget *budget = &budgets[place];
        if (plan->places.items[place].rank != 0 || !budget->largest)
            continue;
        bytes += budget->state_bytes + budget->optimizer_bytes;
        bytes += budget->largest->slot == NONE ? (double)value_bytes(budget->largest) : 0;
    }
    arena_free(&scratch);
    return fits_in_memory(plan, 0, bytes, error);
}

Split split_for(PlanKind kind)
{
    return kind == PLAN_TRAIN ? SPLIT_TRAIN : SPLIT_EVAL;
}

static bool *fed_inputs(Setup *setup, const Plan *plan)
{
    bool *is_fed = arena_new(&setup->arena, bool, setup->net->input_count);
    mark_fed_inputs(plan, NONE, is_fed);
    return is_fed;
}

const bool *setup_fed_inputs(Setup *setup)
{
    return fed_inputs(setup, setup_main_plan(setup));
}

bool setup_data(Setup *setup, PlanKind kind, Error *error)
{
    Split split = split_for(kind);
    DatasetOptions options = {&setup->model->data, split, fed_inputs(setup, setup->plans[kind]),
                              setup->model->recipe.seed, setup->data[split == SPLIT_TRAIN]};
    setup->data[split] = dataset_open(&options, error);
    return setup->data[split] != NULL;
}

/* Without weights, as when `predict --output` shows an input, the training rows are asked again. */
static bool learn_again(Setup *setup, const bool *is_fed, Error *error)
{
    DataSpec *spec = &setup->model->data;
    Dataset *training =
        dataset_open(&(DatasetOptions){spec, SPLIT_TRAIN, is_fed, .seed = setup->model->recipe.seed}, error);
    if (!training)
        return false;
    standardize_learn(&setup->arena, spec, training);
    dataset_close(training);
    return true;
}

static bool restore_learned(Setup *setup, Error *error)
{
    const bool *is_fed = setup_fed_inputs(setup);
    const char *path = weights_path(setup->weights), *text = weights_metadata(setup->weights, LEARNED_KEY);
    if (!standardize_is_wanted(&setup->model->data, is_fed))
        return true;
    if (!path)
        return learn_again(setup, is_fed, error);
    Json *learned = text ? json_parse(text, strlen(text), path, error) : NULL;
    bool ok = (learned || !text) && standardize_restore(&setup->arena, &setup->model->data, is_fed,
                                                        json_member(learned, "standardize"), path, error);
    json_free(learned);
    return ok;
}

bool setup_trained_weights(Setup *setup, const char *path, Error *error)
{
    const Plan *plan = setup_main_plan(setup);
    bool *is_used = arena_new(&setup->arena, bool, setup->blueprint->state.count);
    vec_each (const Value, value, plan->block.values) {
        if (value->state == NONE)
            continue;
        if (!path)
            return fail(error, STATUS_USAGE,
                        "%s needs the trained '%s'; give --weights a run's folder or a safetensors file",
                        plan_kind_name(plan->kind), setup->blueprint->state.items[value->state].name);
        is_used[value->state] = true;
    }
    setup->weights = weights_open(
        &(WeightsOptions){setup->net, .path = path, .needed = is_used, .notes = setup->notes}, error);
    return setup->weights && restore_learned(setup, error) &&
           setup_plan(setup, (PlanRequest){PLAN_LOAD, .tensors = is_used}, error);
}

bool setup_initial_weights(Setup *setup, const char *init, PatternVec reinit, Error *error)
{
    setup->weights = weights_open(
        &(WeightsOptions){setup->net, setup->model->recipe.seed, init, true, reinit, NULL, setup->notes},
        error);
    return setup->weights != NULL;
}

void fill_from_weights(void *context, const Node *input, void *destination, size_t bytes)
{
    const Setup *setup = context;
    int state = (int)node_int(input, "index");
    if (state < setup->net->state.count)
        weights_fill(setup->weights, state, destination);
    else
        memset(destination, 0, bytes);
}

void warn_of_idle_parameters(const Setup *setup)
{
    enum { MOST_NAMED = 5 };
    int count = 0;
    for (int state = 0; state < setup->net->state.count; state++) {
        const StateTensor *tensor = &setup->net->state.items[state];
        bool is_idle = tensor->role == STATE_PARAMETER && !setup->blueprint->is_frozen[state] &&
                       !is_trained(setup->blueprint, state);
        if (is_idle && count++ < MOST_NAMED)
            add_note(
                setup->notes, NOTE_WARNING,
                "no gradient reaches '%s', so it stays as it is; if that is meant, list it in train.freeze",
                tensor->name);
    }
    if (count > MOST_NAMED)
        add_note(setup->notes, NOTE_WARNING, "no gradient reaches %d more parameter%s", count - MOST_NAMED,
                 plural(count - MOST_NAMED));
}
