/* Memory that a plan's values do not show, as far as it can be said without opening a device. */
#pragma once

#include "graph/plan.h"

enum {
    /* Of a process: the code and libraries that it touches, and its threads' stacks. */
    PROGRAM_BYTES = 24 << 20,
    /* A guess: by default NCCL has 4 MiB for each direction of each of a few dozen channels. */
    COMMUNICATOR_BYTES = 256 << 20,
};

/* What a driver and its libraries take on a device of this kind; 0 for the CPU. */
double device_allowance(DeviceKind kind);

/* The scratch space or workspace that a node's kernel has while it runs. */
double scratch_allowance(const Block *block, const Node *node, DeviceKind kind);

/* By place: the buffers of its NCCL communicators. */
double *communicator_allowances(Arena *arena, const Plan *plan);

/* By rank: what its links keep of messages in flight. */
double *message_allowances(Arena *arena, const Plan *plan);
