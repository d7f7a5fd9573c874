/* Where a pipeline is cut. `strategy: pipeline` and `auto` differ only in what they know of a stage's cost.
 */
#pragma once

#include "rewrite/blueprint.h"

/* Layers that stay together. Between two layers with parameters, a segment begins where least crosses. */
typedef struct {
    int first_layer;
    /* What would travel, for a whole batch, if a stage began here: */
    int entering_values;
    double entering_bytes;
} Segment;
typedef VEC(Segment) SegmentVec;

/* Of the layers that the strategy places, in order; none if there are none. */
SegmentVec find_segments(Arena *arena, const Blueprint *blueprint);
/* By layer: its segment, or NONE if the strategy does not place it. */
int *segments_by_layer(Arena *arena, const Blueprint *blueprint, SegmentVec segments);

bool node_reads_state(const Block *block, const Node *node);
/* By value of `block`, which is the net's or its decomposition: whether pruning keeps it. */
bool *find_live_values(Arena *arena, const Net *net, const Block *block);

typedef struct {
    double work;       /* must grow with the stage */
    double transfers;  /* to and from its neighbours, in the same unit */
    double memory_use; /* likewise grows; 1 is full */
} StageLoad;

typedef struct {
    SegmentVec segments;
    int stage_count; /* at most one for each segment */
    /* Of that stage, with segments begin … end-1. */
    StageLoad (*load)(const void *context, int stage, int begin, int end);
    const void *context;
    double slack; /* how many times slower the slowest stage may get, so that fewer values cross */
} CutProblem;

/* Stage k gets segments bounds[k] … bounds[k+1]-1, so that the slowest is as fast as can be. Returns whether
 * all fit; if not, the cut spreads the memory evenly. */
bool cut_stages(const CutProblem *problem, int *bounds);
