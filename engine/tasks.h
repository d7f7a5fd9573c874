/* The tasks of a bound plan. tasks.c has those that the host and the CPUs do, and accelerators.c those that
 * only queue work. */
#pragma once

#include "engine/binding.h"
#include "engine/communicators.h"
#include "engine/rank.h"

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
    const int *task_of;   /* by action */
    TaskTime *task_times; /* for the round of a timed step */
    ActionTimer *timers;  /* by action */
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

/* All that a task needs, looked up before the first step. */
struct TaskContext {
    BoundPlan *bound;
    const Action *action; /* the first */
    LocalDevice *local_device;
    int task;
    IntVec actions;
    Location *from, *to; /* of the action's reads and writes */
    RowRequest request;  /* of an input of data */
    bool takes_bytes;    /* likewise */
    Transfer transfer;

    /* Of queued work: */
    VEC(Fence *) awaited, placed; /* before it, and after it */
    Fence *ended;                 /* NULL, or what the host waits for before the task is done */
    const Kernel **kernels;       /* of a run */
    int plain_launches; /* how often it has run without a recording, up to the attempt to make one */
    Recording *recording;

    /* Of a collective: */
    Communicator *communicator;
    VEC(CollectiveCall) calls;
};

/* Names the action's op and its device in front of the error. */
TaskOutcome action_failed(const BoundPlan *bound, const Action *action, Error *error);

/* Gives the accelerators' tasks their functions and their fences, once all tasks have their edges. */
void prepare_accelerator_tasks(Arena *arena, TaskContext *contexts, Task *tasks, int count);

/* collectives.c. The second adds edges, once all fences are in place. */
void prepare_collective(Arena *arena, TaskContext *self);
void hold_back_collectives(Arena *arena, const TaskContext *contexts, Task *tasks, int count);
