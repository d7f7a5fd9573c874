/* The cost model: an op is so much work of each kind, and a device does each kind at its own rate. */
#pragma once

#include "graph/cluster.h"
#include "graph/op.h"

typedef struct {
    double amounts[WORK_KIND_COUNT];
} Work;

/* None for the engine's own ops, and for those that only rename their input. */
Work node_work(const Block *block, const Node *node);

void work_add(Work *sum, Work term);
double work_seconds(Work work, Speed speed);
