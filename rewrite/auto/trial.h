/* Plans a placement, as a run would, to learn whether it fits and how long its step takes. */
#pragma once

#include "graph/cluster.h"
#include "rewrite/budget.h"
#include "rewrite/passes.h"

/* All that a plan follows from. */
typedef struct {
    const Net *net;
    Recipe recipe;
    Placement placement;
    const Cluster *cluster;
    PlanRequest request;
} Scenario;

/* What the cost model expects of a final plan. */
typedef struct {
    double seconds; /* of a step */
    /* The device with the least room to spare: */
    Place fullest;
    double bytes, memory;
    double activation_bytes; /* of those bytes */
} StepEstimate;

/* Its seconds are 0. */
StepEstimate estimate_memory(const Plan *plan, const Budget *budgets, const Cluster *cluster,
                             double memory_limit);
StepEstimate estimate_plan(const Plan *plan, const Budget *budgets, const Cluster *cluster,
                           double memory_limit);

const Budget *budget_on(const Plan *plan, const Budget *budgets, Place place);

/* Of the fullest device; 1 is full. */
static inline double memory_use(StepEstimate estimate)
{
    return estimate.bytes / estimate.memory;
}

/* A trial leaves this much for the data, which is opened only later. */
enum { TRIAL_HEAP_BYTES = 8 << 20 };

typedef struct {
    Arena *arena;           /* holds the rest, and is emptied for each new plan */
    bool falls_back_on_all; /* recomputes all if nothing less fits, as only a choice of `auto` does */
    Blueprint *blueprint;
    const Plan *plan;
    const Budget *budgets;
    StepEstimate estimate; /* its seconds are 0 until trial_simulate */
    double ops_planned;    /* grows with every plan */
} Trial;

/* Recomputes what it takes to fit, if the placement allows that. `guesses` is NULL, or
 * by stage what its devices would need without: they spare building that plan. */
bool trial_plan(Trial *trial, const Scenario *scenario, const Budget *guesses, Error *error);
void trial_simulate(Trial *trial, const Scenario *scenario);

bool plan_recomputes(const Plan *plan);
