/* The `compare` command: what differed between runs, and how each did. */
#pragma once

#include "parser/differences.h"
#include "run/compare/summary.h"

typedef struct {
    Arena arena;
    VEC(RunSummary) runs;
    DifferenceVec differences; /* of the models, then of the flags and the rows */
    const char *caveat;        /* NULL, or why the runs' scores do not compare; it has been told already */
} RunComparison;

/* Borrows the folders' names. Close it whatever the outcome. Blocks. */
bool comparison_open(RunComparison *comparison, StringVec folders, const Notes *notes, Error *error);
void comparison_close(RunComparison *comparison);

/* Whether no run has a better evaluation in this metric, and some run has a worse. Never of a loss, nor under
 * a caveat. */
bool has_best_score(const RunComparison *comparison, const RunSummary *run, const char *score);

/* The caller frees it. */
Json *comparison_to_json(const RunComparison *comparison);
/* Writes all runs' curves as one picture. */
bool comparison_draw(RunComparison *comparison, const char *path, Error *error);

/* A run's value of a difference, in about `room` bytes. Of a long one, it is the part where they differ. */
const char *abridge_value(Arena *arena, const RunComparison *comparison, const Difference *difference,
                          int run, int room);
