/* `strategy: auto`: lists partitions, ranks them by a formula, simulates those that could win, and takes the
 * fastest that fits. */
#pragma once

#include "rewrite/auto/trial.h"

typedef struct {
    const char *title;
    PipelineStageVec stages;
    int device_count, set_size, microbatches;
    bool is_sharded, recomputes;
    bool is_simulated;    /* else its estimate has only the formula's seconds, and it cannot win */
    bool seems_to_fit;    /* by the formula */
    const char *obstacle; /* NULL, or why it could not be planned */
    StepEstimate estimate;
} Candidate;

bool candidate_fits(const Candidate *candidate);
/* "cpu:0 alone", "sharded on 8 devices with 4 microbatches" */
Label candidate_name(const Candidate *candidate);

typedef struct {
    VEC(Candidate) candidates; /* the simplest first */
    int winner;                /* NONE if none fits */
    int nearest;               /* the winner, or else the one that comes nearest to fitting; or NONE */
    const char *reason;        /* why it won, or what the nearest lacks */
    const char *advice;        /* NULL, or lines that the caller adds: see advice.h */
    bool picks_microbatches;
    bool mixes_rows; /* other microbatches would change more than the rounding */

    /* The nearest's: */
    Arena *arena; /* the caller frees it, unless it is NULL */
    Placement placement;
    Blueprint *blueprint;
    const Plan *plan;
    const Budget *budgets;
} Choice;

/* Zeroed: the search for a run. */
typedef struct {
    bool may_mix_rows; /* it picks the microbatches even where they change more than the rounding */
    /* With either of these, it plans only what seems to do, and may find no nearest: */
    bool
        takes_any; /* the first that fits will do; a large one may win on the formula alone, without a plan */
    double most_seconds; /* 0: no bound */
} SearchGoal;

/* Whether `auto` is still to choose, and has any node to place. */
bool awaits_choice(const Blueprint *open);

/* `open` is the scenario's blueprint, without stages. What the choice holds besides the nearest's plan lives
 * in that one's arena. */
bool choose_placement(const Blueprint *open, const Scenario *scenario, SearchGoal goal, Choice *choice,
                      Error *error);
