/* What each segment of a net costs one device: enough to cut and rank partitions without planning them. The
 * figures are read off a miniature, which is the real plan for one set of devices and a row or two. */
#pragma once

#include "rewrite/auto/cost_model.h"
#include "rewrite/partition/cuts.h"
#include "rewrite/passes.h"

/* For the first member of a set. All bytes of an OpCost count as WORK_MEMORY_BYTES here. */
typedef struct {
    OpCost for_row, for_microbatch, for_step;
    double state_bytes;    /* with rounded copies */
    double gathered_bytes; /* of those: what its ops read, and what travels if it is sharded */
    double trained_bytes;  /* of the parameters that have gradients */
    double moment_bytes;
    double tied_bytes;     /* of tensors that an earlier segment has too, and their gradients */
    double saved_bytes;    /* for each row, kept for the backward pass */
    double received_bytes; /* for each row, from the other members */
    double receptions;     /* how often it waits for them */
    double all_reduces;    /* of small sums over rows, such as batch norm's */
} LayerCost;

/* The greatest of a run of segments. */
typedef struct {
    double transient_bytes; /* for each row: activations besides the saved ones */
    double tensor_bytes;    /* of one trained tensor */
} LayerPeaks;

typedef struct {
    DeviceKind kind;
    int set_size;
    bool recomputes_all; /* else only what the user said */
} CostKey;

typedef struct {
    CostKey key;
    bool is_valid;      /* the miniature could be planned */
    int ops;            /* of its first member */
    LayerCost *before;  /* by segment, and one more: the sum of the earlier ones */
    LayerPeaks **peaks; /* a sparse table: peaks[k][s] is of the 2^k segments from s on */
} CostTable;

typedef struct {
    Arena *arena;
    const Blueprint *open;
    const Placement *placement;
    PlanRequest request;
    SegmentVec segments;
    const int *segment_of; /* by layer */
    bool mixes_rows;       /* microbatches would change more than the rounding */
    VEC(CostTable *) tables;
} NetCost;

/* Borrows the placement and its blueprint without stages. */
bool net_cost_open(Arena *arena, const Blueprint *open, const Placement *placement, PlanRequest request,
                   NetCost *net_cost, Error *error);

/* Made when first asked for. NULL if there is no such plan. */
const CostTable *cost_table(NetCost *net_cost, CostKey key);
/* On one device, without more recomputation than the user asked for. */
const CostTable *plain_costs(const NetCost *net_cost);

/* Of segments begin … end-1. */
LayerCost cost_of_segments(const CostTable *table, int begin, int end);
LayerPeaks peaks_of_segments(const CostTable *table, int begin, int end);

/* The work of one microbatch. */
OpCost microbatch_work(const LayerCost *cost, double rows);

/* Whether any op reads a sum over its microbatch's rows, as a batch norm does while it trains. */
bool plan_mixes_rows(const Plan *plan);
