/* A training run's state, shared by train.c, which prepares and ends the run, and train_loop.c. */
#pragma once

#include "run/infer/collector.h"
#include "run/train/saver.h"
#include "run/train/train.h"

/* What outcome.json takes from the run's start. */
typedef struct {
    Json *flags;                /* NULL until it has begun */
    double earlier_seconds;     /* that other processes took; NaN if they did not say */
    int64_t first_step;         /* done by those */
    Label judged, held_targets; /* fingerprints of the eval rows; each may be empty */
} Outcome;

typedef struct {
    Setup *setup;
    const SessionConfig *config;
    const TrainOptions *options;
    const TrainCallbacks *callbacks;

    Folder *folder;
    SavedState *saved_state;
    Saver *saver;
    Session *session;
    Collector collector;   /* of the eval plan's outputs */
    Checkpoint checkpoint; /* open only until its tensors are loaded */
    Progress progress;
    int64_t epoch_steps;
    Outcome outcome;
} Trainer;

typedef enum { ENDED_FINISHED, ENDED_PAUSED, ENDED_SIGNALLED } Ending;

/* From the loaded state until the run ends or stops, and its checkpoint is on the disk. */
bool train_loop(Trainer *trainer, Ending *ending, Error *error);

/* outcome.c. Both do what they can, and never fail. */
/* Once the folder is open to the run; also after a restart. */
void outcome_begin(Trainer *trainer);
/* `state` is one of the words in run/run_files.h. Does nothing without a session. */
void outcome_store(const Trainer *trainer, const char *state);
