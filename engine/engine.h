/* The dependency engine. It knows only tasks and what each waits for: a graph is worked out once and then
 * replayed, round after round. Each lane has a thread, which runs its earliest ready task.
 *
 * Every task of a round ends exactly once. After a failure the tasks that have not begun, in this round
 * and in later ones, end without running, and the first error is the one that is kept. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

typedef struct Engine Engine;
typedef struct TaskGraph TaskGraph;

typedef enum {
    TASK_DONE,
    TASK_FAILED,
    TASK_PENDING, /* it ends with a call of engine_finish_task, which may already have come */
} TaskOutcome;

typedef struct {
    /* NONE: it runs on whichever thread makes it ready, so it must be quick and never block. */
    int lane;
    /* NULL: the task only joins its edges. */
    TaskOutcome (*run)(void *task_context, void *round_context, Error *error);
    void *context;
    IntVec after;  /* earlier tasks, each once */
    int yields_to; /* 0, or a later task, right after which its lane's order then puts it */
} Task;

/* Borrows the tasks. A graph has at least one. */
TaskGraph *task_graph_make(Arena *arena, const Task *tasks, int count);

typedef struct {
    double begin, end;
} TaskTime;

/* One run through a graph. The caller owns it, and leaves it alone from engine_submit until it is over. */
typedef struct Round {
    TaskGraph *graph;
    void *context;
    TaskTime *times;       /* NULL, or one for each task, to be filled in */
    bool survives_failure; /* its tasks run whatever has failed before: for tidying up */

    /* The engine's own: */
    struct Round *next;
    bool is_over, has_failed;
} Round;

typedef struct {
    int lanes;
    const char *const *names; /* of the lanes' threads */
    bool may_spin;            /* each lane has a core of its own, so an idle one need not sleep at once */
    /* Called once, on the first failure, from any thread. It must make blocked and pending tasks end. */
    void (*on_failure)(void *context, const Error *error);
    void *context;
} EngineOptions;

Engine *engine_start(const EngineOptions *options, Error *error);
/* Blocks until every round is over. Takes NULL. */
void engine_stop(Engine *engine);

/* Never blocks. Rounds run one after another, in the order given. */
void engine_submit(Engine *engine, Round *round);
/* Blocks until the round is over. Fails if the engine had failed by then. */
bool engine_wait(Engine *engine, Round *round, Error *error);

/* Whether no round is under way. Any thread may ask. */
bool engine_is_idle(Engine *engine);

/* Any thread may call these. `failure` is NULL if the task went well. */
void engine_finish_task(Engine *engine, int task, const Error *failure);
void engine_fail(Engine *engine, const Error *failure);
