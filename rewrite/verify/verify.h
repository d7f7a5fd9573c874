/* The proof that a final plan keeps its promises, in time close to linear:
 *
 * 1. Every op has the operands that its kernels expect, on its own device and written before it runs. Only
 *    state is written twice, and no two ops race for a value.
 * 2. Each send has exactly one recv, of the same channel, types and sizes.
 * 3. Every edge runs forward in the stamped order, within one rank. So there is no deadlock.
 * 4. Each rank has one source tick, and every op of the rank comes after it by the rank's own edges.
 * 5. Each rank has one sink tick, and every op of the rank comes before it. */
#pragma once

#include "base/error.h"
#include "graph/plan.h"

bool verify_plan(const Plan *plan, Error *error);
