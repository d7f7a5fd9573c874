#include "rewrite/passes.h"

#include "graph/decoding/decoding.h"
#include "graph/decompose.h"
#include "rewrite/verify/verify.h"

static void copy_block(const Block *from, Block *to)
{
    vec_each (const Value, value, from->values)
        block_add_value(to, *value);
    vec_each (const Node, node, from->nodes)
        block_add_node(to, *node);
}

/* `decomposed`: starts afresh from the net. */
static bool decompose_layers(Rewrite *rewrite)
{
    const Blueprint *blueprint = rewrite->blueprint;
    if (rewrite->request.kind == PLAN_TRAIN)
        copy_block(&blueprint->decomposed, &rewrite->plan->block);
    else if (rewrite->request.positions)
        rewrite->plan->block =
            decoding_step(blueprint->arena, blueprint->net, blueprint->recipe, rewrite->request.positions);
    else
        rewrite->plan->block = decompose_shared(blueprint->arena, blueprint, false);
    return true;
}

static bool (*const passes[STAGE_COUNT])(Rewrite *) = {
    [STAGE_DECOMPOSED] = decompose_layers,
    [STAGE_PRUNED] = prune_to_targets,
    [STAGE_BACKWARD] = add_gradients,
    [STAGE_PLACED] = place_nodes,
    [STAGE_FUSED] = fuse_nodes,
    [STAGE_RECOMPUTED] = recompute_activations,
    [STAGE_DIVIDED] = divide_nodes,
    [STAGE_EXPANDED] = expand_nodes,
    [STAGE_TREES] = lower_collectives,
    [STAGE_ROUNDED] = round_values,
    [STAGE_COPIES] = insert_copies,
    [STAGE_SPLIT] = split_by_rank,
    [STAGE_FINAL] = schedule_nodes,
};

NodeVec take_nodes(Rewrite *rewrite)
{
    Block *block = &rewrite->plan->block;
    NodeVec nodes = {
        arena_copy(rewrite->scratch, block->nodes.items, (size_t)block->nodes.count * sizeof(Node)),
        block->nodes.count, block->nodes.count};
    block->nodes.count = 0;
    return nodes;
}

static Plan *run_passes(const Blueprint *blueprint, PlanRequest request, PlanStage stage, Error *error)
{
    Arena scratch = {0};
    Plan *plan = arena_new(blueprint->arena, Plan, 1);
    *plan = (Plan){request.kind,
                   STAGE_PARSED,
                   {.arena = blueprint->arena},
                   blueprint->places,
                   .ranks = blueprint->ranks};
    Rewrite rewrite = {blueprint, request, plan, &scratch, .error = error};
    if (only_moves_state(request.kind)) {
        move_state(&rewrite);
        plan->stage = STAGE_EXPANDED;
    } else if (stage == STAGE_PARSED) {
        copy_block(&blueprint->net->block, &plan->block);
    }
    bool ok = true;
    while (ok && plan->stage < stage && plan->stage < STAGE_FINAL) {
        plan->stage++;
        ok = !passes[plan->stage] || passes[plan->stage](&rewrite);
        arena_free(&scratch);
    }
    arena_free(&scratch);
    return ok ? plan : NULL;
}

/* Whether a schedule has a period shows only at the end. One that has none is unrolled. */
Plan *plan_build(const Blueprint *blueprint, PlanRequest request, PlanStage stage, Error *error)
{
    Plan *plan = run_passes(blueprint, request, stage, error);
    if (!plan || stage != STAGE_FINAL || verify_plan(plan, error))
        return plan;
    request.unrolls = true;
    return plan->loop_count ? plan_build(blueprint, request, stage, error) : NULL;
}
