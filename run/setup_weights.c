/* Where a setup's state comes from: the earlier run's weights or --init, over the pretrained ones. */
#include <string.h>

#include "data/learned.h"
#include "data/standardize.h"
#include "graph/lora/adapt.h"
#include "run/pretrained.h"

static WeightsOptions options_of(const Setup *setup, const Net *net)
{
    const Model *model = setup->model;
    return (WeightsOptions){net,
                            model->recipe.seed,
                            setup->provenance.file,
                            setup->provenance.path,
                            .is_init = !setup->only_infers,
                            .notes = setup->notes,
                            .base = setup->base.file,
                            .base_name = model->pretrained.source,
                            .new_layers = model->pretrained.reinit,
                            .wants_digest = setup->base.file && setup->base.recorded_digest};
}

static bool lacks_tensors(Setup *setup, PatternVec reinit)
{
    WeightsOptions options = options_of(setup, setup->net);
    options.is_init = true;
    options.reinit = reinit;
    const WeightSource *sources = weights_locate(&setup->arena, &options);
    for (int k = 0; k < setup->net->state.count; k++)
        if (sources[k].origin == ORIGIN_NONE)
            return true;
    return false;
}

static ElementType type_of(const StoredTensor *stored)
{
    return !strcmp(stored->dtype, "BF16") ? TYPE_BF16 : !strcmp(stored->dtype, "F16") ? TYPE_F16 : TYPE_F32;
}

/* What a run saves is F32 when it resumes, so it starts as F32 too. */
static void mark_sources(Setup *setup, Net *net, PatternVec reinit)
{
    WeightsOptions options = options_of(setup, net);
    options.reinit = reinit;
    const WeightSource *sources = weights_locate(&setup->arena, &options);
    setup->is_left_out = arena_new(&setup->arena, bool, net->state.count);
    for (int k = 0; k < net->state.count; k++) {
        StateTensor *tensor = &net->state.items[k];
        const StoredTensor *stored = sources[k].stored;
        if (!stored || tensor->role != STATE_PARAMETER)
            continue;
        setup->is_left_out[k] =
            sources[k].origin == ORIGIN_BASE && recipe_freezes(&setup->model->recipe, tensor);
        if ((setup->only_infers || setup->is_left_out[k]) && stored_fits(stored, tensor->shape))
            tensor->stored_type = type_of(stored);
    }
}

bool setup_find_weights(Setup *setup, EarlierRun earlier, Error *error)
{
    const Pretrained *pretrained = &setup->model->pretrained;
    PatternVec reinit = setup->is_resumed ? (PatternVec){0} : earlier.reinit;
    bool lacks_any = (pretrained->source || setup->base.recorded_digest) && lacks_tensors(setup, reinit);
    if (lacks_any && !pretrained->source) {
        const char *name = json_as_text(json_member(setup->provenance.pretrained, "name"));
        return fail(error, STATUS_FILE,
                    "%s has only what its run trained, and the rest is a pretrained model's; add pretrained: "
                    "%.200s to the model",
                    setup->provenance.path, name ? name : "FOLDER");
    }
    if (lacks_any && !pretrained_open_base(setup, earlier.needs_weights, error))
        return false;
    mark_sources(setup, setup->net, reinit);
    return true;
}

Net *setup_build_net(Setup *setup, const Notes *notes, Error *error)
{
    Net *net = model_build_net(setup->model, notes, error);
    if (net)
        mark_sources(setup, net, (PatternVec){0});
    return net;
}

bool setup_saves(const Setup *setup, int state)
{
    return !setup->is_left_out || state >= setup->net->state.count || !setup->is_left_out[state];
}

bool setup_leaves_out_any(const Setup *setup)
{
    for (int k = 0; k < setup->net->state.count; k++)
        if (!setup_saves(setup, k))
            return true;
    return false;
}

PlanRequest request_for_saved_state(Setup *setup)
{
    bool *is_saved = arena_new(&setup->arena, bool, setup->blueprint->state.count);
    for (int k = 0; k < setup->blueprint->state.count; k++)
        is_saved[k] = setup_saves(setup, k);
    return (PlanRequest){PLAN_SAVE, .tensors = is_saved};
}

static bool open_weights(Setup *setup, const WeightsOptions *options, Error *error)
{
    setup->weights = weights_open(options, error);
    return setup->weights && (!options->wants_digest || pretrained_check_base(setup, error));
}

/* Without weights, as when `predict --output` shows an input, the statistics are computed from the training
 * rows again. */
static bool learn_statistics(Setup *setup, const bool *is_fed, Error *error)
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
        return !statistics_are_wanted(spec, is_fed) || learn_statistics(setup, is_fed, error);
    const Json *learned = setup->provenance.learned;
    bool ok = statistics_restore(&setup->arena, spec, is_fed, learned, path, error);
    /* A target is not fed, but predictions are given in its units. */
    bool *only = arena_new(&setup->arena, bool, spec->inputs.count);
    const Json *statistics = json_member(learned, "standardize");
    for (int k = 0; ok && k < spec->inputs.count; k++) {
        only[k] = !is_fed[k] && json_member(statistics, spec->inputs.items[k].name);
        ok = standardize_restore(&setup->arena, spec, only, statistics, path, error);
        only[k] = false;
    }
    return ok;
}

/* A partial file from elsewhere may be a mistake. */
static void note_mixture(Setup *setup, const WeightsOptions *options)
{
    if (!options->file || !options->base || setup->base.recorded_digest || setup->model->recipe.lora.rank)
        return;
    const WeightSource *sources = weights_locate(&setup->arena, options);
    int count = 0;
    for (int k = 0; k < setup->net->state.count; k++)
        count += sources[k].origin == ORIGIN_BASE;
    add_note(setup->notes, NOTE_INFO, "%s lacks %d of the net's tensors; those are taken from %s",
             options->path, count, options->base_name);
}

bool setup_open_weights(Setup *setup, const bool *needed, Error *error)
{
    WeightsOptions options = options_of(setup, setup->net);
    options.is_init = false;
    options.needed = needed;
    for (int k = 0; k < setup->net->state.count; k++)
        if ((!needed || needed[k]) && !options.file && !setup->model->pretrained.source)
            return fail(error, STATUS_USAGE,
                        "the net needs the trained '%s'; name a run's folder in place of the model, or give "
                        "--weights a safetensors file",
                        setup->net->state.items[k].name);
    note_mixture(setup, &options);
    return open_weights(setup, &options, error);
}

bool setup_trained_weights(Setup *setup, Error *error)
{
    bool *is_used = arena_new(&setup->arena, bool, setup->blueprint->state.count);
    vec_each (const Value, value, setup_main_plan(setup)->block.values)
        if (value->state != NONE)
            is_used[value->state] = true;
    return setup_open_weights(setup, is_used, error) && restore_learned(setup, error) &&
           setup_plan(setup, (PlanRequest){PLAN_LOAD, .tensors = is_used}, error);
}

bool setup_initial_weights(Setup *setup, PatternVec reinit, Error *error)
{
    const Lora *lora = &setup->model->recipe.lora;
    WeightsOptions options = options_of(setup, setup->net);
    options.is_init = true;
    options.reinit = reinit;
    options.draws_misfits = !setup->needs_weights && !options.file;
    options.wants_digest |= setup->needs_weights && setup_leaves_out_any(setup);
    if (setup->needs_weights && lora->rank && !options.file && !options.base)
        return fail_at(
            error, lora->span,
            "'lora' adapts weights that are loaded, but there are none; give the model 'pretrained', "
            "or train with --init WEIGHTS");
    note_mixture(setup, &options);
    return open_weights(setup, &options, error);
}

bool setup_frozen_weights(Setup *setup, Error *error)
{
    WeightsOptions options = options_of(setup, setup->net);
    options.file = NULL;
    options.needed = setup->is_left_out;
    options.new_layers = (PatternVec){0};
    options.wants_digest = true;
    return !setup_leaves_out_any(setup) || open_weights(setup, &options, error);
}

PlanRequest request_for_initial_state(Setup *setup)
{
    PlanRequest request = request_for_all_state(setup, PLAN_LOAD);
    StateVec state = setup->blueprint->state;
    bool *is_drawn = arena_new(&setup->arena, bool, state.count);
    for (int k = 0; k < state.count; k++) {
        int source = initial_source(setup->blueprint, k);
        is_drawn[k] = source >= setup->net->state.count || !weights_stored(setup->weights, source);
    }
    request.is_drawn = is_drawn;
    return request;
}

void fill_from_weights(void *context, const Node *input, void *destination, size_t bytes)
{
    const Setup *setup = context;
    int state = initial_source(setup->blueprint, (int)node_int(input, "index"));
    ElementType type = setup->blueprint->state.items[state].stored_type;
    Piece piece = piece_of_node(input, (int64_t)(bytes / type_size(type)));
    piece.state = state;
    if (state >= setup->net->state.count)
        memset(destination, 0, bytes);
    else if (is_16_bit(type))
        stored_read_piece(weights_stored(setup->weights, state), piece, true, destination);
    else
        weights_fill_piece(setup->weights, piece, destination);
}
