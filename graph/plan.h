/* A Plan is a Block at some stage of rewriting, with the devices that it names. */
#pragma once

#include "graph/block.h"

/* A run's plans share one table of state. Prefill puts a prompt into the cache of keys and values. Swap
 * exchanges the net's state with its moving average, before and after an evaluation. */
typedef enum {
    PLAN_TRAIN,
    PLAN_EVAL,
    PLAN_PREDICT,
    PLAN_PREFILL,
    PLAN_LOAD,
    PLAN_SAVE,
    PLAN_SWAP,
    PLAN_KIND_COUNT
} PlanKind;

typedef enum {
    STAGE_PARSED,
    STAGE_DECOMPOSED,
    STAGE_PRUNED,
    STAGE_BACKWARD,
    STAGE_PLACED,
    STAGE_FUSED,
    STAGE_RECOMPUTED,
    STAGE_DIVIDED,
    STAGE_EXPANDED,
    STAGE_TREES,
    STAGE_ROUNDED,
    STAGE_COPIES,
    STAGE_SPLIT,
    STAGE_FINAL,
    STAGE_COUNT,
} PlanStage;

enum { MAX_LOOPS = 4, MAX_LOOP_COUNT = 1 << 24 };

/* A step runs nodes begin … end-1, the loop's body, `count` times. They are those of the first iteration, and
 * each further one is so many microbatches and rows on. See graph/schedule/loops.h. */
typedef struct {
    NodeId begin, end; /* NONE before the final stage */
    int count;
    int microbatches;
    int64_t rows;
    int first_microbatch; /* this one and all later hand their results on from iteration to iteration */
    bool is_prelude;      /* the prelude goes through the microbatches in loops of its own */
} PlanLoop;

/* In the final stage the nodes stand in one total order for all ranks, in which a `recv` directly follows its
 * `send` and shares its position. */
typedef struct {
    PlanKind kind;
    PlanStage stage;
    Block block;
    PlaceVec places; /* the same in all plans of a run */
    int ranks;
    const char *const *reasons; /* by Node.layer, why it is where it is; NULL before `placed` */
    PlanLoop loops[MAX_LOOPS];  /* in order */
    int loop_count;
} Plan;

const char *plan_kind_name(PlanKind kind);
const char *stage_name(PlanStage stage);

/* Such a plan reads no data, and computes nothing. */
static inline bool only_moves_state(PlanKind kind)
{
    return kind == PLAN_LOAD || kind == PLAN_SAVE || kind == PLAN_SWAP;
}

static inline int node_rank(const Plan *plan, const Node *node)
{
    return node->place == NONE ? 0 : plan->places.items[node->place].rank;
}

static inline bool is_shipped_gpu(PlaceVec places, PlaceId place)
{
    return kind_is_shipped_gpu(places.items[place].kind);
}

/* The loop whose body holds the node, or NULL. */
static inline const PlanLoop *loop_around(const Plan *plan, NodeId id)
{
    for (const PlanLoop *loop = plan->loops; loop < plan->loops + plan->loop_count; loop++)
        if (loop->begin <= id && id < loop->end)
            return loop;
    return NULL;
}

/* How often a step runs the node. */
static inline int node_repeats(const Plan *plan, NodeId id)
{
    const PlanLoop *loop = loop_around(plan, id);
    return loop ? loop->count : 1;
}

/* By place: whether it runs any kernel. */
bool *busy_places(Arena *arena, const Plan *plan);

Label plan_place_name(const Plan *plan, PlaceId place);
/* "conv2d of 'layer1.0.conv1' on cpu:0" */
Label plan_describe_node(const Plan *plan, const Node *node);
