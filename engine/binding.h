/* One rank's part of one plan, made ready to run: its actions in the plan's order, an address for every
 * buffer, and the order that reading and writing those addresses asks for. */
#pragma once

#include <pthread.h>

#include "devices/manager.h"
#include "engine/batches.h"
#include "engine/engine.h"
#include "graph/ops/ops.h"
#include "graph/plan.h"
#include "graph/schedule/lifetimes.h"

/* Vendors' libraries are fastest on tensors that start at a multiple of this. */
enum { ACCELERATOR_ALIGNMENT = 256 };

/* Plans take turns, and share a device's working memory and its staging memory, which is on the host. */
typedef enum { SPACE_STATE, SPACE_WORKING, SPACE_STAGING, SPACE_COUNT } Space;

typedef struct {
    size_t bytes;
    Memory *memory; /* for staging, the host's address */
} MemoryBlock;

/* How an `input` of data reaches an accelerator. */
typedef struct {
    NodeId node;
    BufferId buffer; /* the input's own, or that of its bytes */
    size_t bytes;
    const Kernel *unpack; /* NULL unless it comes as bytes */
    bool is_prefetched;   /* it then lies in the program's batch */
} Arrival;

/* The prefetched inputs lie side by side in `batch`. They are uploaded to `landing` during the step before.
 */
typedef struct {
    VEC(Arrival) inputs;     /* in the order of their nodes */
    BufferId batch, landing; /* NONE if nothing is prefetched */
} Arrivals;

/* A device of this rank, with what it holds for all plans. */
typedef struct {
    PlaceId place;
    Device device;
    /* A lane for each queue, and one for the host's work. A CPU has one for all. */
    int queue_lanes[DEVICE_QUEUE_COUNT], host_lane;
    Arena arena;                       /* used on the device's thread while it compiles */
    Program programs[PLAN_KIND_COUNT]; /* zeroed where the run has no such plan */
    Arrivals arrivals[PLAN_KIND_COUNT];
    size_t *offsets[PLAN_KIND_COUNT]; /* by BufferId, in its space */
    Region *regions[PLAN_KIND_COUNT]; /* by BufferId */
    BlockLimits limits;
    VEC(MemoryBlock) blocks[SPACE_COUNT];
    pthread_mutex_t timing_lock;
    /* What the landing holds: */
    PlanKind landed_plan;
    int64_t landed_batch; /* or NONE */
} LocalDevice;

typedef struct {
    int device; /* in Binding.local_devices */
    BufferId buffer;
    size_t bytes;
} Operand;
typedef VEC(Operand) OperandVec;

typedef enum {
    ACTION_KERNEL,
    ACTION_MOVE, /* each of its reads to the write beside it */
    ACTION_NODE, /* the host's share of an engine's node: a tick, a feed, an output, a send or a recv */
    /* At the start of a step, an accelerator uploads its batch if that has not landed. */
    ACTION_CATCH_UP,
    /* The next batch goes to staging memory, and a move takes it on to the landing. */
    ACTION_PREFETCH,
    ACTION_LAND,
    /* An accelerator's last move, after all its other work: it brings back the reports. */
    ACTION_FINISH,
    ACTION_COLLECTIVE, /* a GPU's share of one */
} ActionKind;

typedef struct {
    ActionKind kind;
    NodeId node; /* a tick, for what concerns the whole step */
    int device;  /* in Binding.local_devices */
    OperandVec reads, writes;
    const Kernel *kernel;  /* which has its own operands */
    DeviceQueue queue;     /* if it is queued */
    IntVec after;          /* earlier actions */
    IntVec carried;        /* in a loop: other actions, of the iteration before */
    bool follows_exchange; /* an accelerator's kernel that needs gradients from elsewhere */
    size_t bytes;          /* for profiles: what a kernel reads and writes, or what a move moves */
} Action;

/* What a loop's first iteration reads, and what each leaves in its place for the next. Both are roots. */
typedef struct {
    int loop;
    Operand entering, leaving;
    bool
        is_moved; /* they are alive at once, so each iteration ends with a move; else they share an address */
} TwinBuffers;

/* What an `input` of one of a step's scalars asks for. */
typedef struct {
    Feed feed;
    double factor; /* of a learning rate */
} FedScalar;

FedScalar scalar_fed_by(const Node *input);

typedef struct {
    const Plan *plan;
    LocalDevice *local_devices;
    int local_device_count;
    int *local_device_of; /* by PlaceId; NONE on other ranks */
    /* The source tick is first, and writes the scalars. The sink tick is last, and reads the reports. */
    VEC(Action) actions;
    VEC(FedScalar) scalars;
    TaskLoopVec loops; /* the actions of each of the plan's loops; there may be none */
    VEC(TwinBuffers) twins;
} Binding;

static inline const Node *action_node(const Binding *binding, const Action *action)
{
    return &binding->plan->block.nodes.items[action->node];
}

static inline Program *bound_program(const Binding *binding, int device)
{
    return &binding->local_devices[device].programs[binding->plan->kind];
}

/* Whether an accelerator does it, some time after the host has asked. */
bool is_queued(const Binding *binding, const Action *action);
/* The reads or the writes. The list may be `*room`, which is overwritten. */
OperandVec action_operands(Arena *arena, const Action *action, bool are_written, OperandVec *room);
/* Whether it is an `output` that gives a MetricSum. */
bool is_report(const Node *node);

/* The steps of binding, in order. */

/* arrivals.c: on the device's thread, once it has compiled the plan. `landing` is the device's own. */
bool plan_arrivals(LocalDevice *local_device, const Plan *plan, const BatchSource *source, void *batches,
                   StateLayout *landing, Error *error);

/* actions.c */
bool list_actions(Arena *arena, Binding *binding, Error *error);

/* twins.c, for list_actions. Fails if a back end has not compiled each microbatch like the one before. */
bool find_twin_buffers(Arena *arena, Binding *binding, Error *error);

/* memory.c */
BlockLimits block_limits(const Device *device);
/* Gives the working and staging buffers their offsets, and grows the blocks to fit them. Fails if a buffer,
 * state too, is larger than any block may be. */
bool lay_out_buffers(Arena *arena, Binding *binding, Error *error);
/* The same for the slots that are on this device. The arrays are by slot. */
void lay_out_state(LocalDevice *local_device, const StateLayout *slots, const PlaceId *places, int count,
                   size_t *offsets);
size_t space_bytes(const LocalDevice *local_device, Space space);
/* Both on the device's thread. */
bool allocate_blocks(LocalDevice *local_device, Error *error);
void release_blocks(LocalDevice *local_device);
/* Completes the offsets, and fills in the regions. */
void attach_memory(Binding *binding, const StateLayout *slots, const size_t *slot_offsets);
Space space_of(const Program *program, BufferId buffer);

/* order.c */
/* Fills in `after`, `carried` and `follows_exchange`. */
void order_actions(Arena *arena, Binding *binding);
/* By action, the task that it belongs to. A task is one action, or a run of an accelerator's kernels, and
 * tasks are numbered in the order of their first actions. */
const int *group_into_tasks(Arena *arena, const Binding *binding, int *task_count);
