#include "run/infer/evaluate.h"

#include <inttypes.h>
#include <stdlib.h>

#include "run/held_out.h"
#include "run/infer/data_flag.h"
#include "run/infer/model_match.h"
#include "run/placement.h"
#include "run/progress.h"

Sweep sweep_make(const Session *session, const Setup *setup, PlanKind plan)
{
    return (Sweep){session, plan, dataset_rows(setup->data[SPLIT_EVAL]), setup->model->recipe.batch_size,
                   .is_traced = setup_main_plan(setup)->kind == plan};
}

bool sweep_next(void *context, StepOrder *order)
{
    Sweep *sweep = context;
    int64_t batch = sweep->next_batch++, batches = divide_up(sweep->rows, sweep->batch_size);
    *order = (StepOrder){sweep->plan,
                         .step = batch + 1,
                         .batch = batch,
                         .batch_end = batches,
                         .valid_rows = min_i64(sweep->batch_size, sweep->rows - batch * sweep->batch_size),
                         .is_timed = sweep->is_traced && session_traces(sweep->session, batch, batches)};
    return batch < batches;
}

typedef struct {
    Sweep sweep;
    const Net *net;
    MetricSum *totals;
    /* Only in the `eval` command: */
    ConfusionVec confusions;
    Collector *collector;
    void *scratch;
} Evaluation;

static bool add_batch(void *context, const StepResult *outcome, Error *error)
{
    (void)error;
    const Evaluation *evaluation = context;
    for (int layer = 0; layer < evaluation->net->layers.count; layer++) {
        evaluation->totals[layer].sum += outcome->totals[layer].sum;
        evaluation->totals[layer].count += outcome->totals[layer].count;
    }
    if (evaluation->collector)
        confusions_add(evaluation->confusions, evaluation->collector, &outcome->order, evaluation->scratch);
    return true;
}

static bool sweep_into(Evaluation evaluation, Session *session, const Setup *setup, Json *record,
                       Error *error)
{
    evaluation.sweep = sweep_make(session, setup, PLAN_EVAL);
    evaluation.net = setup->net;
    evaluation.totals = allocate((size_t)setup->net->layers.count, sizeof(MetricSum));
    StepSequence steps_to_run = {sweep_next, add_batch, &evaluation,
                                 evaluation.confusions.count ? COLLECTED_BATCHES : 0};
    bool ok = session_run(session, steps_to_run, error);
    if (ok && !losses_are_finite(setup->net, evaluation.totals))
        ok = fail(error, STATUS_DIVERGED, "the loss over the eval split is not finite%s",
                  evaluation.collector ? "; check that the inputs are scaled as they were for these weights"
                                       : label_printf(" after step %" PRId64, step_of(record)).text);
    json_put(record, "samples", json_new_int(evaluation.sweep.rows));
    record_add_means(record, setup->net, evaluation.totals);
    free(evaluation.totals);
    return ok;
}

bool evaluate(Session *session, const Setup *setup, Json *record, Error *error)
{
    return sweep_into((Evaluation){0}, session, setup, record, error);
}

Json *run_evaluation(Setup *setup, const SessionConfig *config, StringVec data, ConfusionVec *confusions,
                     Error *error)
{
    PlanRequest request = {.kind = PLAN_EVAL};
    *confusions = confusions_make(setup, &request.outputs);
    if (!plan_to_run(setup, config, request, error) ||
        !setup_check_memory(setup, collector_bytes(setup, request.outputs), error) ||
        !setup_trained_weights(setup, error) || !check_model_for_scores(setup, error) ||
        !replace_eval_data(setup, data, error) || !setup_data(setup, PLAN_EVAL, error) ||
        !check_holdout_is_unseen(setup, error))
        return NULL;
    Collector collector = collector_make(setup, request.outputs);
    Evaluation evaluation = {
        .confusions = *confusions,
        .collector = &collector,
        .scratch = arena_allocate(&setup->arena, 1, dataset_scratch_size(setup->data[SPLIT_EVAL]))};
    Json *record = record_new(SPLIT_EVAL);
    const char *step = weights_metadata(setup->weights, STEP_KEY);
    json_put(record, "step", json_new_int(step ? strtoll(step, NULL, 10) : 0));
    Session *session = session_open(setup, config, collector_host(&collector), false, error);
    bool ok = session && session_run_once(session, PLAN_LOAD, error) &&
              sweep_into(evaluation, session, setup, record, error) && session_write_trace(session, error);
    session_close(session);
    if (ok)
        return record;
    json_free(record);
    return NULL;
}
