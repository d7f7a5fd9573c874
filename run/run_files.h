/* The files of a run's folder (docs/formats.md), and how to tell them from someone else's. */
#pragma once

#include "run/setup.h"

typedef enum {
    RUN_CHECKPOINT,
    RUN_WEIGHTS,
    RUN_CURVES,
    RUN_RECORDS,
    RUN_MODEL,
    RUN_ALTERNATE_MODEL, /* model.resolved.yaml, used where a model.yaml has to stay */
    RUN_OUTCOME,
    RUN_FILE_COUNT,
} RunFile;

const char *run_file_path(Arena *arena, const char *folder, RunFile file);
/* Event files count too. */
bool is_run_file_name(const char *name);

/* Whether the folder has such a file with something in it, and dfrun did not write that. Blocks. */
bool run_file_is_foreign(const char *folder, RunFile file);

/* Whether the file is neither foreign nor one that the command reads. */
bool run_may_replace(const Setup *setup, const char *folder, RunFile file);

/* The path of the resolved model (run/train/resolved_model.h); NULL if the folder has none. */
const char *resolved_model_path(Arena *arena, const char *folder);

/* How a run stands: the `state` of its outcome, or what `compare` makes of that. */
#define OUTCOME_RUNNING "running"
#define OUTCOME_FINISHED "finished"
#define OUTCOME_STOPPED_EARLY "stopped early"
#define OUTCOME_OUT_OF_TIME "out of time"
#define OUTCOME_PAUSED "paused"
#define OUTCOME_INTERRUPTED "interrupted"
#define OUTCOME_DIVERGED "diverged"
#define OUTCOME_FAILED "failed"
#define OUTCOME_UNFINISHED "unfinished"

/* The folder's outcome.json, which the caller frees; NULL if it has none that can be read. Blocks. */
Json *outcome_read(const char *folder);
