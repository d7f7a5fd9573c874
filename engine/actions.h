/* What the tasks of a bound plan do when they run: launch kernels, feed, report, copy, send and receive. */
#pragma once

#include "data/loader.h"
#include "engine/binding.h"
#include "engine/rank.h"

typedef struct {
    Binding binding;
    const RankOptions *options;
    Engine *engine;
    Loader *loader;                /* NULL if the plan feeds this rank no data */
    int64_t next_batch, batch_end; /* what the loader is serving */
    TaskGraph *graph;
} BoundPlan;

/* Once the binding has its memory. A round of the graph takes a Step as its context. */
void make_task_graph(Arena *arena, BoundPlan *bound);

/* The rows that the plan feeds to this rank. */
typedef VEC(RowRequest) RowRequestVec;
RowRequestVec rows_fed(Arena *arena, const Plan *plan, int rank);
