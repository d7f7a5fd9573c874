/* One rank's part of a final plan: what rank 0 sends to a worker, and what the worker proves of it. */
#pragma once

#include "graph/data.h"
#include "graph/plan.h"

enum { MAX_CHANNELS = 1 << 22, MAX_SLOTS = 1 << 22 };

/* Only this rank's nodes, in order, and the values that they use, both renumbered. Places, ranks, slots,
 * channels and peers stay; there are no reasons. It borrows the plan's names, settings and places. */
Plan *plan_part(Arena *arena, const Plan *plan, int rank);

/* Whether a rank above 0 may bind and run these parts; NULL stands where the run has no such plan. Any
 * number in them may be wrong. The caller vouches only that each op is a real one with a Setting for each
 * attribute, that values have names, that arrays are as long as they say, and that `ranks` is in
 * 2 … MAX_RANKS. Fails with STATUS_DEVICE. */
bool verify_parts(const Plan *const parts[PLAN_KIND_COUNT], int rank, const DataSpec *data,
                  int64_t batch_size, Error *error);
