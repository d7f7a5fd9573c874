/* The proof that a final plan keeps its invariants, in time close to linear:
 *
 * 1. Every op has the operands that its kernels expect, on its own device and written before it runs. Only
 *    state is written twice, and no two ops race for a value.
 * 2. Each send has exactly one recv, of the same channel, types and sizes. The members of a collective stand
 *    side by side and agree, and each device's collectives follow each other by edges.
 * 3. Every edge runs forward in the plan's order, within one rank. So there is no deadlock.
 * 4. Each rank has one source tick, and every op of the rank comes after it by the rank's own edges.
 * 5. Each rank has one sink tick, and every op of the rank comes before it.
 * 6. Each loop's body is one period of its microbatches, and parts no send from its recv. What it reads from
 *    before it is the same for all of them, or has a twin in the body. */
#pragma once

#include "base/error.h"
#include "graph/data.h"
#include "graph/plan.h"

enum { MAX_CHANNELS = 1 << 22, MAX_SLOTS = 1 << 22 };

bool verify_plan(const Plan *plan, Error *error);

/* Whether a rank above 0 may bind and run these parts; NULL stands where the run has no such plan. Any
 * number in them may be wrong. The caller vouches only that each op is a real one with a Setting for each
 * attribute, that values have names, that arrays are as long as they say, and that `ranks` is in
 * 2 … MAX_RANKS. Fails with STATUS_DEVICE. */
bool verify_parts(const Plan *const parts[PLAN_KIND_COUNT], int rank, const DataSpec *data,
                  int64_t batch_size, Error *error);
