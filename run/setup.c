#include "run/setup.h"

#include <string.h>

#include "base/file.h"
#include "devices/plugins.h"
#include "engine/rank.h"
#include "io/checkpoint.h"
#include "io/learned.h"
#include "io/standardize.h"
#include "io/survey.h"
#include "rewrite/budget.h"
#include "run/identity.h"

/* `text` may be NULL, and `learned` then is too. */
static bool parse_learned(const char *text, const char *path, Json **learned, Error *error)
{
    *learned = text ? json_parse(text, strlen(text), path, error) : NULL;
    return *learned || !text;
}

static bool restore_names(Setup *setup, const Json *learned, const char *path, const Notes *notes,
                          Error *error)
{
    return learned_restore_names(&setup->model->arena, &setup->model->data, learned, path, notes, error);
}

static bool recall_from_weights(Setup *setup, const char *given, Error *error)
{
    const char *path = path_is_folder(given) ? path_join(&setup->arena, given, WEIGHTS_FILE_NAME) : given;
    Safetensors *file = safetensors_open(path, error);
    Json *learned = NULL;
    bool ok = file && parse_learned(safetensors_metadata(file, LEARNED_KEY), path, &learned, error) &&
              restore_names(setup, learned, path, NULL, error);
    json_free(learned);
    safetensors_close(file);
    return ok;
}

static bool recall_from_checkpoint(Setup *setup, const char *folder, Error *error)
{
    const char *path = path_join(&setup->arena, folder, CHECKPOINT_FILE_NAME);
    Checkpoint checkpoint = {0};
    bool ok = !path_exists(path) ||
              (checkpoint_open(path, &checkpoint, error) &&
               restore_names(setup, json_member(checkpoint.progress, "learned"), path, NULL, error));
    checkpoint_close(&checkpoint);
    return ok;
}

static bool complete_inputs(Setup *setup, EarlierRun earlier, Error *error)
{
    bool awaits_data = false;
    vec_each (const InputSpec, input, setup->model->data.inputs)
        awaits_data |= input_awaits_data(input);
    return !awaits_data ||
           ((!earlier.weights || recall_from_weights(setup, earlier.weights, error)) &&
            (!earlier.resumed_folder || recall_from_checkpoint(setup, earlier.resumed_folder, error)) &&
            survey_data(&setup->model->arena, &setup->model->data, NULL, setup->notes, error));
}

/* Microbatches come in at most two sizes, which the first and the last have. */
static void warn_of_idle_devices(const Setup *setup)
{
    const Blueprint *blueprint = setup->blueprint;
    const Recipe *recipe = blueprint->recipe;
    const RowRange sizes[] = {microbatch_rows(recipe, 0), microbatch_rows(recipe, recipe->microbatches - 1)};
    Arena scratch = {0};
    bool *is_named = arena_new(&scratch, bool, blueprint->places.count);
    bool *has_rows = arena_new(&scratch, bool, blueprint->places.count);
    for (int layer = 0; layer < blueprint->net->layers.count; layer++) {
        ShareVec shares = blueprint->shares[layer];
        for (int size = 0; size < COUNT_OF(sizes); size++) {
            const RowRange *parts = divide_rows(&scratch, shares, sizes[size]);
            for (int k = 0; k < shares.count; k++) {
                is_named[shares.items[k].place] = true;
                has_rows[shares.items[k].place] |= parts[k].end > parts[k].begin;
            }
        }
    }
    int count = 0;
    PlaceId first = NONE;
    for (PlaceId place = 0; place < blueprint->places.count; place++)
        if (is_named[place] && !has_rows[place] && !count++)
            first = place;
    arena_free(&scratch);
    if (!count)
        return;
    bool is_cut = recipe->microbatches > 1;
    add_note(setup->notes, NOTE_WARNING, "%s%s no samples, since a %s has only %s; raise batch_size%s",
             format_place(blueprint->places.items[first], blueprint->ranks).text,
             count > 1 ? label_printf(" and %d more get", count - 1).text : " gets",
             is_cut ? "microbatch" : "batch", format_count(sizes[0].end - sizes[0].begin).text,
             is_cut ? ", or lower train.microbatches" : "");
}

void note_placement(const Setup *setup)
{
    const Blueprint *blueprint = setup->blueprint;
    if (!blueprint->is_open)
        warn_of_idle_devices(setup);
    vec_each (const char *, text, blueprint->fallbacks)
        add_note(setup->notes, NOTE_INFO, "%s", *text);
    if (!setup->model->placement.devices.count && blueprint->places.count == 1 && gpu_seems_present())
        add_note(setup->notes, NOTE_INFO,
                 "this runs on the CPU, but the machine has a GPU; to use it, add --devices cuda:0");
    vec_each (const Place, place, blueprint->places) {
        bool lacks_bf16 =
            place->kind == DEVICE_OPENCL || (place->kind == DEVICE_CPU && !place->rank && !cpu_has_bf16());
        if (lacks_bf16 && blueprint->recipe->precision == PRECISION_BF16)
            add_note(setup->notes, NOTE_INFO, "%s has no bf16 arithmetic, so it computes in fp32",
                     format_place(*place, blueprint->ranks).text);
    }
}

static bool place_net(Setup *setup, Error *error)
{
    Model *model = setup->model;
    return (setup->net = model_build_net(model, setup->notes, error)) &&
           (setup->blueprint =
                blueprint_make(&setup->arena, setup->net, &model->recipe, &model->placement, error));
}

bool setup_open(Setup *setup, const char *path, OverrideVec overrides, EarlierRun earlier, const Notes *notes,
                Error *error)
{
    *setup = (Setup){.notes = notes, .scrutiny = SCRUTINY_HEADERS};
    setup->model = model_read(path, overrides, notes, error);
    if (!setup->model || !complete_inputs(setup, earlier, error))
        return false;
    return place_net(setup, error);
}

bool setup_from_text(Setup *setup, const char *text, Error *error)
{
    *setup = (Setup){.model = model_parse("built-in.yaml", text, (OverrideVec){0}, NULL, error)};
    return setup->model && place_net(setup, error);
}

void setup_close(Setup *setup)
{
    weights_close(setup->weights);
    for (int split = 0; split < SPLIT_COUNT; split++)
        dataset_close(setup->data[split]);
    model_free(setup->model);
    if (setup->choice && setup->choice->arena)
        arena_free(setup->choice->arena);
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
        if (plan->places.items[place].rank != 0 || plan->places.items[place].kind != DEVICE_CPU ||
            !budget->largest)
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

/* Weights from elsewhere know no class names. Without the training data, the `eval` split has to give them.
 */
static bool learn_class_names(Setup *setup, Split split, const bool *needed, Error *error)
{
    DataSpec *spec = &setup->model->data;
    SourceSpec training = spec->sources[SPLIT_TRAIN];
    bool stands_in = split == SPLIT_EVAL && spec->sources[SPLIT_EVAL].kind != SOURCE_HOLDOUT &&
                     training.file.path && !path_exists(training.file.path);
    bool *was_known = arena_new(&setup->arena, bool, spec->inputs.count);
    for (int k = 0; k < spec->inputs.count; k++)
        was_known[k] = spec->inputs.items[k].knows_names;
    if (stands_in)
        spec->sources[SPLIT_TRAIN].kind = SOURCE_ABSENT;
    bool ok = survey_data(&setup->model->arena, spec, needed, setup->notes, error);
    spec->sources[SPLIT_TRAIN] = training;
    for (int k = 0; ok && stands_in && k < spec->inputs.count; k++)
        if (!was_known[k] && spec->inputs.items[k].class_names.count)
            add_note(
                setup->notes, NOTE_WARNING,
                "%s is not there, so the classes of input '%s' are numbered by the names in the eval split; "
                "to be sure of the order, list them under `classes`",
                training.file.path, spec->inputs.items[k].name);
    return ok;
}

bool setup_split(Setup *setup, Split split, const bool *needed, Error *error)
{
    DatasetOptions options = {&setup->model->data,
                              split,
                              needed,
                              setup->model->recipe.seed,
                              setup->data[split == SPLIT_TRAIN],
                              .scrutiny = setup->scrutiny,
                              .kept_columns = setup->kept_columns,
                              .notes = setup->notes};
    return learn_class_names(setup, split, needed, error) &&
           (setup->data[split] = dataset_open(&options, error));
}

bool setup_data(Setup *setup, PlanKind kind, Error *error)
{
    return setup_split(setup, split_for(kind), fed_inputs(setup, setup->plans[kind]), error);
}

/* Without weights, as when `predict --output` shows an input, the training rows are asked again. */
static bool learn_again(Setup *setup, const bool *is_fed, Error *error)
{
    bool ok = setup_split(setup, SPLIT_TRAIN, is_fed, error) &&
              statistics_learn(&setup->arena, &setup->model->data, setup->data[SPLIT_TRAIN], error);
    dataset_close(setup->data[SPLIT_TRAIN]);
    setup->data[SPLIT_TRAIN] = NULL;
    return ok;
}

static bool restore_learned(Setup *setup, Error *error)
{
    DataSpec *spec = &setup->model->data;
    const bool *is_fed = setup_fed_inputs(setup);
    const char *path = weights_path(setup->weights);
    if (!path)
        return !statistics_are_wanted(spec, is_fed) || learn_again(setup, is_fed, error);
    Json *learned;
    bool ok = parse_learned(weights_metadata(setup->weights, LEARNED_KEY), path, &learned, error) &&
              restore_names(setup, learned, path, setup->notes, error) &&
              statistics_restore(&setup->arena, spec, is_fed, learned, path, error);
    /* A target is not fed, but predictions are given in its units. */
    bool *only = arena_new(&setup->arena, bool, spec->inputs.count);
    for (int k = 0; ok && k < spec->inputs.count; only[k++] = false) {
        only[k] = !is_fed[k] && json_member(json_member(learned, "standardize"), spec->inputs.items[k].name);
        ok = standardize_restore(&setup->arena, spec, only, json_member(learned, "standardize"), path, error);
    }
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
                        "the net needs the trained '%s'; give --weights a run's folder or a safetensors file",
                        setup->blueprint->state.items[value->state].name);
        is_used[value->state] = true;
    }
    setup->weights = weights_open(
        &(WeightsOptions){setup->net, .path = path, .needed = is_used, .notes = setup->notes}, error);
    if (!setup->weights)
        return false;
    warn_of_changed_layers(setup);
    return restore_learned(setup, error) &&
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
