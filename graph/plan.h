/* A Plan is a Block at some stage of rewriting, with the devices that it names. */
#pragma once

#include "graph/block.h"

/* A run's plans share one table of state. Prefill puts a prompt into the cache of keys and values. */
typedef enum {
    PLAN_TRAIN,
    PLAN_EVAL,
    PLAN_PREDICT,
    PLAN_PREFILL,
    PLAN_LOAD,
    PLAN_SAVE,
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

/* In the final stage the nodes stand in one total order for all ranks, in which a `recv` directly follows its
 * `send` and shares its position. */
typedef struct {
    PlanKind kind;
    PlanStage stage;
    Block block;
    PlaceVec places; /* the same in all plans of a run */
    int ranks;
    const char *const *reasons; /* by Node.layer, why it is where it is; NULL before `placed` */
} Plan;

const char *plan_kind_name(PlanKind kind);
const char *stage_name(PlanStage stage);

static inline int node_rank(const Plan *plan, const Node *node)
{
    return node->place == NONE ? 0 : plan->places.items[node->place].rank;
}

static inline bool is_shipped_gpu(PlaceVec places, PlaceId place)
{
    return kind_is_shipped_gpu(places.items[place].kind);
}

/* By place: whether it runs any kernel. */
bool *busy_places(Arena *arena, const Plan *plan);

Label plan_place_name(const Plan *plan, PlaceId place);
/* "conv2d of 'layer1.0.conv1' on cpu:0" */
Label plan_describe_node(const Plan *plan, const Node *node);
