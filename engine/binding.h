/* One rank's part of one plan, made ready to run: its kernels in the plan's order, an address for every
 * buffer, and the order that reading and writing those addresses asks for. */
#pragma once

#include "devices/manager.h"
#include "engine/engine.h"
#include "graph/plan.h"

/* A device of this rank, with what it holds for all plans. */
typedef struct {
    PlaceId place;
    Device device;
    int transfer_lane;                 /* an accelerator's second lane; else its only one */
    Arena arena;                       /* used on the device's thread while it compiles */
    Program programs[PLAN_KIND_COUNT]; /* zeroed where the run has no such plan */
    Region *regions[PLAN_KIND_COUNT];  /* by BufferId */
    Memory *state, *working;           /* plans take turns, and share the working memory */
    size_t state_bytes, working_bytes;
} LocalDevice;

/* A send or recv on an accelerator is two actions: the link's, and one that moves the bytes between the
 * device and the host. */
typedef enum { ACTION_WHOLE, ACTION_LINK, ACTION_STAGING } ActionRole;

/* What one task does: a kernel, one of the engine's own nodes, or nothing for a node fused into another. */
typedef struct {
    NodeId node;
    int device_index; /* in Binding.local_devices */
    const Kernel *kernel;
    ActionRole role;
} Action;

typedef struct {
    const Plan *plan;
    LocalDevice *local_devices; /* a task's lane is its local device's index */
    int local_device_count;
    int *local_device_of; /* by PlaceId; NONE on other ranks */
    VEC(Action) actions;
} Binding;

/* The steps of binding, in order. Between the second and the third, the local devices get their memory. */

/* Once the local devices have compiled the plan. */
void list_actions(Arena *arena, Binding *binding);
/* Gives the working buffers their offsets, and raises each local device's working_bytes to fit them. */
void lay_out_buffers(Arena *arena, Binding *binding);
/* Completes the regions. `slot_offsets` is indexed like `slots`. */
void attach_memory(Binding *binding, const StateLayout *slots, const size_t *slot_offsets);
/* Fills in `after` for a task for each action. */
void order_actions(Arena *arena, const Binding *binding, Task *tasks);

const LocalDevice *local_device_of_value(const Binding *binding, ValueId value);
