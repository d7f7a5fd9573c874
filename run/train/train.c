/* Prepares a training run, afresh or from a checkpoint, restarts it after a lost peer, and ends it. The steps
 * are in train_loop.c. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "data/learned.h"
#include "data/loader.h"
#include "graph/ops/ops.h"
#include "run/identity.h"
#include "run/infer/evaluate.h"
#include "run/infer/host_metrics.h"
#include "run/init_names.h"
#include "run/leakage.h"
#include "run/memory.h"
#include "run/placement.h"
#include "run/pretrained.h"
#include "run/train/early_stopping.h"
#include "run/train/trainer.h"

static bool has_eval_split(const Setup *setup)
{
    return setup->model->data.sources[SPLIT_EVAL].kind != SOURCE_ABSENT;
}

static bool check_options(const Setup *setup, const TrainOptions *options, Error *error)
{
    if (options->resumes && (options->replaces || !options->folder))
        return fail(error, STATUS_USAGE, "%s",
                    options->replaces ? "--resume keeps a run and --force replaces it; give one of them"
                                      : "--resume needs the run's folder; add --out DIR");
    if (options->reinit.count && !options->init && !setup->model->pretrained.source)
        return fail(error, STATUS_USAGE,
                    "--reinit makes exceptions to --init; without that, every parameter is drawn afresh");
    return true;
}

static bool make_plans(Trainer *trainer, Error *error)
{
    Setup *setup = trainer->setup;
    PlanRequest evaluation = has_eval_split(setup) ? evaluation_request(setup, NULL) : (PlanRequest){0};
    if (trainer->options->resumes)
        restore_placement(setup, trainer->options->folder);
    if (!place_and_plan(setup, trainer->config, (PlanRequest){.kind = PLAN_TRAIN}, error) ||
        !setup_check_memory(setup, saved_state_bytes(setup) + collector_bytes(setup, evaluation.outputs),
                            error))
        return false;
    trainer->collector = collector_make(setup, evaluation.outputs);
    if (!has_eval_split(setup))
        return true;
    return setup_plan(setup, evaluation, error) &&
           (!has_averages(setup->blueprint) || setup_plan(setup, (PlanRequest){.kind = PLAN_SWAP}, error));
}

/* The trace is written at the end, which is too late to learn that its folder is missing. */
static bool check_trace_path(const char *path, Error *error)
{
    if (!path || path_exists(path))
        return true;
    AtomicFile *file = atomic_open(path, error);
    bool is_writable = file != NULL;
    atomic_abandon(file);
    return is_writable;
}

static bool open_folder(Trainer *trainer, Error *error)
{
    const TrainOptions *options = trainer->options;
    trainer->folder = folder_open(options->folder, trainer->setup->model->name, error);
    if (!trainer->folder)
        return false;
    if (!options->resumes && !options->replaces && folder_holds_run(trainer->folder))
        return fail(
            error, STATUS_USAGE,
            "%s already holds a run; add --resume to go on with it or --force to replace it, or choose "
            "another --out",
            folder_path(trainer->folder));
    if (!folder_prepare_run(trainer->folder, trainer->setup, options->replaces, error) ||
        !check_trace_path(trainer->config->trace_path, error))
        return false;
    trainer->saved_state = saved_state_open(trainer->setup, trainer->folder);
    trainer->saver = saver_open(trainer->setup, trainer->folder, trainer->saved_state, error);
    return trainer->saver != NULL;
}

static bool open_data(Trainer *trainer, Error *error)
{
    Setup *setup = trainer->setup;
    const Recipe *recipe = &setup->model->recipe;
    if (!prevent_holdout_leakage(setup, error) || !setup_data(setup, PLAN_TRAIN, error))
        return false;
    if (!loader_check_batch_size(setup->data[SPLIT_TRAIN], recipe->shuffle, recipe->batch_size,
                                 recipe->batch_size_span, error))
        return false;
    if ((has_eval_split(setup) && !setup_data(setup, PLAN_EVAL, error)) || !host_metrics_check(setup, error))
        return false;
    trainer->epoch_steps = loader_epoch_steps(setup->data[SPLIT_TRAIN], recipe->shuffle, recipe->batch_size);
    double steps =
        recipe->steps ? (double)recipe->steps : (double)recipe->epochs * (double)trainer->epoch_steps;
    if (steps > INT32_MAX)
        return fail(error, STATUS_USAGE,
                    "the run would have %.0f steps, past the limit of %s; lower train.epochs", steps,
                    format_count(INT32_MAX).text);
    trainer->progress.steps = (int64_t)steps;
    loader_note_unreached_rows(setup->data[SPLIT_TRAIN], recipe, setup->notes);
    trainer->progress.identity = identity_of(setup, false);
    trainer->progress.provenance = provenance_of(setup, trainer->progress.identity, error);
    return trainer->progress.provenance != NULL;
}

static bool fit_beside_data(Setup *setup, const SessionConfig *config, Error *error)
{
    if (!has_memory_limit(setup))
        return true;
    if (!make_room_for_data(setup, config, error))
        return false;
    return check_device_memory(setup, setup_main_plan(setup), setup_budgets(setup), error);
}

/* The average starts from the initial weights, which hide what training did until they have faded. */
static bool is_average_slow(const Setup *setup, int64_t steps)
{
    const double MOST_INITIAL_SHARE = 0.05;
    return pow(setup->model->recipe.ema, (double)steps) > MOST_INITIAL_SHARE;
}

static void warn_of_slow_average(const Setup *setup, int64_t steps)
{
    const double SPANS_IN_A_RUN = 10;
    if (!is_average_slow(setup, steps))
        return;
    double share = pow(setup->model->recipe.ema, (double)steps);
    double suited = fmax(1 - SPANS_IN_A_RUN / (double)steps, 0);
    double unit = pow(10, floor(log10(1 - suited)));
    add_note(setup->notes, NOTE_WARNING,
             "with train.ema at %g, the weights kept after %" PRId64
             " step%s are still %.0f%% the initial ones; train longer, or set train.ema to %.9g",
             setup->model->recipe.ema, steps, plural(steps), 100 * share, unit * floor(suited / unit + 1e-6));
}

static bool start_afresh(Trainer *trainer, Error *error)
{
    Setup *setup = trainer->setup;
    if (!statistics_learn(&setup->arena, &setup->model->data, setup->data[SPLIT_TRAIN], error))
        return false;
    warn_of_slow_average(setup, trainer->progress.steps);
    trainer->progress.learned = learned_to_json(&setup->model->data);
    return setup_initial_weights(setup, trainer->options->reinit, error) && check_init_names(setup, error);
}

static bool check_length(const Progress *saved, int64_t steps, const char *path, Error *error)
{
    return steps >= saved->steps ||
           fail(error, STATUS_USAGE,
                "cannot resume %s: its run has %" PRId64 " steps, and this one only %" PRId64
                "; a run may grow but not shrink, so end it early with --stop-after or --max-time",
                path, saved->steps, steps);
}

static bool resume_from(Trainer *trainer, const char *path, Error *error)
{
    Setup *setup = trainer->setup;
    Progress *progress = &trainer->progress, current = *progress;
    if (!checkpoint_open(path, &trainer->checkpoint, error))
        return false;
    bool is_format1 = !json_member(trainer->checkpoint.progress, "provenance");
    Json *identity = is_format1 ? identity_of(setup, true) : json_clone(current.identity);
    bool ok = progress_from_json(progress, trainer->checkpoint.progress, path, error) &&
              identities_match(progress->identity, identity, path, error) &&
              check_length(progress, current.steps, path, error) &&
              saver_restore(trainer->saver, &trainer->checkpoint, progress, path, error) &&
              setup_frozen_weights(setup, error) &&
              statistics_restore(&setup->arena, &setup->model->data, setup_fed_inputs(setup),
                                 progress->learned, path, error);
    progress->steps = current.steps;
    json_free(identity);
    json_free(progress->identity);
    json_free(progress->provenance);
    progress->identity = json_clone(current.identity);
    progress->provenance = json_clone(current.provenance);
    progress_free(&current);
    return ok;
}

/* A run that diverged at once leaves only its initial weights, which may be replaced. */
static bool holds_trained_weights(const Folder *folder)
{
    Error ignored;
    const char *path = folder_file(folder, RUN_WEIGHTS);
    Safetensors *file = safetensors_open(path, &ignored);
    const char *step = file ? safetensors_metadata(file, STEP_KEY) : NULL;
    bool are_initial = step && !strcmp(step, "0");
    safetensors_close(file);
    return path_exists(path) && !are_initial;
}

static bool find_start(Trainer *trainer, Error *error)
{
    const char *path = folder_file(trainer->folder, RUN_CHECKPOINT);
    if (trainer->options->resumes && path_exists(path))
        return resume_from(trainer, path, error);
    if (trainer->options->resumes && holds_trained_weights(trainer->folder))
        return fail(error, STATUS_FILE,
                    "%s holds weights but no checkpoint, and starting afresh would replace them; start from "
                    "them with --init and another --out, or use --force in place of --resume",
                    folder_path(trainer->folder));
    return start_afresh(trainer, error);
}

static void fill_state(void *context, const Node *input, void *destination, size_t bytes)
{
    Trainer *trainer = context;
    Piece piece = piece_of_node(input, (int64_t)(bytes / sizeof(float)));
    const char *name = trainer->setup->blueprint->state.items[piece.state].name;
    if (trainer->checkpoint.file && setup_saves(trainer->setup, piece.state))
        stored_read_piece(safetensors_find(trainer->checkpoint.file, name), piece, false, destination);
    else
        fill_from_weights(trainer->setup, input, destination, bytes);
}

static void take_output(void *context, const StepOrder *order, const Node *output, const void *source,
                        size_t bytes)
{
    Trainer *trainer = context;
    if (order->plan == PLAN_EVAL)
        collector_take(&trainer->collector, order, output, source, bytes);
    else
        saved_state_take(trainer->saved_state, output, source, bytes);
}

/* The load plan depends on what the run starts from, and the save plan on who shares its folder. */
static bool open_session(Trainer *trainer, Error *error)
{
    Setup *setup = trainer->setup;
    PlanRequest save = request_for_saved_state(setup);
    PlanRequest load =
        trainer->checkpoint.file ? request_for_all_state(setup, PLAN_LOAD) : request_for_initial_state(setup);
    Session *session = session_connect(setup, trainer->config, error);
    if (session && setup_plan(setup, load, error) &&
        saved_state_connect(trainer->saved_state, session, &save, error) && setup_plan(setup, save, error) &&
        session_bind(session, (Host){fill_state, take_output, trainer}, false, error))
        trainer->session = session;
    else
        session_close(session);
    return trainer->session != NULL;
}

/* The folder changes only now, when nothing is left that could refuse the run. */
static bool begin(Trainer *trainer, Error *error)
{
    Setup *setup = trainer->setup;
    if (setup->model->pretrained.source)
        json_put(trainer->progress.provenance, "pretrained", pretrained_record(setup));
    if (!open_session(trainer, error) || !session_run_once(trainer->session, PLAN_LOAD, error) ||
        !safetensors_check_unchanged(trainer->checkpoint.file, error) ||
        !folder_begin_run(trainer->folder, trainer->progress.records, error))
        return false;
    checkpoint_close(&trainer->checkpoint);
    outcome_begin(trainer);
    TrainStart start = {folder_path(trainer->folder), trainer->progress.step + 1, trainer->progress.steps,
                        trainer->epoch_steps};
    trainer->callbacks->begin(trainer->callbacks->context, &start);
    return true;
}

/* Returns what saver_write_after_failure does. */
static int64_t save_after_failure(Trainer *trainer, Status status)
{
    Error unsaved;
    if (!trainer->session)
        return NONE;
    folder_flush(trainer->folder, &unsaved);
    return saver_write_after_failure(trainer->saver, &trainer->progress, status == STATUS_DIVERGED);
}

static bool has_formulas(const Net *net)
{
    vec_each (const Node, node, net->block.nodes)
        if (node->op == &op_formula)
            return true;
    return false;
}

/* What is left after a failure, and how to go on. */
static void add_advice(const Trainer *trainer, int64_t weights_step, Error *error)
{
    bool has_diverged = error->status == STATUS_DIVERGED;
    if (has_diverged && has_formulas(trainer->setup->net))
        error_add_line(error, "a formula may divide by 0, or take the log or sqrt of 0 or less; `dfrun "
                              "predict --output NODE` shows its values. Otherwise:");
    if (has_diverged)
        error_add_line(error, "lower train.optimizer.lr, set train.clip_grad_norm, or scale the inputs");
    if (!trainer->saver)
        return;
    const char *folder = folder_path(trainer->folder);
    int64_t step = saver_stored_step(trainer->saver);
    if (folder_is_replacing(trainer->folder))
        error_add_line(error, "this run had not saved, so %s still holds the earlier one", folder);
    else if (has_diverged && weights_step != NONE)
        error_add_line(error, "the weights of step %" PRId64 " are in %s", weights_step, folder);
    else if (step && path_exists(folder_file(trainer->folder, RUN_CHECKPOINT)))
        error_add_line(error,
                       "the checkpoint of step %" PRId64 " is in %s; go on with --resume and that --out",
                       step, folder);
}

static bool finish(Trainer *trainer, Ending ending, TrainResult *result, Error *error)
{
    const Progress *progress = &trainer->progress;
    if (ending == ENDED_SIGNALLED) {
        int signal = session_stop_signal(trainer->session);
        return fail(error, STATUS_SIGNALLED + signal, "stopped by SIG%s after step %" PRId64 " of %" PRId64,
                    sigabbrev_np(signal), progress->step, progress->steps);
    }
    bool is_evaluated = record_step(progress->last[SPLIT_EVAL]) == progress->step;
    const Json *last = progress->last[is_evaluated ? SPLIT_EVAL : SPLIT_TRAIN];
    const Json *best = best_if_not_latest(trainer->setup, progress);
    if (ending == ENDED_FINISHED && best) {
        last = best;
        folder_add_record(trainer->folder, last);
        add_note(trainer->setup->notes, NOTE_INFO, "the weights kept are the best, those of step %" PRId64,
                 record_step(last));
    }
    if (!folder_flush(trainer->folder, error) || !session_write_trace(trainer->session, error))
        return false;
    *result = (TrainResult){ending == ENDED_PAUSED, json_clone(last),
                            arena_string(&trainer->setup->arena, folder_path(trainer->folder))};
    return true;
}

/* `failure` is NULL for a run that has its result. */
static const char *final_state(const Trainer *trainer, const TrainResult *result, const Error *failure)
{
    if (failure && failure->status > STATUS_SIGNALLED)
        return OUTCOME_INTERRUPTED;
    if (failure)
        return failure->status == STATUS_DIVERGED ? OUTCOME_DIVERGED : OUTCOME_FAILED;
    if (result->is_paused)
        return OUTCOME_PAUSED;
    if (trainer->progress.step == trainer->progress.steps)
        return OUTCOME_FINISHED;
    return is_out_of_patience(trainer->setup, &trainer->progress) ? OUTCOME_STOPPED_EARLY
                                                                  : OUTCOME_OUT_OF_TIME;
}

static void close_attempt(Trainer *trainer)
{
    session_close(trainer->session);
    saver_close(trainer->saver);
    saved_state_close(trainer->saved_state);
    checkpoint_close(&trainer->checkpoint);
    folder_close(trainer->folder);
    progress_free(&trainer->progress);
    trainer->session = NULL;
    trainer->saver = NULL;
    trainer->saved_state = NULL;
    trainer->folder = NULL;
}

/* Fault tolerance: goes on as if the command had been given again, with --resume if the folder is this
 * run's. */
static bool restart(Trainer *trainer, TrainOptions *options, int64_t count, Error *error)
{
    Setup *setup = trainer->setup;
    add_note(setup->notes, NOTE_WARNING, "%s; restart %" PRId64 " of %" PRId64, error->message, count,
             options->restarts);
    options->folder = arena_string(&setup->arena, folder_path(trainer->folder));
    save_after_failure(trainer, error->status);
    options->replaces = folder_is_replacing(trainer->folder);
    options->resumes = !options->replaces;
    Progress fresh = {.steps = trainer->progress.steps,
                      .identity = json_clone(trainer->progress.identity),
                      .provenance = json_clone(trainer->progress.provenance)};
    close_attempt(trainer);
    weights_close(setup->weights);
    setup->weights = NULL;
    trainer->progress = fresh;
    return open_folder(trainer, error) && find_start(trainer, error) && begin(trainer, error);
}

static bool train_to_end(Trainer *trainer, TrainOptions *options, TrainResult *result, Error *error)
{
    Ending ending;
    int64_t restarts = 0;
    while (!train_loop(trainer, &ending, error)) {
        bool may_help = error->status == STATUS_DEVICE && session_has_lost_peer(trainer->session) &&
                        !session_stop_signal(trainer->session);
        if (!may_help || restarts >= options->restarts)
            return false;
        restarts++;
        if (!restart(trainer, options, restarts, error))
            return false;
    }
    return finish(trainer, ending, result, error);
}

bool run_training(Setup *setup, const SessionConfig *config, const TrainOptions *given,
                  ExpectationVec expectations, const TrainCallbacks *callbacks, TrainResult *result,
                  Error *error)
{
    TrainOptions options = *given;
    Trainer trainer = {setup, config, &options, .callbacks = callbacks};
    Split final_split = has_eval_split(setup) ? SPLIT_EVAL : SPLIT_TRAIN;
    bool ok = check_options(setup, &options, error) && make_plans(&trainer, error) &&
              expectations_check_keys(expectations, setup->net, &setup->model->data, final_split, error);
    ok = ok && open_folder(&trainer, error) && open_data(&trainer, error) &&
         fit_beside_data(setup, config, error) && find_start(&trainer, error) && begin(&trainer, error);
    if (ok && !train_to_end(&trainer, &options, result, error)) {
        int64_t weights_step = save_after_failure(&trainer, error->status);
        add_advice(&trainer, weights_step, error);
        ok = false;
    }
    const char *state = final_state(&trainer, result, ok ? NULL : error);
    if (!strcmp(state, OUTCOME_OUT_OF_TIME) && !is_average_slow(setup, trainer.progress.steps))
        warn_of_slow_average(setup, trainer.progress.step);
    outcome_store(&trainer, state);
    json_free(trainer.outcome.flags);
    close_attempt(&trainer);
    return ok;
}
