/* Loops in a final plan. The nodes are a straight-line program for a few microbatches, and a loop's body is a
 * slice of time in which the schedule has become periodic. So a node that runs shortly before the body has a
 * twin in it, which does the same for the microbatch one period on. What the node leaves for the first
 * iteration, its twin leaves for the next, and binding gives the two results one address. */
#pragma once

#include "graph/plan.h"

/* The most microbatches in a body. */
enum { MAX_LOOP_PERIOD = 1 << 12 };

/* Whether it is an `input` of the step, the learning rate or the valid rows. A body feeds its own. */
bool feeds_scalar(const Node *node);
/* Whether the node is part of one of the microbatches that the loop may concern, wherever it stands. */
bool is_in_series(const PlanLoop *loop, const Node *node);

/* By NodeId, for the nodes before the loop: the twin, or NONE. It is the node that has the same position
 * within its microbatch. The loop's numbers must be in range, but nothing else is trusted or checked. */
const NodeId *find_twins(Arena *arena, const Plan *plan, const PlanLoop *loop);

/* Whether its formula reads the index of a row. That is compiled in, so no loop can hold the node. */
bool reads_row_index(Arena *scratch, const Node *node);
