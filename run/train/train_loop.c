/* The training loop. Steps run in segments, without a pause. Between two segments the devices are idle, and
 * this file decides whether to evaluate, save or stop. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "report/metric_record.h"
#include "run/infer/evaluate.h"
#include "run/train/early_stopping.h"
#include "run/train/trainer.h"

static const double FLUSH_SECONDS = 1;
/* A backup may take this share of the time of the training that it protects. */
static const double MOST_BACKUP_OVERHEAD = 0.5;
enum { DEFAULT_LOG_EVERY = 10, FIRST_BACKUP_STEP = 8 };

typedef struct {
    Trainer *trainer;
    const Recipe *recipe;
    Progress *progress;
    int64_t first_step; /* done before this loop began */
    int64_t submitted, segment_end;
    int64_t logged_step;
    double saved_at, backed_up_at, flushed_at;
} TrainLoop;

static bool is_multiple(int64_t step, int64_t period)
{
    return period && step % period == 0;
}

static int64_t next_multiple(int64_t step, int64_t period)
{
    return period ? (step / period + 1) * period : INT64_MAX;
}

/* In steps; 0 without an eval split. */
static int64_t eval_period(const TrainLoop *loop)
{
    if (!loop->trainer->setup->plans[PLAN_EVAL])
        return 0;
    return loop->recipe->eval_every ? loop->recipe->eval_every : loop->trainer->epoch_steps;
}

static bool is_signalled(const TrainLoop *loop)
{
    return session_stop_signal(loop->trainer->session) != 0;
}

static bool is_out_of_time(const TrainLoop *loop)
{
    double limit = loop->trainer->options->max_seconds;
    return limit && now_seconds() >= loop->trainer->callbacks->started + limit;
}

static bool is_time_to_save(const TrainLoop *loop)
{
    return !loop->recipe->checkpoint_every &&
           now_seconds() >= loop->saved_at + saver_period(loop->trainer->saver);
}

/* Until its first checkpoint, a run keeps a backup in case it fails: a snapshot
 * taken at steps 8, 16, 32 and so on. */
static int64_t next_backup_step(const TrainLoop *loop, int64_t step)
{
    int64_t next = FIRST_BACKUP_STEP;
    while (next <= step)
        next *= 2;
    return saver_stored_step(loop->trainer->saver) ? INT64_MAX : next;
}

static bool is_time_to_back_up(const TrainLoop *loop, int64_t step)
{
    return next_backup_step(loop, step - 1) == step &&
           saved_state_capture_cost(loop->trainer->saved_state) <=
               MOST_BACKUP_OVERHEAD * (now_seconds() - loop->backed_up_at);
}

static Json *begin_record(const TrainLoop *loop, Split split)
{
    Json *record = record_new(split);
    json_put(record, "step", json_new_int(loop->progress->step));
    json_put(record, "epoch", json_new_int(divide_up(loop->progress->step, loop->trainer->epoch_steps)));
    json_free(loop->progress->last[split]);
    loop->progress->last[split] = record;
    return record;
}

/* A loss or metric without samples is logged as 0, since it added nothing. In the run's result it stays
 * NaN. */
static void log_step(TrainLoop *loop)
{
    if (loop->logged_step == loop->progress->step)
        return;
    Json *record = json_clone(loop->progress->last[SPLIT_TRAIN]);
    for (const char *key = record_next_scalar(record, NULL); key; key = record_next_scalar(record, key))
        if (isnan(record_number(record, key)) &&
            (!strcmp(key, "loss") || find_reported(loop->trainer->setup->net, key)))
            json_put(record, key, json_new_number(0));
    folder_add_record(loop->trainer->folder, record);
    json_free(record);
    loop->logged_step = loop->progress->step;
}

static int64_t log_period(const TrainLoop *loop)
{
    return loop->trainer->options->log_every ? loop->trainer->options->log_every : DEFAULT_LOG_EVERY;
}

/* Ends the segment early for a signal, the time limit or a timed save, but not before the loop's first
 * step. */
static bool next_step(void *context, StepOrder *order)
{
    TrainLoop *loop = context;
    int64_t done = loop->submitted, steps = loop->progress->steps;
    if (done > loop->first_step && (is_signalled(loop) || is_out_of_time(loop) || is_time_to_save(loop)))
        loop->segment_end = done;
    if (done == loop->segment_end)
        return false;
    loop->submitted++;
    *order = (StepOrder){PLAN_TRAIN,
                         .step = loop->submitted,
                         .lr = learning_rate_at(loop->recipe, done, steps),
                         .batch = done,
                         .batch_end = steps,
                         .is_timed = session_should_trace(loop->trainer->session, done - loop->first_step,
                                                          steps - loop->first_step)};
    return true;
}

static bool check_finite(const TrainLoop *loop, const StepResult *result, Error *error)
{
    int64_t step = result->order.step;
    const Node *loss = first_nonfinite_loss(loop->trainer->setup->net, result->totals);
    if (loss)
        return fail(error, STATUS_DIVERGED, "the loss is not finite at step %" PRId64 ", in '%s'", step,
                    loss->name);
    return result->nonfinite_gradient == NONE ||
           fail(error, STATUS_DIVERGED, "the gradient of '%s' is not finite at step %" PRId64,
                loop->trainer->setup->blueprint->state.items[result->nonfinite_gradient].name, step);
}

static bool end_step(void *context, const StepResult *result, Error *error)
{
    TrainLoop *loop = context;
    Trainer *trainer = loop->trainer;
    const Setup *setup = trainer->setup;
    int64_t step = result->order.step;
    TrainStep done = {step, count_batch_tokens(setup->data[SPLIT_TRAIN], loop->recipe, result->order.batch),
                      total_loss(setup->net, result->totals),
                      next_token_loss(setup->net, &setup->model->data, result->totals), result->ended};
    if (!check_finite(loop, result, error))
        return false;
    saver_commit(trainer->saver);
    loop->progress->step = step;
    bool is_logged = is_multiple(step, log_period(loop));
    bool may_end_segment = step == loop->submitted;
    if (is_logged || may_end_segment) {
        Json *record = begin_record(loop, SPLIT_TRAIN);
        json_put(record, "lr", json_new_number(result->order.lr));
        record_add_means(record, setup->net, &setup->model->data, done.tokens, result->totals);
    }
    if (is_logged)
        log_step(loop);
    trainer->callbacks->step(trainer->callbacks->context, &done);
    if (result->ended < loop->flushed_at + FLUSH_SECONDS)
        return true;
    loop->flushed_at = result->ended;
    return folder_flush(trainer->folder, error) && saver_check_write(trainer->saver, false, error);
}

/* Up to the next step after which there is something else to do. */
static bool run_segment(TrainLoop *loop, Error *error)
{
    int64_t step = loop->progress->step, stop_after = loop->trainer->options->stop_after;
    int64_t end = loop->progress->steps;
    if (stop_after)
        end = min_i64(end, stop_after);
    end = min_i64(end, next_backup_step(loop, step));
    end = min_i64(end, next_multiple(step, eval_period(loop)));
    end = min_i64(end, next_multiple(step, loop->recipe->checkpoint_every));
    loop->segment_end = end;
    return session_run(loop->trainer->session, (StepSequence){next_step, end_step, .context = loop}, error);
}

static bool track_best(TrainLoop *loop, const Json *record, Error *error)
{
    Progress *progress = loop->progress;
    if (!beats_best(loop->trainer->setup, progress, record)) {
        progress->misses++;
        return true;
    }
    if (!saver_snapshot(loop->trainer->saver, loop->trainer->session, progress, error) ||
        !saved_state_keep_as_best(loop->trainer->saved_state, error))
        return false;
    json_free(progress->best);
    progress->best = json_clone(record);
    progress->misses = 0;
    return true;
}

/* Under `train.ema`, the average and the weights change places. */
static bool swap_averages(const Trainer *trainer, Error *error)
{
    return !trainer->setup->plans[PLAN_SWAP] || session_run_once(trainer->session, PLAN_SWAP, error);
}

static bool evaluate_once(TrainLoop *loop, bool is_scheduled, Error *error)
{
    Trainer *trainer = loop->trainer;
    if (!eval_period(loop) || record_step(loop->progress->last[SPLIT_EVAL]) == loop->progress->step)
        return true;
    Json *record = begin_record(loop, SPLIT_EVAL);
    if (!swap_averages(trainer, error) || !evaluate(trainer->session, &trainer->collector, record, error) ||
        !swap_averages(trainer, error))
        return false;
    folder_add_record(trainer->folder, record);
    trainer->callbacks->evaluated(trainer->callbacks->context, record);
    if (loop->recipe->early_stopping.metric) {
        if (!check_monitored_metric(trainer->setup, record, error))
            return false;
        if (is_scheduled && !track_best(loop, record, error))
            return false;
    }
    return folder_flush(trainer->folder, error);
}

static bool prepare_save(TrainLoop *loop, bool is_due, Error *error)
{
    Trainer *trainer = loop->trainer;
    if (!saver_snapshot(trainer->saver, trainer->session, loop->progress, error) ||
        !folder_flush(trainer->folder, error))
        return false;
    loop->progress->records = folder_record_count(trainer->folder);
    saver_prepare(trainer->saver, loop->progress, is_due);
    loop->backed_up_at = now_seconds();
    if (is_due)
        loop->saved_at = loop->backed_up_at;
    return true;
}

/* Between two segments. */
static bool save_if_wanted(TrainLoop *loop, Error *error)
{
    int64_t step = loop->progress->step;
    if (step == loop->first_step)
        return true;
    bool is_due = is_multiple(step, loop->recipe->checkpoint_every) || is_time_to_save(loop);
    /* A new best has overwritten the last snapshot, so it becomes the backup. */
    bool is_new_best = record_step(loop->progress->best) == step;
    if (!is_due && !is_time_to_back_up(loop, step) && !is_new_best)
        return true;
    if (is_due)
        outcome_store(loop->trainer, OUTCOME_RUNNING);
    return prepare_save(loop, is_due, error);
}

static bool is_finished(const TrainLoop *loop)
{
    return loop->progress->step == loop->progress->steps ||
           is_out_of_patience(loop->trainer->setup, loop->progress) ||
           (loop->progress->step > loop->first_step && is_out_of_time(loop));
}

/* Until the run finishes, pauses or is signalled. A signal does not wait for an evaluation that is due: the
 * resumed run begins with it. */
static bool run_segments(TrainLoop *loop, Ending *ending, Error *error)
{
    int64_t stop_after = loop->trainer->options->stop_after;
    while (!is_signalled(loop)) {
        int64_t step = loop->progress->step;
        if (step == loop->progress->steps)
            log_step(loop);
        bool is_eval_due = step > 0 && is_multiple(step, eval_period(loop));
        if (is_eval_due && !evaluate_once(loop, true, error))
            return false;
        if (is_finished(loop)) {
            *ending = ENDED_FINISHED;
            return true;
        }
        if (stop_after && step >= stop_after) {
            *ending = ENDED_PAUSED;
            return true;
        }
        if (!save_if_wanted(loop, error) || !run_segment(loop, error))
            return false;
    }
    *ending = ENDED_SIGNALLED;
    return true;
}

static bool finish_training(TrainLoop *loop, Error *error)
{
    const Progress *progress = loop->progress;
    const Notes *notes = loop->trainer->setup->notes;
    if (is_out_of_patience(loop->trainer->setup, loop->progress))
        add_note(notes, NOTE_INFO,
                 "stopping early at step %" PRId64 ": %s has not improved in %" PRId64 " evaluation%s",
                 progress->step, loop->recipe->early_stopping.metric, progress->misses,
                 plural(progress->misses));
    else if (progress->step < progress->steps)
        add_note(notes, NOTE_INFO, "--max-time ends the run at step %" PRId64 " of %" PRId64, progress->step,
                 progress->steps);
    log_step(loop);
    return evaluate_once(loop, false, error);
}

bool train_loop(Trainer *trainer, Ending *ending, Error *error)
{
    Progress *progress = &trainer->progress;
    TrainLoop loop = {trainer,
                      &trainer->setup->model->recipe,
                      progress,
                      .first_step = progress->step,
                      .submitted = progress->step,
                      .logged_step = folder_last_step(trainer->folder),
                      .saved_at = now_seconds(),
                      .backed_up_at = now_seconds()};
    if (!run_segments(&loop, ending, error))
        return false;
    if (*ending == ENDED_FINISHED && !finish_training(&loop, error))
        return false;
    if (!progress->step)
        return true;
    if (!prepare_save(&loop, true, error))
        return false;
    saver_commit(trainer->saver);
    return saver_check_write(trainer->saver, true, error);
}
