/* What a run's folder says of it, read without the model, the data or any tensor. The run may be under way.
 */
#pragma once

#include "report/curves.h"
#include "run/run_files.h"

typedef struct {
    const char *folder;
    const char *model_path; /* NULL without a resolved model */
    const char *state;      /* one of the OUTCOME_ words in run_files.h */
    int64_t step, steps;    /* done, and of the whole run, or NONE */
    int64_t kept_step;      /* of its weights, or NONE */
    double seconds;         /* NaN if unknown */
    /* The evaluation of the kept weights; else the latest evaluation; else the latest record; else NULL. */
    Json *record;
    Json *outcome; /* may be NULL */
    /* Fingerprints; each may be NULL: */
    const char *rows[SPLIT_COUNT], *held_out, *judged;
    Curves *curves;
} RunSummary;

/* Fails with STATUS_FILE if the folder holds no run. Whatever else cannot be read draws a warning. Its
 * strings live in the arena; close it whatever the outcome. Blocks. */
bool summary_read(Arena *arena, const char *folder, RunSummary *summary, const Notes *notes, Error *error);
void summary_close(RunSummary *summary);

/* Whether it has ended as a run is meant to. */
bool summary_is_finished(const RunSummary *summary);
