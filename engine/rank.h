/* One rank of a run: it binds its part of the plans to its devices, then runs the steps that it is told
 * to. A step allocates nothing and decides nothing. */
#pragma once

#include "devices/gpu/driver/collectives.h"
#include "devices/manager.h"
#include "engine/batches.h"
#include "engine/engine.h"
#include "engine/transport.h"
#include "graph/plan.h"
#include "graph/recipe.h"

typedef struct Rank Rank;

/* What rank 0 tells every rank to do next: run this plan once, as this step. */
typedef struct {
    PlanKind plan;
    int64_t sequence; /* counts the run's orders, of all plans */
    int64_t step;     /* of training, from 1 */
    double lr;
    int64_t batch, batch_end; /* which batch of the plan's data, and how far to read ahead */
    int64_t valid_rows;       /* of that batch */
    bool is_timed;
    int64_t snapshot,
        snapshot_start; /* of a save into a file: its number, and the byte where its tensors begin */
} StepOrder;

/* How far orders may run ahead of the steps that every rank has reported. */
enum { MAX_STEPS_IN_FLIGHT = 64 };

/* The two numbers of an `output` of a metric (sum, count) or of a gradient's squares (sum, unused). */
typedef struct {
    double sum, count;
} MetricSum;

/* The caller owns a step, and leaves it alone from rank_submit until it is over. */
typedef struct Step {
    StepOrder order;
    MetricSum *reports; /* room for one for each of the rank's reporting_nodes */
    TaskTime *times;    /* if the order is timed: room for one for each of its tasks */
    double began, ended;
    /* May be NULL. Called as the last act of a step that went well, and never within rank_submit of that
     * step. */
    void (*on_done)(struct Step *step);
    void *context;
    Round round; /* the rank's own */
} Step;

/* Pieces of state, and predictions, enter and leave through these, on the devices' threads, several at once.
 */
typedef struct {
    void (*fill)(void *context, const Node *input, void *destination, size_t bytes);
    void (*take)(void *context, const StepOrder *order, const Node *output, const void *source, size_t bytes);
    void *context;
} Host;

/* GPUs that run collectives together. */
typedef struct {
    IntVec members; /* places */
    CommunicatorId id;
} CollectiveGroup;
typedef VEC(CollectiveGroup) CollectiveGroupVec;

/* Everything here is borrowed for the rank's life. */
typedef struct {
    int rank;
    const Plan *plans[PLAN_KIND_COUNT]; /* final; NULL where the run has no such plan */
    BatchSource batches;                /* unused if no plan feeds this rank data */
    Precision precision;
    CoreShare cores;
    double memory_limit; /* bytes for each device; 0: none */
    Host host;
    const Transport *transport; /* NULL in a run of one rank */

    /* For collectives: */
    CollectiveGroupVec shared_groups; /* those that span ranks */
    double join_seconds;              /* in which a group's members must find each other, */
    int (*stop_signal)(void);         /* unless this, which may be NULL, gives a signal's number */
} RankOptions;

/* On rank 0, which has the whole plans: fills in `shared_groups`, for all ranks. */
bool name_shared_groups(Arena *arena, RankOptions *run, Error *error);

/* Blocks while the devices open, compile and get their memory. */
Rank *rank_open(const RankOptions *options, Error *error);
/* Gives up the steps that are under way, and blocks until they are over. Takes NULL. */
void rank_close(Rank *rank);

/* Never blocks. Steps run one after another. */
void rank_submit(Rank *rank, Step *step);
/* Blocks. A failure names its op, device and rank; all later steps fail with it too. */
bool rank_wait(Rank *rank, Step *step, Error *error);
/* Fails the steps that are under way, and all later ones. Any thread may call it. */
void rank_abort(Rank *rank, const Error *reason);

/* The `output` nodes of one rank that give a MetricSum, in order. */
IntVec reporting_nodes(Arena *arena, const Plan *plan, int rank);

/* A task, for profiles and traces: there, each kernel is one, even where a run of them is launched at once,
 * and so is each iteration of it in a loop. The strings live as long as the rank. */
typedef struct {
    const char *name;
    const char *method; /* may be empty */
    const char *node;   /* of the net; may be empty */
    PlaceId place;
    int microbatch;
    Phase phase;
    bool is_exchange; /* it moves data between devices or ranks, or from the host */
    double flops;
    double bytes;   /* that a kernel reads and writes, or that a copy moves */
    bool is_queued; /* an accelerator does it, in `queue` */
    DeviceQueue queue;
} TaskLabel;

int rank_task_count(const Rank *rank, PlanKind plan);
TaskLabel rank_task_label(const Rank *rank, PlanKind plan, int task);

typedef struct {
    size_t state_bytes, working_bytes;
    size_t staging_bytes; /* on the host, for an accelerator's transfers */
    int threads;
} DeviceUse;

/* Zeroed for a place of another rank. */
DeviceUse rank_device_use(const Rank *rank, PlaceId place);

/* Whether this machine has `bytes` free. The error names the rank's largest tensor. */
bool fits_in_memory(const Plan *plan, int rank, double bytes, Error *error);
