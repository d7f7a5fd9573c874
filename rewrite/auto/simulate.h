/* Plays one step of a final plan as the engines would, with the cost model's times in place of kernels. */
#pragma once

#include "graph/cluster.h"
#include "graph/plan.h"

/* The step's seconds. `devices` has a device for each of the plan's places. */
double simulate_step(const Plan *plan, const Cluster *cluster, const ClusterDevice *devices);
