/* `strategy: auto`: enumerates partitions, simulates the likely ones, and takes the fastest that fits. */
#pragma once

#include "graph/cluster.h"
#include "rewrite/passes.h"

/* What the cost model expects of a final plan. */
typedef struct {
    double seconds; /* of a step */
    /* The device with the least room to spare: */
    Place fullest;
    double bytes, memory;
} StepEstimate;

StepEstimate estimate_plan(const Blueprint *blueprint, const Plan *plan, const Cluster *cluster,
                           double memory_limit);

typedef struct {
    const char *title;
    PipelineStageVec stages;
    int device_count;
    bool is_simulated; /* else only its seconds are known, roughly, and it cannot win */
    StepEstimate estimate;
} Candidate;

bool candidate_fits(const Candidate *candidate);

typedef struct {
    VEC(Candidate) candidates; /* the simplest first */
    int winner;                /* NONE if none fits */
    const char *reason;        /* why it won, or what comes nearest to fitting */
    const char *advice;        /* on `microbatches`, or NULL */

    /* The winner's: */
    Arena *arena; /* the caller frees it, unless it is NULL */
    Blueprint *blueprint;
    const Plan *plan;
} Choice;

/* Whether `auto` is still to choose, and has more than one device and any node to put on them. */
bool has_choice(const Blueprint *open);

/* `open` is the placement's blueprint without stages. What the choice holds besides the winner's plan lives
 * in that one's arena. */
bool choose_stages(const Blueprint *open, const Placement *placement, const Cluster *cluster,
                   PlanRequest request, Choice *choice, Error *error);
