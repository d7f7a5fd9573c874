/* `recompute: auto`: the choice of layers to recompute that fits a plan into its devices. The bits are the
 * same whatever is chosen. */
#pragma once

#include "graph/cluster.h"
#include "rewrite/budget.h"

/* A final training plan, with its budgets by place. */
typedef struct {
    const Plan *plan; /* may be NULL at first; the budgets' memory may then be estimated */
    const Budget *budgets;
    /* The answer: */
    bool fits;
    const double *least_bytes; /* NULL, or by place: what it would still need with all recomputed */
} FittedPlan;

/* Takes the blueprint's plan. If that is past the `memory` of some of the `devices`, which are by place, and
 * the blueprint leaves recomputation to `auto`, it picks for each of those the layers that cost least time
 * for each byte saved, and sets Blueprint.recomputed_layers. It builds the plan again in the blueprint's
 * arena: mostly once, and at most four times. If nothing fits, the blueprint and the plan stay as they were.
 */
bool fit_by_recomputing(Blueprint *blueprint, const ClusterDevice *devices, FittedPlan *fitted, Error *error);

/* For a note: "25 nodes (gelu, layer_norm)". NULL unless fit_by_recomputing has picked any. */
const char *describe_recomputation(Arena *arena, const Blueprint *blueprint);
