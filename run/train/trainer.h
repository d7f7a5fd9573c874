/* A training run's state, shared by train.c, which prepares and ends the run, and train_loop.c. */
#pragma once

#include "run/infer/collector.h"
#include "run/train/saver.h"
#include "run/train/train.h"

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
} Trainer;

typedef enum { ENDED_FINISHED, ENDED_PAUSED, ENDED_SIGNALLED } Ending;

/* From the loaded state until the run ends or stops, and its checkpoint is on the disk. */
bool train_loop(Trainer *trainer, Ending *ending, Error *error);
