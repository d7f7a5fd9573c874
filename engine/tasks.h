/* The tasks of a bound plan. tasks.c has those that the host and the CPUs do, and accelerators.c those that
 * only queue work. */
#pragma once

#include "engine/binding.h"
#include "engine/communicators.h"
#include "engine/rank.h"
#include "graph/ops/ops.h"

typedef struct TaskContext TaskContext;

/* The fences around a queued action in a timed step, and when the host had asked for the first. */
typedef struct {
    Fence *begin, *end;
    double asked_at;
} ActionTimer;

typedef struct {
    Binding binding;
    const RankOptions *options;
    Engine *engine;
    const Communicators *communicators; /* NULL if the rank has no collective */
    void *batches;                 /* of the options' BatchSource; NULL if the plan feeds this rank no data */
    int64_t next_batch, batch_end; /* what that source is serving */
    TaskGraph *graph;
    const int *task_of; /* by action */
    TaskLoopVec task_loops;
    int task_count;
    /* These have an item for each iteration, so they are only made for the first timed step: */
    TaskTime *task_times; /* by instance of a task */
    ActionTimer *timers;  /* by instance of an action */
    /* By local device: NULL, or a method that says why its kernels are not replayed. */
    const char *_Atomic *fallbacks;
} BoundPlan;

/* Once the binding has its memory. A round of the graph takes a Step as its context. */
void make_task_graph(Arena *arena, BoundPlan *bound);

/* The rest is between those files. */

/* A region of an accelerator, or else an address on the host. */
typedef struct {
    const Device *device;
    Region region;
    void *address;
} Location;

/* An edge between two queues. One within a loop takes a fence for each of the iterations that may overlap. */
typedef struct {
    enum { EDGE_ONCE, EDGE_IN_ITERATION, EDGE_CARRIED } kind;
    Fence *fences[ITERATION_RING];
} FencedEdge;
typedef VEC(FencedEdge) FencedEdgeVec;

/* All that a task needs, looked up before the first step. */
struct TaskContext {
    BoundPlan *bound;
    const Action *action; /* the first */
    LocalDevice *local_device;
    int task;
    const PlanLoop *loop; /* or NULL */
    IntVec actions;
    Location *from, *to; /* of the action's reads and writes */
    RowRequest request;  /* of an input of data */
    bool takes_bytes;    /* likewise */
    FedScalar scalar;    /* of an input of a loop's scalar */
    Transfer transfer;

    /* Of queued work: */
    FencedEdgeVec awaited, placed; /* before it, and after it */
    Fence *ended;                  /* NULL, or what the host waits for before the task is done */
    const Kernel **kernels;        /* of a run */
    int plain_launches; /* how often it has run without a recording, up to the attempt to make one */
    Recording *recording;

    /* Of a collective: */
    Communicator *communicator;
    VEC(CollectiveCall) calls;
};

/* Names the action's op and its device in front of the error. */
TaskOutcome action_failed(const BoundPlan *bound, const Action *action, Error *error);

/* While no task runs. */
void make_timers(BoundPlan *bound);

/* Gives the accelerators' tasks their functions and their fences, once all tasks have their edges. */
void prepare_accelerator_tasks(Arena *arena, TaskContext *contexts, Task *tasks, int count);

/* collectives.c. The second adds edges, once all fences are in place. */
void prepare_collective(Arena *arena, TaskContext *self);
void hold_back_collectives(Arena *arena, const TaskContext *contexts, Task *tasks, int count);
