/* Which way tensor parallelism splits a net, and what then travels. The numbers are the property tests'
 * concern. */
#include <string.h>

#include "graph/sharding/dimensions.h"
#include "rewrite/budget.h"
#include "tests/plans/plans.h"

static Design transformer(int layers, const char *placement)
{
    return design_of("inputs: {ids: {shape: [64], classes: 1001}, next: {shape: [64], classes: 1001}}\n"
                     "blocks:\n"
                     "  layer:\n"
                     "    net:\n"
                     "      - {op: layer_norm, name: norm}\n"
                     "      - {op: linear, name: qkv, out_features: 3 * 320}\n"
                     "      - {op: attention, num_heads: 5, causal: true}\n"
                     "      - {op: linear, name: out, out_features: 320}\n"
                     "      - {op: add, name: mixed, in: [x, out]}\n"
                     "      - {op: rms_norm, name: again}\n"
                     "      - {op: linear, name: gate, out_features: 700}\n"
                     "      - {op: linear, name: up, in: again, out_features: 700}\n"
                     "      - {op: mul, in: [gate, up]}\n"
                     "      - {op: linear, name: down, out_features: 320}\n"
                     "      - {op: add, in: [mixed, down]}\n"
                     "net:\n"
                     "  - {op: embedding, name: table, in: ids, embedding_dim: 320}\n"
                     "  - {op: layer, name: h, repeat: %d}\n"
                     "  - {op: linear, name: logits, out_features: 1001, bias: false, share: table}\n"
                     "  - {op: cross_entropy, in: [logits, next]}\n"
                     "train: {batch_size: 4}\nplacement: {%s}\n",
                     layers, placement);
}

#define SET_OF_FOUR "devices: [cpu:0, cpu:1, cpu:2, cpu:3], strategy: data, tensor_parallel: 4"

/* "[192, 320] [64, 320]" */
static const char *parts_of_tensor(Design design, const char *name)
{
    const char *text = "";
    vec_each (const StatePart, part,
              design.blueprint->state_placements[net_find_state(design.blueprint->net, name)].parts)
        text = arena_printf(test_arena(), "%s %s", text, format_shape(part->shape).text);
    return text + 1;
}

Test(division, a_transformer_is_split_by_heads_columns_rows_and_vocabulary)
{
    Design design = transformer(1, SET_OF_FOUR);
    cr_expect_str_eq(parts_of_tensor(design, "table.weight"), "[251, 320] [250, 320] [250, 320] [250, 320]");
    cr_expect_str_eq(parts_of_tensor(design, "h.0.qkv.weight"),
                     "[384, 320] [192, 320] [192, 320] [192, 320]");
    cr_expect_str_eq(parts_of_tensor(design, "h.0.out.weight"), "[320, 128] [320, 64] [320, 64] [320, 64]");
    cr_expect_str_eq(parts_of_tensor(design, "h.0.up.bias"), "[175] [175] [175] [175]");
    cr_expect_str_eq(parts_of_tensor(design, "h.0.down.weight"),
                     "[320, 175] [320, 175] [320, 175] [320, 175]");
    cr_expect_str_eq(parts_of_tensor(design, "h.0.down.bias"), "[320]");
}

static int collectives_of_rows(const Plan *plan, const Op *op)
{
    int count = 0;
    vec_each (const Node, node, plan->block.nodes)
        count += node->op == op && node->place == 0 && node_has_rows(&plan->block, node);
    return count;
}

Test(division, a_layer_costs_two_all_reduces_each_way_and_no_gather)
{
    const Plan *one = plan_at(transformer(1, SET_OF_FOUR), PLAN_TRAIN, STAGE_EXPANDED);
    const Plan *three = plan_at(transformer(3, SET_OF_FOUR), PLAN_TRAIN, STAGE_EXPANDED);
    cr_expect_eq(collectives_of_rows(three, &op_all_reduce) - collectives_of_rows(one, &op_all_reduce),
                 2 * 4);
    cr_expect_eq(collectives_of_rows(three, &op_all_gather), 0);
}

Test(division, a_residual_stream_is_whole_after_its_first_norm)
{
    /* The one begins as partial sums, and the other split. */
    static const char *const starts[] = {"{op: embedding, name: h, in: ids, embedding_dim: 8}",
                                         "{op: linear, name: h, in: y, out_features: 8}"};
    for (int k = 0; k < COUNT_OF(starts); k++) {
        Design design = design_of("inputs: {ids: {classes: 9}, y: {shape: [8]}}\n"
                                  "net: [%s, layer_norm, {op: linear, out_features: 16}, relu,\n"
                                  "  {op: linear, name: down, out_features: 8}, {op: add, in: [h, down]},\n"
                                  "  {op: rms_norm, name: last}, {op: mse_loss, in: [last, y]}]\n"
                                  "placement: {" SET_OF_FOUR "}\n",
                                  starts[k]);
        const Node *sum = find_node(plan_at(design, PLAN_EVAL, STAGE_DIVIDED), &op_add, NONE);
        cr_expect_eq(sum->division->out[0].spread, SPREAD_WHOLE, "after %s", starts[k]);
    }
}

Test(division, a_large_all_reduce_costs_each_member_under_twice_its_size)
{
    Design few = transformer(1, SET_OF_FOUR), more = transformer(2, SET_OF_FOUR);
    const Budget *before = plan_budgets(test_arena(), few.blueprint, training_plan(few));
    const Budget *after = plan_budgets(test_arena(), more.blueprint, training_plan(more));
    double stream_bytes = 4.0 * 64 * 320 * sizeof(float);
    for (PlaceId place = 0; place < 4; place++)
        cr_expect_lt(after[place].sent_bytes - before[place].sent_bytes, 4 * 1.55 * stream_bytes);
}

static Design two_layers(const char *between, const char *second, const char *placement)
{
    return design_of("inputs: {x: {shape: [8]}, y: {shape: [8]}}\n"
                     "net:\n"
                     "  - {op: linear, name: a, in: x, out_features: 8}\n"
                     "  - %s\n"
                     "  - {op: linear, name: b, out_features: 8%s}\n"
                     "  - {op: mse_loss, in: [b, y]}\n"
                     "placement: {strategy: data, %s}\n",
                     between, second, placement);
}

#define PAIR "devices: [cpu:0, cpu:1], tensor_parallel: 2"

Test(division, what_cannot_be_split_is_gathered_and_says_why)
{
    Design design = two_layers("layer_norm", "", PAIR);
    const char *reason =
        find_node(plan_at(design, PLAN_TRAIN, STAGE_DIVIDED), &op_layer_norm, NONE)->division->reason;
    cr_expect(reason && strstr(reason, "'a' is split on dimension 1, and is gathered: layer_norm"), "%s",
              reason);
    cr_expect_gt(collectives_of_rows(plan_at(design, PLAN_TRAIN, STAGE_EXPANDED), &op_all_gather), 0);
}

Test(division, a_tensor_stays_whole_if_a_lone_device_reads_it_too)
{
    cr_expect_str_eq(parts_of_tensor(two_layers("relu", ", share: a", PAIR), "a.weight"), "[4, 8] [4, 8]");
    cr_expect_str_eq(parts_of_tensor(two_layers("relu", ", share: a, device: cpu:1", PAIR), "a.weight"),
                     "[8, 8]");
}

static void expect_refusal(const char *placement, const char *words)
{
    Error error;
    const char *model = arena_printf(test_arena(),
                                     "inputs: {x: {shape: [8]}}\nnet: [{op: linear, out_features: 8}]\n"
                                     "placement: {strategy: data, tensor_parallel: 2, %s}\n",
                                     placement);
    cr_assert_null(try_design(model, &error).blueprint);
    cr_expect(strstr(error.message, words), "%s", error.message);
}

Test(division, sets_must_be_full_and_alike)
{
    expect_refusal("devices: [cpu:0, cpu:1, cpu:2]", "takes the devices 2 at a time, but the run has 3");
    expect_refusal("devices: [cpu:0, cuda:0]", "differ in kind");
    expect_refusal("devices: [cpu:0, cpu:1*2]", "differ in weight");
}

Test(division, sharded_state_is_held_once_and_evenly)
{
    Design design = transformer(2, "devices: [cpu:0, cpu:1, cpu:2, cpu:3], strategy: sharded");
    const Budget *budgets = plan_budgets(test_arena(), design.blueprint, training_plan(design));
    double share = (double)net_parameter_count(design.blueprint->net) * sizeof(float) / 4;
    for (PlaceId place = 0; place < 4; place++) {
        cr_expect_float_eq(budgets[place].state_bytes, share, 0.01 * share);
        cr_expect_float_eq(budgets[place].optimizer_bytes, 2 * share, 0.02 * share);
    }
}
