/* A task's context: all that it needs, looked up before the first step. Shared by actions.c, which has what
 * tasks do, and accelerators.c, which has what they must do besides when a device works on its own. */
#pragma once

#include "engine/actions.h"
#include "engine/moves.h"

typedef TaskOutcome (*TaskFunction)(void *self, void *step, Error *error);

typedef struct TaskContext {
    BoundPlan *bound;
    const Node *node;
    const Kernel *kernel;
    const LocalDevice *local_device;
    int task;
    int index;          /* of a scalar input: its Feed; of a report: its place in the step's reports */
    RowRequest request; /* of an input of data */
    Bytes *from, *to;   /* the node's operands, or their copies on the host */
    Transfer transfer;

    /* In this order, where an accelerator is involved: */
    VEC(struct TaskContext *) awaited; /* kernels that have been launched, but may not have ended */
    MoveVec before;
    TaskFunction run; /* may be NULL */
    MoveVec after;
    bool is_awaited;
    Fence *fence;
} TaskContext;

/* Names the op and its device in front of the error. */
TaskOutcome task_failed(const TaskContext *self, Error *error);

/* Gives an engine node's context the addresses of its operands, and the moves that fill and empty them.
 * `contexts` is indexed by action, and `staging` by local device. */
void locate_operands(Arena *arena, TaskContext *contexts, int index, void *const *staging);
/* For each local device: host memory for the largest value that passes between it and the host. */
void *const *make_staging(Arena *arena, const Binding *binding);

/* Once the tasks have their edges. Wraps those that must move bytes, or wait for a kernel to really end. */
void add_fences(Arena *arena, TaskContext *contexts, Task *tasks, int count);
