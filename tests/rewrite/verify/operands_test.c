/* Each op's signature and `fits` rule, on the nodes that the passes really make. */
#include "graph/operands.h"

#include "graph/decoding/decoding.h"
#include "graph/formula/formula.h"
#include "graph/ops/collectives.h"
#include "tests/plans/plans.h"

typedef VEC(Plan *) PlanVec;

/* No model can ask for `cached_attention`: decoding makes it. */
static Plan *decoding_plan(void)
{
    Design design = design_of("inputs: {x: {shape: [5], classes: 9}}\n"
                              "net: [{op: embedding, embedding_dim: 12}, {op: rope, name: r, head_dim: 6},\n"
                              "  {op: attention, in: [r, r, r], num_heads: 2, causal: true},\n"
                              "  {op: attention, num_heads: 2, causal: true}]\n"
                              "train: {batch_size: 1}\n");
    Net net = *design.blueprint->net;
    const Recipe *recipe = &design.model->recipe;
    net_add_caches(&net, recipe, (TextPorts){net.outputs.items[0].value, 0, NONE, NONE}, 20);
    Error error;
    Blueprint *blueprint = blueprint_make(test_arena(), &net, recipe, &design.model->placement, &error);
    Plan *plan = plan_build(blueprint, (PlanRequest){PLAN_PREFILL, .positions = 3}, STAGE_FINAL, &error);
    cr_assert(plan, "%s", error.message);
    return plan;
}

static PlanVec plans_with_every_op(void)
{
    static const char *const recipes[] = {"optimizer: {type: sgd}", "optimizer: {type: sgd, momentum: 0.9}",
                                          "clip_grad_norm: 1, ema: 0.9, lr_scale: {logits: 2}"};
    PlanVec plans = {0};
    for (int k = 0; k < COUNT_OF(recipes); k++) {
        Design design = every_op(recipes[k], "devices: [0/cpu, 1/cpu], pin: {logits: 1/cpu}");
        for (PlanKind kind = 0; kind < PLAN_KIND_COUNT; kind++)
            vec_push(test_arena(), &plans,
                     kind == PLAN_PREFILL ? decoding_plan() : plan_at(design, kind, STAGE_FINAL));
        vec_push(test_arena(), &plans, plan_at(design, PLAN_EVAL, STAGE_DECOMPOSED));
        vec_push(test_arena(), &plans, plan_at(design, PLAN_TRAIN, STAGE_BACKWARD));
        vec_push(test_arena(), &plans, plan_at(design, PLAN_TRAIN, STAGE_EXPANDED));
    }
    Design set = every_op(recipes[0], "devices: [0/cpu, 1/cpu], strategy: data, tensor_parallel: 2");
    vec_push(test_arena(), &plans, plan_at(set, PLAN_TRAIN, STAGE_FINAL));
    return plans;
}

Test(operands, every_op_has_a_check_that_its_nodes_pass)
{
    for (int k = 0; k < op_count; k++)
        cr_assert(all_ops[k]->signature ? all_ops[k]->fits != NULL
                                        : all_ops[k]->decompose || all_ops[k]->is_host_metric,
                  "%s needs OPERANDS(...), or a decomposition", all_ops[k]->name);
    PlanVec plans = plans_with_every_op();
    for (int k = 0; k < op_count; k++) {
        if (!all_ops[k]->signature || all_ops[k]->formula || all_ops[k]->forward_op)
            continue;
        int count = 0;
        vec_each (Plan *, plan, plans)
            count += count_nodes(*plan, all_ops[k]);
        cr_expect_gt(count, 0, "tests/plans/every_op.yaml leads to no %s", all_ops[k]->name);
    }
    Label fault;
    vec_each (Plan *, plan, plans)
        vec_each (const Node, node, (*plan)->block.nodes)
            if (node->op->signature && !node_is_sound(&(*plan)->block, node, &fault))
                cr_expect_fail("%s %s", node->op->name, fault.text);
}

static void expect_unsound(const Block *block, const Node *node, const char *change)
{
    Label fault;
    if (node_is_sound(block, node, &fault))
        cr_expect_fail("%s allows %s", node->op->name, change);
}

/* Where an operand may have any size, as what is sent or summed up may. */
static bool has_free_size(const Node *node)
{
    return node->op == &op_input || node->op == &op_output || node->op->fits == fits_any_shapes;
}

static void try_changed_operands(Block *block, const Node *node, IntVec operands)
{
    vec_each (const int, id, operands) {
        Value *value = &block->values.items[*id], kept = *value;
        value->shape = shape_padded(kept.shape, kept.shape.rank + 1);
        value->shape.dims[0] = 7;
        if (!has_free_size(node))
            expect_unsound(block, node, "an operand seven times as large");
        *value = kept;
        value->type = kept.type == TYPE_F64 ? TYPE_I32 : TYPE_F64;
        /* Only the other members show the type of a tensor of which this one has no shard. */
        bool may_lack_shard = (node->op == &op_reduce_scatter || node->op == &op_all_gather) &&
                              ints_find(whole_operands(node), *id) != NONE;
        bool takes_any_width =
            may_lack_shard || node->op == &op_send || node->op == &op_recv ||
            ((node->op == &op_map || node->op == &op_reduce) &&
             (kept.type == TYPE_F64 || shape_elements(kept.shape) == 1) && ints_find(node->in, *id) != NONE);
        if (!takes_any_width)
            expect_unsound(block, node, "an operand of another width");
        *value = kept;
    }
}

Test(operands, no_operand_may_change_its_size_or_type_alone)
{
    PlanVec plans = plans_with_every_op();
    vec_each (Plan *, plan, plans) {
        vec_each (const Node, node, (*plan)->block.nodes) {
            /* Repeating to more dimensions, or summing over more, is as valid as before. */
            if (node->op != &op_reduce)
                try_changed_operands(&(*plan)->block, node, node->in);
            if (node->op->fits != op_add.fits && node->op != &op_map && node->op != &op_uniform)
                try_changed_operands(&(*plan)->block, node, node->out);
        }
    }
}

Test(operands, attributes_must_be_in_range_and_agree_with_the_shapes)
{
    static const struct {
        const Op *op;
        const char *attribute;
        int count;
        double numbers[3];
    } cases[] = {
        {&op_conv2d, "stride", 2, {0, 1}},
        {&op_conv2d, "stride", 2, {1, 2}},
        {&op_conv2d, "stride", 3, {1, 1, 1}},
        {&op_conv2d, "groups", 1, {3}},
        {&op_conv2d_grad_weight, "dilation", 2, {2, 1}},
        {&op_max_pool2d, "stride", 0, {0}},
        {&op_max_pool2d_grad, "padding", 2, {2, 2}},
        {&op_linear, "transposed", 1, {1}},
        {&op_linear, "transposed", 1, {2}},
        {&op_softmax_grad, "dim", 1, {3}},
        {&op_softmax, "dim", 1, {1.5}},
        {&op_map, "program", 3, {DFRUN_CONSTANT, 1, 0}},
        {&op_map, "program", 0, {0}},
        {&op_reduce, "operation", 1, {3}},
        {&op_upsample, "ratio", 2, {100, 100}},
        {&op_upsample_grad, "ratio", 1, {2}},
        {&op_concat, "dim", 1, {-1}},
        {&op_slice, "start", 1, {-1}},
        {&op_slice_grad, "end", 1, {9}},
        {&op_transpose, "dims", 1, {1}},
        {&op_cross_entropy, "class_weights", 2, {1, 1}},
        {&op_accuracy, "dim", 1, {1e300}},
        {&op_dropout_apply, "p", 1, {1.5}},
        {&op_sgd_update, "momentum", 1, {0.9}},
        {&op_input, "from", 1, {FEED_COUNT}},
        {&op_output, "to", 1, {RESULT_GRADIENT_SQUARES}},
    };
    Plan *plan = training_plan(every_op("optimizer: {type: sgd}", ""));
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Node node = *find_node(plan, cases[k].op, NONE);
        Setting *settings =
            arena_copy(test_arena(), node.settings, (size_t)node.op->attribute_count * sizeof *settings);
        settings[op_attribute_index(node.op, cases[k].attribute)] =
            (Setting){cases[k].count, cases[k].numbers};
        node.settings = settings;
        Label fault;
        cr_expect_not(node_is_sound(&plan->block, &node, &fault), "%s, %s", node.op->name,
                      cases[k].attribute);
    }
}

Test(operands, state_changes_in_place)
{
    Plan *plan = training_plan(every_op("optimizer: {type: adam}", ""));
    Node *update = find_node(plan, &op_adam_update, NONE);
    update->out.items[2] = update->in.items[3];
    Label fault;
    cr_assert_not(node_is_sound(&plan->block, update, &fault));
    assert_contains(fault.text, "does not have the operands f32 state state state");
}
