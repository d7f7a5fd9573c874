/* Evaluation: a pass over the `eval` split, which takes each sample once, in order. */
#pragma once

#include "run/infer/confusion.h"
#include "run/record.h"

/* Gives a step for each batch of the split. */
typedef struct {
    const Session *session;
    PlanKind plan;
    int64_t rows, batch_size;
    bool is_traced;
    int64_t next_batch;
} BatchIterator;

/* Only a pass with the main plan is traced. */
BatchIterator batch_iterator_make(const Session *session, const Setup *setup, PlanKind plan);
/* A StepSequence's `next`, for a context that starts with a BatchIterator. */
bool batch_iterator_next(void *context, StepOrder *order);

/* The eval plan, with the outputs that its metrics need; and, unless `confusions` is NULL, those too. */
PlanRequest evaluation_request(Setup *setup, ConfusionVec *confusions);

/* The session's host gives those outputs to the collector. Blocks. Adds `samples`, the losses and the metrics
 * to the record. Fails with STATUS_DIVERGED if a loss is not finite. */
bool evaluate(Session *session, const Collector *collector, Json *record, Error *error);

/* The whole `eval` command; for `data`, see run/infer/data_flag.h. The caller frees the record; NULL on
 * failure. `seconds` is how long the pass took. */
Json *run_evaluation(Setup *setup, const SessionConfig *config, StringVec data, ConfusionVec *confusions,
                     double *seconds, Error *error);
