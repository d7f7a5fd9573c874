#include "run/setup.h"

#include <string.h>

#include "base/file.h"
#include "data/holdout.h"
#include "data/infer_spec.h"
#include "data/name_order.h"
#include "data/series/memory.h"
#include "engine/rank.h"
#include "graph/ops/ops.h"
#include "rewrite/budget.h"
#include "run/adapters.h"
#include "run/family_check.h"
#include "run/init_names.h"
#include "run/pretrained.h"
#include "run/run_files.h"

static void add_file_read(Setup *setup, const char *path)
{
    if (path)
        vec_push(&setup->arena, &setup->files_read, path);
}

static void list_files_read(Setup *setup, EarlierRun earlier)
{
    const Model *model = setup->model;
    add_file_read(setup, earlier.has_model ? NULL : model->path);
    vec_each (const char *, path, model->other_files)
        add_file_read(setup, *path);
    for (const SourceSpec *source = model->data.sources; source < model->data.sources + SPLIT_COUNT;
         source++) {
        add_file_read(setup, source->file.path);
        add_file_read(setup, source->masks.path);
        add_file_read(setup, source->pictures.path);
        for (int k = 0; source->arrays && k < model->data.inputs.count; k++)
            add_file_read(setup, source->arrays[k].path);
    }
}

bool setup_reads_file(const Setup *setup, const char *path)
{
    vec_each (const char *, other, setup->files_read)
        if (paths_are_one_file(*other, path))
            return true;
    return false;
}

/* Errors in the checkpoint are ignored here, since resuming reads all of it later and reports them. */
static bool apply_checkpoint(Setup *setup, const char *path, Error *error)
{
    Error ignored;
    if (!provenance_open(&setup->arena, path, &setup->provenance, &ignored))
        provenance_close(&setup->provenance);
    bool ok = provenance_apply(&setup->provenance, setup->model, error);
    setup->model->data.sources[SPLIT_EVAL].has_format1_rows = setup->provenance.rows.is_format1;
    setup->is_resumed = true;
    return ok;
}

static bool apply_earlier_run(Setup *setup, EarlierRun earlier, Error *error)
{
    const char *checkpoint =
        earlier.resumed_folder ? run_file_path(&setup->arena, earlier.resumed_folder, RUN_CHECKPOINT) : NULL;
    if (checkpoint && path_exists(checkpoint))
        return apply_checkpoint(setup, checkpoint, error);
    setup->is_init = earlier.init != NULL;
    const char *weights = earlier.init ? earlier.init : earlier.weights;
    if (weights && !provenance_open(&setup->arena, weights, &setup->provenance, error))
        return false;
    add_file_read(setup, setup->provenance.path);
    StringVec shards = weights ? safetensors_paths(setup->provenance.file) : (StringVec){0};
    vec_each (const char *, shard, shards)
        add_file_read(setup, *shard);
    return setup->is_init || provenance_apply(&setup->provenance, setup->model, error);
}

static bool build_net(Setup *setup, const Notes *notes, Error *error)
{
    setup->net = model_build_net(setup->model, notes, error);
    return setup->net != NULL;
}

static bool place_net(Setup *setup, Error *error)
{
    Model *model = setup->model;
    setup->blueprint = blueprint_make(&setup->arena, setup->net, &model->recipe, &model->placement, error);
    return setup->blueprint != NULL;
}

static bool check_class_weights(const Setup *setup, Error *error)
{
    vec_each (const Node, node, setup->net->block.nodes) {
        if (node->op != &op_cross_entropy || !node_setting(node, "class_weights").count)
            continue;
        int target = node_input(&setup->net->block, node, 1)->input;
        if (target != NONE &&
            !check_listed_order(&setup->model->data.inputs.items[target], "class_weights", error))
            return false;
    }
    return true;
}

bool setup_open(Setup *setup, const char *path, OverrideVec overrides, EarlierRun earlier, const Notes *notes,
                Error *error)
{
    *setup = (Setup){.notes = notes,
                     .overrides = overrides,
                     .needs_weights = earlier.needs_weights,
                     .only_infers = earlier.only_infers,
                     .picture_check = CHECK_PICTURE_HEADERS};
    Model *model = setup->model = model_read(path, overrides, notes, error);
    if (!model)
        return false;
    list_files_read(setup, earlier);
    if (!apply_earlier_run(setup, earlier, error) || !pretrained_open(setup, error))
        return false;
    adapters_prepare(setup, earlier);
    if (!infer_data_spec(&model->arena, &model->data, NULL, notes, error) || !build_net(setup, notes, error))
        return false;
    bool has_changed = false;
    if (setup->is_init && !adopt_init_names(setup, earlier.reinit, &has_changed, error))
        return false;
    if ((has_changed && !build_net(setup, NULL, error)) || !adapters_match(setup, error) ||
        !setup_find_weights(setup, earlier, error) || !check_against_family(setup, error))
        return false;
    /* The run will replace its checkpoint, whose space a mapping would keep. */
    if (setup->is_resumed)
        provenance_close(&setup->provenance);
    return place_net(setup, error) && check_class_weights(setup, error);
}

bool setup_from_text(Setup *setup, const char *text, Error *error)
{
    *setup = (Setup){.model = model_parse("built-in.yaml", text, (OverrideVec){0}, NULL, error)};
    return setup->model && build_net(setup, NULL, error) && place_net(setup, error);
}

void setup_close(Setup *setup)
{
    weights_close(setup->weights);
    provenance_close(&setup->provenance);
    for (int split = 0; split < SPLIT_COUNT; split++)
        dataset_close(setup->data[split]);
    safetensors_close(setup->base.file);
    processor_free(setup->processor);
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

void setup_take_plan(Setup *setup, const Plan *plan, const Budget *budgets)
{
    setup->plans[plan->kind] = setup->budgeted_plan = plan;
    setup->budgets = budgets;
}

const Budget *setup_budgets(Setup *setup)
{
    const Plan *plan = setup_main_plan(setup);
    if (plan != setup->budgeted_plan)
        setup_take_plan(setup, plan, plan_budgets(&setup->arena, setup->blueprint, plan));
    return setup->budgets;
}

PlanRequest request_for_all_state(Setup *setup, PlanKind kind)
{
    bool *all = arena_new(&setup->arena, bool, setup->blueprint->state.count);
    memset(all, true, (size_t)setup->blueprint->state.count * sizeof *all);
    return (PlanRequest){kind, .tensors = all};
}

/* A lower bound, which spares the back ends shapes that could never run. Binding knows the exact figure. */
bool setup_check_memory(Setup *setup, double host_bytes, Error *error)
{
    const Plan *plan = setup_main_plan(setup);
    const Budget *budgets = setup_budgets(setup);
    double bytes = host_bytes;
    for (PlaceId place = 0; place < plan->places.count; place++) {
        const Budget *budget = &budgets[place];
        if (plan->places.items[place].rank != 0 || plan->places.items[place].kind != DEVICE_CPU ||
            !budget->largest)
            continue;
        bytes += budget->state_bytes + budget->optimizer_bytes;
        bytes += budget->largest->slot == NONE ? (double)value_bytes(budget->largest) : 0;
    }
    return fits_in_memory(plan, 0, bytes, error);
}

Split split_for(PlanKind kind)
{
    return kind == PLAN_TRAIN ? SPLIT_TRAIN : SPLIT_EVAL;
}

/* Training learns the statistics of what only a host metric reads, too. */
static void mark_inputs_of_host_metrics(Setup *setup, bool *is_fed)
{
    const Net *net = setup->net;
    bool *is_read = arena_new(&setup->arena, bool, net->block.values.count);
    vec_each (const Node, node, net->block.nodes)
        if (node->op->is_host_metric)
            is_read[node->out.items[0]] = true;
    net_mark_ancestors(net, is_read);
    for (int k = 0; k < net->input_count; k++)
        is_fed[k] |= is_read[net->block.nodes.items[k].out.items[0]];
}

static bool *fed_inputs(Setup *setup, const Plan *plan)
{
    bool *is_fed = arena_new(&setup->arena, bool, setup->net->input_count);
    mark_fed_inputs(plan, NONE, is_fed);
    if (plan->kind == PLAN_TRAIN)
        mark_inputs_of_host_metrics(setup, is_fed);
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
    bool eval_gives_names = split == SPLIT_EVAL && spec->sources[SPLIT_EVAL].kind != SOURCE_HOLDOUT &&
                            training.file.path && !path_exists(training.file.path);
    bool *was_known = arena_new(&setup->arena, bool, spec->inputs.count);
    for (int k = 0; k < spec->inputs.count; k++)
        was_known[k] = spec->inputs.items[k].knows_names;
    if (eval_gives_names)
        spec->sources[SPLIT_TRAIN].kind = SOURCE_ABSENT;
    bool ok = infer_data_spec(&setup->model->arena, spec, needed, setup->notes, error);
    spec->sources[SPLIT_TRAIN] = training;
    for (int k = 0; ok && eval_gives_names && k < spec->inputs.count; k++) {
        const InputSpec *input = &spec->inputs.items[k];
        int found = was_known[k] ? 0 : input->class_names.count;
        if (found && found + input->has_unknown_class < input->classes) {
            error_set_at(
                error, STATUS_FILE, input->span,
                "%s is not there, and the eval split has only %d of the %s classes of input '%s', so "
                "their numbers are unknown; list all names under `classes`",
                training.file.path, found, format_count(input->classes).text, input->name);
            return false;
        }
        if (found)
            add_note(setup->notes, NOTE_INFO,
                     "%s is not there, so the classes of input '%s' are the eval split's names, sorted",
                     training.file.path, input->name);
    }
    return ok;
}

bool setup_split(Setup *setup, Split split, const bool *needed, Error *error)
{
    const DataSpec *spec = &setup->model->data;
    Split other_split = split == SPLIT_TRAIN ? SPLIT_EVAL : SPLIT_TRAIN;
    DatasetOptions options = {spec,
                              split,
                              needed,
                              setup->model->recipe.seed,
                              .sibling = setup->data[other_split],
                              .picture_check = setup->picture_check,
                              .kept_columns = setup->kept_columns,
                              .notes = setup->notes};
    SourceKind kind = spec->sources[holds_out(spec) ? SPLIT_TRAIN : split].kind;
    bool has_names = kind == SOURCE_CSV || kind == SOURCE_IMAGES || kind == SOURCE_SYNTHETIC;
    bool *is_read = arena_new(&setup->arena, bool, spec->inputs.count);
    for (int k = 0; k < spec->inputs.count; k++) {
        is_read[k] = needed[k] || (holds_out(spec) && holdout_reads(&options, k));
        if (needed[k] && !has_names &&
            !check_listed_order(&spec->inputs.items[k], "a file of numbers", error))
            return false;
    }
    if (!learn_class_names(setup, split, is_read, error) ||
        !series_learn(&setup->model->arena, &setup->model->data, error))
        return false;
    setup->data[split] = dataset_open(&options, error);
    return setup->data[split] != NULL;
}

bool setup_data(Setup *setup, PlanKind kind, Error *error)
{
    return setup_split(setup, split_for(kind), fed_inputs(setup, setup->plans[kind]), error);
}
