/* One rank's part of a final plan: what rank 0 sends to a worker, and what a rank binds. */
#pragma once

#include "graph/plan.h"

/* Only this rank's nodes, in order, and the values that they use, both renumbered. Places, ranks, slots,
 * channels and peers stay; there are no reasons. It borrows the plan's names, settings and places. */
Plan *plan_part(Arena *arena, const Plan *plan, int rank);
