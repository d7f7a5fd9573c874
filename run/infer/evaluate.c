#include "run/infer/evaluate.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "run/infer/data_flag.h"
#include "run/infer/host_metrics.h"
#include "run/infer/model_match.h"
#include "run/leakage.h"
#include "run/placement.h"
#include "run/progress.h"

BatchIterator batch_iterator_make(const Session *session, const Setup *setup, PlanKind plan)
{
    return (BatchIterator){session, plan, dataset_rows(setup->data[SPLIT_EVAL]),
                           setup->model->recipe.batch_size,
                           .is_traced = setup_main_plan(setup)->kind == plan};
}

bool batch_iterator_next(void *context, StepOrder *order)
{
    BatchIterator *iterator = context;
    int64_t batch = iterator->next_batch++, batches = divide_up(iterator->rows, iterator->batch_size);
    *order = (StepOrder){
        iterator->plan,
        .step = batch + 1,
        .batch = batch,
        .batch_end = batches,
        .valid_rows = min_i64(iterator->batch_size, iterator->rows - batch * iterator->batch_size),
        .is_timed = iterator->is_traced && session_should_trace(iterator->session, batch, batches)};
    return batch < batches;
}

typedef struct {
    BatchIterator iterator;
    const Net *net;
    MetricSum *totals;
    const Collector *collector;
    HostMetrics *host_metrics;
    /* Only in the `eval` command: */
    bool is_command;
    ConfusionVec confusions;
    void *scratch;
} Evaluation;

static bool add_batch(void *context, const StepResult *result, Error *error)
{
    (void)error;
    const Evaluation *evaluation = context;
    for (int layer = 0; layer < evaluation->net->layers.count; layer++) {
        evaluation->totals[layer].sum += result->totals[layer].sum;
        evaluation->totals[layer].count += result->totals[layer].count;
    }
    host_metrics_add(evaluation->host_metrics, &result->order);
    confusions_add(evaluation->confusions, evaluation->collector, &result->order, evaluation->scratch);
    return true;
}

static bool evaluate_batches(Evaluation evaluation, Session *session, Json *record, Error *error)
{
    const Setup *setup = evaluation.collector->setup;
    evaluation.iterator = batch_iterator_make(session, setup, PLAN_EVAL);
    evaluation.net = setup->net;
    evaluation.totals = allocate((size_t)setup->net->layers.count, sizeof(MetricSum));
    evaluation.host_metrics = host_metrics_begin(evaluation.collector);
    bool collects = evaluation.collector->outputs.count > 0;
    StepSequence steps = {batch_iterator_next, add_batch, &evaluation, collects ? COLLECTED_BATCHES : 0};
    bool ok = session_run(session, steps, error) &&
              (!collects || dataset_check_reads(setup->data[SPLIT_EVAL], error));
    host_metrics_end(evaluation.host_metrics, evaluation.totals);
    if (ok && first_nonfinite_loss(setup->net, evaluation.totals))
        ok = fail(error, STATUS_DIVERGED, "the loss over the eval split is not finite%s",
                  evaluation.is_command ? "; check that the inputs are scaled as they were for these weights"
                                        : label_printf(" after step %" PRId64, record_step(record)).text);
    json_put(record, "samples", json_new_int(evaluation.iterator.rows));
    record_add_means(record, setup->net, &setup->model->data, count_split_tokens(setup->data[SPLIT_EVAL]),
                     evaluation.totals);
    free(evaluation.totals);
    return ok;
}

PlanRequest evaluation_request(Setup *setup, ConfusionVec *confusions)
{
    PlanRequest request = {.kind = PLAN_EVAL};
    if (confusions)
        *confusions = confusions_make(setup, &request.outputs);
    host_metrics_request(setup, &request.outputs);
    return request;
}

bool evaluate(Session *session, const Collector *collector, Json *record, Error *error)
{
    return evaluate_batches((Evaluation){.collector = collector}, session, record, error);
}

Json *run_evaluation(Setup *setup, const SessionConfig *config, StringVec data, ConfusionVec *confusions,
                     double *seconds, Error *error)
{
    PlanRequest request = evaluation_request(setup, confusions);
    if (!place_and_plan(setup, config, request, error) ||
        !setup_check_memory(setup, collector_bytes(setup, request.outputs), error))
        return NULL;
    if (!setup_trained_weights(setup, error) || !check_model_for_scores(setup, error))
        return NULL;
    if (!replace_eval_data(setup, data, error) || !setup_data(setup, PLAN_EVAL, error) ||
        !check_holdout_leakage(setup, error) || !host_metrics_check(setup, error))
        return NULL;
    Collector collector = collector_make(setup, request.outputs);
    Evaluation evaluation = {
        .is_command = true,
        .confusions = *confusions,
        .collector = &collector,
        .scratch = arena_allocate(&setup->arena, 1, dataset_scratch_size(setup->data[SPLIT_EVAL]))};
    Json *record = record_new(SPLIT_EVAL);
    const char *step = weights_metadata(setup->weights, STEP_KEY);
    json_put(record, "step", json_new_int(step ? strtoll(step, NULL, 10) : 0));
    Session *session = session_open(setup, config, collector_host(&collector), false, error);
    bool ok = session && session_run_once(session, PLAN_LOAD, error);
    double began = now_seconds();
    ok = ok && evaluate_batches(evaluation, session, record, error);
    *seconds = now_seconds() - began;
    ok = ok && session_write_trace(session, error);
    session_close(session);
    if (ok)
        return record;
    json_free(record);
    return NULL;
}
