/* What a collective costs when NCCL runs it. */
#pragma once

#include "graph/cluster.h"
#include "graph/plan.h"

/* A ring among the members of each rank, and one among the ranks, through which the data flows at once. */
typedef struct {
    double device_seconds; /* for which each member's link is busy */
    double rank_seconds;   /* likewise each member's rank's; 0 if they are all on one */
    double latency;
} RingCost;

/* Of the collective that begins at this node of a whole plan. `devices` is by place. `leaders` is by rank,
 * and gets one member for each rank that has any. */
RingCost ring_cost(const Plan *plan, const Node *first, const Cluster *cluster, const ClusterDevice *devices,
                   const Node **leaders);
