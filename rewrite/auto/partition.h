/* A partition is a pipeline of stages, each data parallel over its replicas. One device, plain data
 * parallelism and a plain pipeline are special cases. */
#pragma once

#include "rewrite/auto/net_cost.h"

typedef struct {
    ClusterDevice device;
    double weight; /* its share of the rows */
} Replica;

typedef struct {
    VEC(Replica) replicas;
    int begin, end;         /* its segments */
    double memory_fraction; /* the share of its devices' memory that a cut may count on */
} PartitionStage;

typedef struct {
    VEC(PartitionStage) stages;
    int device_count;
    bool seems_to_fit; /* as it was first cut */
} Partition;
typedef VEC(Partition) PartitionVec;

/* The partitions worth trying on these devices, the simplest first, each already cut. */
PartitionVec partitions_list(Arena *arena, const Cluster *cluster, PlaceVec places, double memory_limit,
                             const NetCost *net_cost);

/* Gives each stage its segments, so that the slowest stage is as fast as can be. Returns whether they seem to
 * fit; if not, the cut spreads the memory evenly. */
bool partition_cut(Partition *partition, const Cluster *cluster, const NetCost *net_cost);

/* A step's seconds by a formula: rougher than a simulation, but it needs no plan. */
double partition_estimate(const Partition *partition, const Cluster *cluster, const NetCost *net_cost);

/* As the model language has it. */
PipelineStageVec partition_stages(Arena *arena, const Partition *partition, const Net *net,
                                  const NetCost *net_cost);
/* "data parallel", "3 stages on 2 devices each" */
Label partition_title(const Partition *partition);
