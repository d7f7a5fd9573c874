/* The dependency engine. It knows only tasks and what each waits for: a graph is worked out once and then
 * replayed, round after round. Each lane has a thread, which runs its earliest ready task.
 *
 * Every task of a round ends exactly once, or in a loop once for each iteration. After a failure the tasks
 * that have not begun, in this round and in later ones, end without running, and the first error is the one
 * that is kept. */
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
    IntVec after;   /* earlier tasks, each once */
    int yields_to;  /* 0, or a later task, right after which its lane's order then puts it */
    IntVec carried; /* other tasks of its loop, each once, for which it waits in the iteration before */
} Task;

/* Tasks begin … end-1 run `count` times. An edge within them joins each iteration to itself; any other leaves
 * from the last and arrives at the first. There is no barrier between iterations: a task only waits for its
 * own iteration before, and for all of the one before that. */
typedef struct {
    int begin, end, count;
} TaskLoop;
typedef VEC(TaskLoop) TaskLoopVec; /* in order */

/* What one iteration leaves for the next is free again so many iterations on. */
enum { ITERATION_RING = 3 };

/* An instance is a task in one iteration. They are numbered as the tasks would be with the loops unrolled. */
typedef struct {
    int task, iteration;
} Instance;

/* With the count of tasks, it is that of instances. */
int64_t instance_number(TaskLoopVec loops, Instance instance);
Instance instance_at(TaskLoopVec loops, int64_t number);
/* The index of the task's loop, or NONE. */
int loop_of_task(TaskLoopVec loops, int task);

/* A way to find a loop's edges is to order the tasks as if it ran twice. A visit is an instance then. */
TaskLoopVec visiting_twice(Arena *arena, TaskLoopVec loops);
/* Of the edges into a second visit, only these count; the others follow from those of the first. */
bool is_carried_edge(TaskLoopVec twice, Instance earlier, Instance later);

/* Both borrow the tasks. A graph has at least one. */
TaskGraph *task_graph_make(Arena *arena, const Task *tasks, int count);
TaskGraph *task_graph_with_loops(Arena *arena, const Task *tasks, int count, TaskLoopVec loops);
/* Of a task that is running or pending; 0 outside a loop. */
int task_iteration(const TaskGraph *graph, int task);

typedef struct {
    double begin, end;
} TaskTime;

/* One run through a graph. The caller owns it, and leaves it alone from engine_submit until it is over. */
typedef struct Round {
    TaskGraph *graph;
    void *context;
    TaskTime *times;       /* NULL, or one for each instance, to be filled in */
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
