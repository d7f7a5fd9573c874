/* The `train` command: steps, evaluations, early stopping, checkpoints and resuming. */
#pragma once

#include "run/expectation.h"
#include "run/session.h"

typedef struct {
    const char *folder; /* NULL: the next free runs/NAME-N */
    bool resumes, replaces;
    const char *init;
    PatternVec reinit;
    int64_t stop_after; /* 0: do not pause */
    double max_seconds; /* 0: no limit */
    int64_t log_every;  /* 0: the default */
    int64_t restarts;   /* after lost peers */
} TrainOptions;

typedef struct {
    const char *folder;
    int64_t first_step; /* those before it were done by an earlier process */
    int64_t steps, epoch_steps;
} TrainStart;

typedef struct {
    int64_t step;
    int64_t tokens;              /* without padding; 0 for other data */
    double loss, log_perplexity; /* each NaN if there is none */
    double ended;                /* by now_seconds() */
} TrainStep;

/* All are called on the caller's thread. */
typedef struct {
    void (*begin)(void *context, const TrainStart *start);
    /* Steps are reported several at a time. */
    void (*step)(void *context, const TrainStep *step);
    void (*evaluated)(void *context, const Json *record);
    void *context;
    double started; /* when the time limit began to run, by now_seconds() */
} TrainCallbacks;

typedef struct {
    bool is_paused;     /* by `stop_after`, before the end */
    Json *record;       /* the last; the caller frees it */
    const char *folder; /* in the setup's arena */
} TrainResult;

/* Checks the expectations' names, but does not test them. A stop signal is a failure, once the checkpoint is
 * written. */
bool run_training(Setup *setup, const SessionConfig *config, const TrainOptions *given,
                  ExpectationVec expectations, const TrainCallbacks *callbacks, TrainResult *result,
                  Error *error);
