/* What the tasks of a bound plan do when they run: launch kernels, feed, report, copy, send and receive. */
#pragma once

#include "engine/binding.h"
#include "engine/rank.h"

typedef struct {
    Binding binding;
    const RankOptions *options;
    Engine *engine;
    void *batches;                 /* of the options' BatchSource; NULL if the plan feeds this rank no data */
    int64_t next_batch, batch_end; /* what that source is serving */
    TaskGraph *graph;
} BoundPlan;

/* Once the binding has its memory. A round of the graph takes a Step as its context. */
void make_task_graph(Arena *arena, BoundPlan *bound);
