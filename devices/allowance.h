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

/* What a forward kernel leaves for a gradient's, such as gates, an argmax or a mask. */
typedef struct {
    double bytes;
    bool replaces_input; /* which the gradient then does not read */
} Leftover;

/* For one of a node's inputs. `writers` is by value, and may have NULL. */
Leftover leftover_for(const Block *block, const Node *const *writers, const Node *node, int input,
                      DeviceKind kind);

/* Whether that input is never stored, since its writer adds it straight to the node's other one. */
bool is_added_in_place(const Node *const *writers, const Node *node, int input, DeviceKind kind);

/* Whether the CPU keeps the node's first result as an image in blocks of channels, given whether it so keeps
 * the first input; and the size of such an image. */
bool writes_blocked_image(const Block *block, const Node *node, bool reads_one);
size_t blocked_image_bytes(const Value *value);

/* By rank: what its links keep of messages in flight. */
double *message_allowances(Arena *arena, const Plan *plan);
