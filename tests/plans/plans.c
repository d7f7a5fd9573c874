#include "tests/plans/plans.h"

#include <stdlib.h>
#include <string.h>

#include "graph/part.h"
#include "rewrite/verify/verify.h"

/* Keeps the models in the leak checker's sight. */
static VEC(Model *) models;

Design try_design(const char *text, Error *error)
{
    Model *model = model_parse("m.yaml", text, (OverrideVec){0}, NULL, error);
    vec_push(test_arena(), &models, model);
    const Net *net = model ? model_build_net(model, NULL, error) : NULL;
    return (Design){model,
                    net ? blueprint_make(test_arena(), net, &model->recipe, &model->placement, error) : NULL};
}

Design design_of(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = arena_vprintf(test_arena(), format, arguments);
    va_end(arguments);
    Error error;
    Design design = try_design(text, &error);
    cr_assert(design.blueprint, "%s\n%s", error.message, error.detail);
    return design;
}

Design on_machines(Design design, int machines)
{
    Blueprint *blueprint = arena_copy(test_arena(), design.blueprint, sizeof *blueprint);
    int *machine_of_rank = arena_new(test_arena(), int, blueprint->ranks);
    for (int rank = 0; rank < blueprint->ranks; rank++)
        machine_of_rank[rank] = rank % machines;
    blueprint->machine_of_rank = machine_of_rank;
    blueprint->state = (StateVec){0};
    blueprint->slot_count = blueprint->bucket_count = 0;
    place_state(blueprint);
    return (Design){design.model, blueprint};
}

Plan *plan_at(Design design, PlanKind kind, PlanStage stage)
{
    const Blueprint *blueprint = design.blueprint;
    bool *all = arena_new(test_arena(), bool, blueprint->state.count);
    memset(all, true, (size_t)blueprint->state.count * sizeof *all);
    PlanRequest request = {kind, .tensors = all, .unrolls = design.unrolls};
    for (int k = 0; kind == PLAN_PREDICT && k < blueprint->net->outputs.count; k++)
        vec_push(test_arena(), &request.outputs, blueprint->net->outputs.items[k].value);
    Error error;
    Plan *plan = plan_build(blueprint, request, stage, &error);
    cr_assert(plan, "%s", error.message);
    return plan;
}

Plan *training_plan(Design design)
{
    return plan_at(design, PLAN_TRAIN, STAGE_FINAL);
}

Parts parts_of(Design design, int rank)
{
    Parts parts = {0};
    for (PlanKind kind = 0; kind < PLAN_KIND_COUNT; kind++)
        if (kind != PLAN_PREDICT && kind != PLAN_PREFILL &&
            (kind != PLAN_SWAP || has_averages(design.blueprint)))
            parts.of[kind] = plan_part(test_arena(), plan_at(design, kind, STAGE_FINAL), rank);
    return parts;
}

bool parts_are_safe(Design design, Parts parts, int rank, Error *error)
{
    return verify_parts((const Plan *const *)parts.of, rank, &design.model->data,
                        design.model->recipe.batch_size, error);
}

Node *find_node(const Plan *plan, const Op *op, int rank)
{
    vec_each (Node, node, plan->block.nodes)
        if (node->op == op && (rank == NONE || node_rank(plan, node) == rank))
            return node;
    cr_assert_fail("rank %d has no %s", rank, op->name);
    abort();
}

int count_nodes(const Plan *plan, const Op *op)
{
    int count = 0;
    vec_each (const Node, node, plan->block.nodes)
        count += node->op == op;
    return count;
}

Design every_op(const char *recipe, const char *placement)
{
    return design_of("%s\ntrain: {batch_size: 12, freeze: [fixed], %s}\nplacement: {%s}\n",
                     read_whole("tests/plans/every_op.yaml", NULL), recipe, placement);
}

Design pipeline_of(int layers, const char *devices, int microbatches)
{
    return design_of("inputs: {x: {shape: [128]}, y: {classes: 4}}\n"
                     "data: {train: {synthetic: 2048}}\n"
                     "blocks: {layer: {net: [{op: linear, out_features: 128}, tanh]}}\n"
                     "net:\n"
                     "  - {op: layer, repeat: %d}\n"
                     "  - {op: linear, name: logits, out_features: 4}\n"
                     "  - {op: cross_entropy, in: [logits, y]}\n"
                     "train: {batch_size: %d, microbatches: %d}\n"
                     "placement: {devices: [%s], strategy: pipeline}\n",
                     layers, 64 * microbatches, microbatches, devices);
}
