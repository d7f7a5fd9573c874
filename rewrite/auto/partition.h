/* A partition is a pipeline of stages, each data parallel over its replicas, each of which is a set of
 * devices that is tensor parallel. One device, plain data parallelism and a plain pipeline are special cases.
 */
#pragma once

#include "rewrite/auto/net_cost.h"
#include "rewrite/auto/trial.h"

typedef struct {
    const ClusterDevice *members;
    ClusterDevice device; /* the first, with the least speed and memory of any */
    double weight;        /* its share of the rows */
} Replica;

typedef struct {
    VEC(Replica) replicas;
    int begin, end; /* its segments */
} PartitionStage;

typedef struct {
    VEC(PartitionStage) stages;
    int device_count, set_size;
    bool is_sharded;
    double memory_fraction; /* the share of its devices' memory that the formula may count on */

    /* What partition_tune finds: */
    int microbatches;
    double seconds;        /* of a step, by a formula: rougher than a simulation, but it needs no plan */
    double memory_use;     /* of the fullest device, with all recomputed that may be; 1 is full */
    double plain_use;      /* the same without that */
    StepEstimate shortage; /* on that device */
} Partition;
typedef VEC(Partition) PartitionVec;

/* All that partitions are listed and tuned for. */
typedef struct {
    NetCost *net_cost;
    const Cluster *cluster;
    PlaceVec places;
    double memory_limit;
    int set_size;     /* 0: any */
    int microbatches; /* likewise */
    bool may_recompute;
} PartitionSpace;

/* Those worth trying, the simplest first, each tuned. */
PartitionVec partitions_list(Arena *arena, const PartitionSpace *space);

/* Takes from the replica that overflows as many rows as should cure that. False, with nothing changed, if no
 * other has more room for them, or its rows are not to blame. */
bool partition_move_rows(Partition *partition, StepEstimate shortage);

/* estimate.c. Picks the microbatches and cuts the stages: as fast as fits, or else as small as can be. */
void partition_tune(Partition *partition, const PartitionSpace *space);
/* The formula's figures for the memory of a stage's devices, without recomputation. */
Budget stage_budget(const Partition *partition, const PartitionSpace *space, int index);

/* As the model language has it. */
PipelineStageVec partition_stages(Arena *arena, const Partition *partition, const NetCost *net_cost);
/* "data parallel", "a pipeline of 4 stages, in sets of 8" */
Label partition_title(const Partition *partition);
