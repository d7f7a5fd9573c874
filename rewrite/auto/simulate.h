/* A discrete-event simulation of one step of a final plan. It schedules as the engines do, with the cost
 * model's times in place of kernels. */
#pragma once

#include "graph/cluster.h"
#include "graph/plan.h"

/* The step's seconds. `devices` has one for each of the plan's places. */
double simulate_step(const Plan *plan, const Cluster *cluster, const ClusterDevice *devices);
