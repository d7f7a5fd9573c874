/* From a blueprint to plans. Every decision about a run is one of these rewrites. */
#pragma once

#include "rewrite/blueprint.h"

typedef struct {
    PlanKind kind;
    IntVec outputs;        /* PLAN_PREDICT, PLAN_EVAL: the values of the net to hand over */
    const bool *tensors;   /* PLAN_LOAD, PLAN_SAVE: by state tensor, which to move */
    int64_t positions;     /* of a net that decodes: the new ones that a step takes */
    bool unrolls;          /* every microbatch gets nodes of its own, and there are no loops */
    bool is_fed_on_rank_0; /* its data is in no file, so other ranks get copies */
    /* Each may be NULL, for none: */
    const bool *is_drawn;      /* PLAN_LOAD: by state tensor, whether it starts from its initial values */
    const bool *shares_folder; /* PLAN_SAVE: by rank, whether it writes its own pieces */
} PlanRequest;

/* Runs the passes up to `stage`; a final plan has also passed the verifier. Plans that only move state begin
 * at STAGE_EXPANDED. The plan lives in the blueprint's arena. */
Plan *plan_build(const Blueprint *blueprint, PlanRequest request, PlanStage stage, Error *error);

/* What a pass works on. It replaces or extends plan->block, whose arrays no one else shares. */
typedef struct {
    const Blueprint *blueprint;
    PlanRequest request;
    Plan *plan;
    Arena *scratch; /* freed after the pass */
    Error *error;
    VEC(RowRange) microbatches; /* from expansion on: those that get nodes, by Node.microbatch; see loops.h */
} Rewrite;

bool prune_to_targets(Rewrite *rewrite);
bool add_gradients(Rewrite *rewrite);
bool place_nodes(Rewrite *rewrite);
bool fuse_nodes(Rewrite *rewrite);
bool recompute_activations(Rewrite *rewrite);
bool divide_nodes(Rewrite *rewrite);
bool expand_nodes(Rewrite *rewrite);
bool lower_collectives(Rewrite *rewrite);
bool round_values(Rewrite *rewrite);
bool insert_copies(Rewrite *rewrite);
bool split_by_rank(Rewrite *rewrite);
bool schedule_nodes(Rewrite *rewrite);

/* Whether any of the anchor's back ends may fuse this op to it, where it comes after or before. */
bool devices_join(const Plan *plan, const Node *anchor, const Op *op, bool is_after);

/* The first half of round_values. */
void widen_weights(Rewrite *rewrite);

/* The end of prune_to_targets. */
void absorb_producers(Rewrite *rewrite);

/* The end of place_nodes. */
void localize_work(Rewrite *rewrite);

/* The expanded stage of a load, save or swap plan. */
void move_state(Rewrite *rewrite);
/* The most working memory that such a plan takes on any device, and in an accelerator's staging. All plans
 * share that memory, so only the largest counts. */
double moving_bytes(const Blueprint *blueprint);

typedef VEC(Node) NodeVec;

/* Takes the nodes out of the plan's block, for a pass to put back what it wants. */
NodeVec take_nodes(Rewrite *rewrite);
