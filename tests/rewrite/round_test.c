/* Mixed precision on GPUs: which values become bf16, and when the weights' rounded copies are written. */
#include <string.h>

#include "rewrite/auto/net_cost.h"
#include "rewrite/budget.h"
#include "tests/plans/plans.h"

/* The net begins with h, a linear layer on x. */
static Design design_with(const char *nodes, const char *recipe, const char *placement)
{
    return design_of("inputs: {x: {shape: [4, 8]}, y: {classes: 8}, goal: {shape: [4, 8]}}\n"
                     "net: [{op: linear, name: h, in: x, out_features: 8}, %s]\n"
                     "train: {batch_size: 8, precision: bf16, %s}\n"
                     "placement: {%s}\n",
                     nodes, recipe, placement);
}

#define HEAD "{op: flatten, name: flat}, {op: linear, name: logits, out_features: 8}, " LOSS
#define LOSS "{op: cross_entropy, in: [logits, y]}"
#define GPU "devices: [cuda:0]"

/* Of the values that nodes use. `names` are separated by spaces. */
static void expect_type(const Plan *plan, ElementType type, const char *names)
{
    char *rest = arena_string(test_arena(), names);
    for (const char *name = strsep(&rest, " "); name; name = strsep(&rest, " ")) {
        int found = 0;
        vec_each (const Node, node, plan->block.nodes) {
            for (int k = 0; k < node->out.count; k++) {
                const Value *value = node_output(&plan->block, node, k);
                if (strcmp(value->name, name) != 0)
                    continue;
                cr_expect_eq(value->type, type, "%s is %s", name, type_name(value->type));
                found++;
            }
        }
        cr_expect_gt(found, 0, "nothing writes %s", name);
    }
}

static int count_bf16(const Plan *plan, DeviceKind kind)
{
    int count = 0;
    vec_each (const Value, value, plan->block.values)
        count += value->type == TYPE_BF16 && plan->places.items[value->place].kind == kind;
    return count;
}

Test(round, activations_and_their_gradients_are_bf16_but_no_sums)
{
    Design design = design_with("{op: layer_norm, name: norm}, {op: attention, name: mix, in: [norm, h, h], "
                                "num_heads: 2}, {op: mean, name: mean, dim: 1}, " HEAD,
                                "", GPU);
    const Plan *plan = training_plan(design);
    expect_type(plan, TYPE_BF16, "h norm mix logits logits.grad norm.grad h.grad");
    expect_type(plan, TYPE_F32, "x mix.logsumexp mean flat h.weight.grad norm.bias.grad");
}

Test(round, bf16_does_not_start_at_a_narrow_layer)
{
    Design design =
        design_of("inputs: {x: {shape: [2]}, y: {classes: 3}}\n"
                  "net: [{op: linear, name: few_terms, in: x, out_features: 8}, {op: linear, name: "
                  "few_outputs, out_features: 7},"
                  "      {op: linear, name: up, out_features: 8}, {op: linear, name: wide, out_features: 8},"
                  "      {op: linear, name: logits, out_features: 3}, " LOSS "]\n"
                  "train: {batch_size: 8, precision: bf16}\nplacement: {" GPU "}\n");
    const Plan *plan = training_plan(design);
    expect_type(plan, TYPE_F32, "few_terms few_outputs up");
    expect_type(plan, TYPE_BF16, "wide wide.weight.rounded logits");
    vec_each (const Value, value, plan->block.values)
        cr_expect(value->slot == NONE || value->type == TYPE_F32 ||
                      !strcmp(value->name, "wide.weight.rounded"),
                  "%s", value->name);
}

Test(round, what_the_host_gets_stays_f32)
{
    const Plan *plan = plan_at(design_with(HEAD, "", GPU), PLAN_PREDICT, STAGE_FINAL);
    expect_type(plan, TYPE_BF16, "h flat");
    expect_type(plan, TYPE_F32, "logits");
}

Test(round, indices_and_data_keep_their_digits)
{
    static const struct {
        const char *node;
        ElementType type;
    } cases[] = {
        {"op: formula, value: 'h * goal'", TYPE_BF16},
        {"op: formula, value: 'h if goal > 0 else 0'", TYPE_BF16},
        {"op: formula, value: 'goal if h > 0 else 0'", TYPE_F32},
        {"op: formula, value: '1001 * floor(h)'", TYPE_F32},
        {"op: formula, value: 'sin(goal)'", TYPE_F32},
        {"op: concat, in: [h, h]", TYPE_BF16},
        {"op: concat, in: [h, goal]", TYPE_F32},
        {"op: lstm, hidden_size: 4", TYPE_F32},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Label nodes = label_printf("{name: it, %s}, " HEAD, cases[k].node);
        expect_type(plan_at(design_with(nodes.text, "", GPU), PLAN_EVAL, STAGE_FINAL), cases[k].type, "it");
    }
}

Test(round, a_mean_loss_is_f32_from_the_last_product_on)
{
    const Plan *plan =
        training_plan(design_with("{op: linear, name: last, out_features: 8}, {op: softmax, name: p}, "
                                  "{op: formula, name: term, value: '-goal * log(1 - p)'}, mean_loss",
                                  "", GPU));
    expect_type(plan, TYPE_F32, "last p");
    expect_type(plan, TYPE_BF16, "h h.grad");
}

Test(round, a_prediction_is_f32_from_the_last_product_on)
{
    Design design =
        design_with("{op: linear, name: last, out_features: 8}, {op: add, name: moved, in: [last, goal]}, "
                    "{op: slice, name: part, dim: 1, start: 0, end: 2}, {op: flatten, name: result}",
                    "", GPU);
    const Plan *plan = plan_at(design, PLAN_PREDICT, STAGE_FINAL);
    expect_type(plan, TYPE_F32, "last moved part result");
    expect_type(plan, TYPE_BF16, "h");
}

Test(round, rows_travel_in_bf16_only_between_gpus)
{
    static const struct {
        const char *placement;
        ElementType type;
    } cases[] = {{GPU ", pin: {h: opencl:0}", TYPE_BF16},
                 {"devices: [0/cuda:0], pin: {h: 1/cuda:0}", TYPE_BF16},
                 {GPU ", pin: {h: [cuda:1, cuda:2]}", TYPE_BF16},
                 {GPU ", pin: {h: cpu}", TYPE_F32},
                 {GPU ", pin: {h: [cpu, cuda:1]}", TYPE_F32}};
    for (int k = 0; k < COUNT_OF(cases); k++) {
        const Plan *plan = training_plan(design_with(HEAD, "", cases[k].placement));
        cr_expect_eq(node_input(&plan->block, find_node(plan, &op_flatten, NONE), 0)->type, cases[k].type,
                     "%s", cases[k].placement);
        expect_type(plan, TYPE_BF16, "logits");
    }
}

Test(round, leaves_fp32_the_cpu_and_other_plugins_alone)
{
    device_kind_add("npu");
    const Plan *plan = training_plan(design_with(HEAD, "", "devices: [cpu, npu, cuda], strategy: data"));
    cr_expect_gt(count_bf16(plan, DEVICE_CUDA), 0);
    cr_expect_eq(count_bf16(plan, DEVICE_CPU) + count_bf16(plan, (DeviceKind)device_kind_find("npu")), 0);
    cr_expect_eq(count_bf16(training_plan(every_op("", GPU)), DEVICE_CUDA), 0);
}

static bool is_rounded_copy(const Value *value)
{
    return value->type == TYPE_BF16 && value->slot != NONE;
}

/* The tensors whose copies the load plan writes, in order. */
static const char *copied_weights(Design design)
{
    const char *names = "";
    const Plan *plan = plan_at(design, PLAN_LOAD, STAGE_FINAL);
    vec_each (const Node, node, plan->block.nodes) {
        const Value *copy = node->op == &op_assign ? node_output(&plan->block, node, 0) : NULL;
        if (copy && is_rounded_copy(copy))
            names = arena_printf(test_arena(), "%s%s on %s; ", names,
                                 design.blueprint->state.items[copy->state].name,
                                 plan_place_name(plan, copy->place).text);
    }
    return names;
}

Test(round, only_factors_have_copies_and_only_where_they_are_multiplied)
{
    Design design = design_of("inputs: {ids: {shape: [8], classes: 8}, y: {shape: [8], classes: 8}}\n"
                              "net:\n"
                              "  - {op: embedding, name: table, in: ids, embedding_dim: 8, device: cuda:1}\n"
                              "  - {op: layer_norm, device: cuda:0}\n"
                              "  - {op: gru, hidden_size: 8}\n"
                              "  - {op: conv1d, name: conv, out_channels: 8, kernel_size: 1}\n"
                              "  - {op: linear, name: logits, out_features: 8, bias: false, share: table}\n"
                              "  - " LOSS "\n"
                              "train: {batch_size: 2, precision: bf16}\nplacement: {" GPU "}\n");
    cr_expect_str_eq(copied_weights(design), "table.weight on cuda:0; conv.weight on cuda:0; ");
    const Plan *plan = training_plan(design);
    const Value *filters = node_input(&plan->block, find_node(plan, &op_conv2d, NONE), 1);
    cr_expect(is_rounded_copy(filters) && filters->base != NONE);
    cr_expect_eq(node_input(&plan->block, find_node(plan, &op_embedding, NONE), 1)->type, TYPE_F32);
}

typedef enum { COPY_OLD, COPY_STALE, COPY_RENEWED } CopyState;

/* Follows the plan's order, which the verifier has shown to be the only one for any slot. Returns how many
 * copies are renewed. */
static int check_copies(Design design, const Plan *plan)
{
    const Block *block = &plan->block;
    CopyState *states = arena_new(test_arena(), CopyState, design.blueprint->slot_count);
    vec_each (const Node, node, block->nodes) {
        for (int k = 0; k < node->in.count; k++) {
            const Value *value = node_input(block, node, k);
            cr_assert(!is_rounded_copy(value) || states[value->slot] != COPY_RENEWED, "%s", value->name);
        }
        for (int k = 0; k < node->out.count; k++) {
            const Value *value = node_output(block, node, k);
            int slot = is_rounded_copy(value) ? value->slot : rounded_slot(design.blueprint, value->slot);
            if (slot == NONE)
                continue;
            cr_assert(is_rounded_copy(value) ? states[slot] == COPY_STALE : states[slot] != COPY_RENEWED,
                      "%s", value->name);
            states[slot] = is_rounded_copy(value) ? COPY_RENEWED : COPY_STALE;
        }
    }
    int renewed = 0;
    for (int slot = 0; slot < design.blueprint->slot_count; slot++) {
        cr_assert_neq(states[slot], COPY_STALE);
        renewed += states[slot] == COPY_RENEWED;
    }
    return renewed;
}

Test(round, each_copy_is_renewed_once_after_its_last_reader_and_its_masters_last_change)
{
    static const char *const placements[] = {
        GPU, "devices: [cuda:0, opencl:0, cpu], strategy: data",
        "ranks: 5, devices: [cuda:0, cuda:1], strategy: data",
        "ranks: 2, devices: [cuda:0, cuda:1], strategy: pipeline",
        "devices: [0/cuda:0, 1/cuda:0], strategy: data, pin: {second: 1/cpu, logits: [1/cuda:1, 0/cuda:0]}"};
    for (int k = 0; k < 2 * COUNT_OF(placements); k++) {
        Design design =
            every_op(k % 2 ? "precision: bf16, microbatches: 2, clip_grad_norm: 1" : "precision: bf16",
                     placements[k / 2]);
        int loaded = check_copies(design, plan_at(design, PLAN_LOAD, STAGE_FINAL));
        cr_expect_gt(loaded, 0);
        cr_expect_eq(check_copies(design, training_plan(design)), loaded);
        cr_expect_eq(check_copies(design, plan_at(design, PLAN_EVAL, STAGE_FINAL)), 0);
        cr_expect_eq(count_bf16(plan_at(design, PLAN_SAVE, STAGE_FINAL), DEVICE_CUDA), 0);
        for (int rank = 1; rank < design.blueprint->ranks; rank++) {
            Error error;
            cr_expect(parts_are_safe(design, parts_of(design, rank), rank, &error), "%s", error.message);
        }
    }
}

Test(round, a_frozen_weight_is_rounded_only_when_it_is_loaded)
{
    Design design = design_with(HEAD, "freeze: [h]", GPU);
    cr_expect_str_eq(copied_weights(design), "h.weight on cuda:0; logits.weight on cuda:0; ");
    const Plan *plan = training_plan(design);
    cr_expect_eq(count_nodes(plan, &op_assign), 1);
    cr_expect(is_rounded_copy(node_input(&plan->block, find_node(plan, &op_linear, NONE), 1)));
}

Test(round, budgets_count_both_a_weight_and_its_copy)
{
    enum { FACTORS = 8 * 8 + 32 * 8, BIASES = 8 + 8 };
    Design design = design_with(HEAD, "", GPU);
    for (PlanKind kind = PLAN_TRAIN; kind <= PLAN_PREDICT; kind++) {
        const Plan *plan = plan_at(design, kind, STAGE_FINAL);
        const Budget *budgets = plan_budgets(test_arena(), design.blueprint, plan);
        cr_expect_eq(budgets[find_node(plan, &op_linear, NONE)->place].state_bytes, 6 * FACTORS + 4 * BIASES);
    }
}

static double expected_activation_bytes(const char *precision, DeviceKind kind)
{
    Design design = design_of("inputs: {x: {shape: [16]}, y: {classes: 16}}\n"
                              "net: [{op: linear, out_features: 512, repeat: 4},"
                              " {op: linear, name: logits, out_features: 16}, " LOSS "]\n"
                              "train: {precision: %s}\n",
                              precision);
    NetCost cost;
    Error error;
    cr_assert(net_cost_open(test_arena(), design.blueprint, &design.model->placement,
                            (PlanRequest){.kind = PLAN_TRAIN}, &cost, &error));
    return cost_of_segments(cost_table(&cost, (CostKey){kind, .set_size = 1}), 0, cost.segments.count)
        .saved_bytes;
}

Test(round, the_search_expects_half_the_activations_on_a_gpu)
{
    double whole = expected_activation_bytes("fp32", DEVICE_CUDA);
    cr_expect_float_eq(whole, 4.0 * 512 * sizeof(float), 256);
    cr_expect_float_eq(expected_activation_bytes("bf16", DEVICE_CUDA) / whole, 0.5, 0.02);
    cr_expect_float_eq(expected_activation_bytes("bf16", DEVICE_CPU) / whole, 1, 0.02);
}
