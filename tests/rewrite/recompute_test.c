/* What the pass `recomputed` keeps and copies, and what `auto` picks. tests/cli has the equal bits. */
#include <math.h>
#include <string.h>

#include "rewrite/auto/recomputation.h"
#include "tests/plans/plans.h"

static Design transformer(int layers, const char *recipe, const char *placement)
{
    return design_of("inputs: {x: {shape: [256, 64]}, y: {shape: [256, 64]}}\n"
                     "blocks:\n"
                     "  layer:\n"
                     "    net:\n"
                     "      - {op: layer_norm, name: first}\n"
                     "      - {op: linear, name: qkv, out_features: 192}\n"
                     "      - {op: attention, num_heads: 4}\n"
                     "      - {op: linear, name: out, out_features: 64}\n"
                     "      - {op: add, name: half, in: [x, out]}\n"
                     "      - {op: layer_norm, name: second}\n"
                     "      - {op: linear, name: up, out_features: 256}\n"
                     "      - gelu\n"
                     "      - {op: linear, name: down, out_features: 64}\n"
                     "      - {op: add, name: whole, in: [half, down]}\n"
                     "net:\n"
                     "  - {op: layer, name: h, in: x, repeat: %d}\n"
                     "  - {op: mse_loss, in: [h, y]}\n"
                     "train: {batch_size: 64, %s}\n"
                     "placement: {%s}\n",
                     layers, recipe, placement);
}

static Design chain(int layers, const char *unit, const char *recompute)
{
    return design_of("inputs: {x: {shape: [64, 32]}, y: {shape: [64, 32]}}\n"
                     "blocks: {unit: {net: [%s]}}\n"
                     "net: [{op: unit, name: h, in: x, repeat: %d}, {op: mse_loss, in: [h, y]}]\n"
                     "train: {batch_size: 256}\n"
                     "placement: {recompute: %s}\n",
                     unit, layers, recompute);
}

static int count_copies(const Plan *plan, const char *pattern)
{
    int count = 0;
    vec_each (const Node, node, plan->block.nodes)
        count += node->is_recomputed && pattern_matches(pattern, node->name);
    return count;
}

static const Budget *budgets_of(Design design)
{
    return plan_budgets(test_arena(), design.blueprint, training_plan(design));
}

Test(recompute, all_keeps_only_the_residual_stream)
{
    enum { LAYERS = 24 };
    const double stream = sizeof(float) * 64 * 256 * 64;
    Design all = transformer(LAYERS, "", "recompute: all");
    cr_expect_gt(budgets_of(transformer(LAYERS, "", "recompute: none"))->saved_bytes, 15 * LAYERS * stream);
    cr_expect_leq(budgets_of(all)->saved_bytes, (LAYERS + 2) * stream);
    const Plan *plan = training_plan(all);
    cr_expect_eq(count_copies(plan, "*.attention"), LAYERS);
    /* A layer's last product only leads to a checkpoint. */
    cr_expect_leq(count_copies(plan, "*.down") + count_copies(plan, "*.out"), LAYERS + 1);
}

Test(recompute, a_chain_needs_the_square_root_of_its_memory)
{
    const char *unit = "{op: linear, out_features: 32}, tanh";
    const double activation = sizeof(float) * 256 * 64 * 32;
    for (int layers = 16; layers <= 256; layers *= 4)
        cr_expect_leq(budgets_of(chain(layers, unit, "all"))->activation_bytes,
                      (2 * sqrt(layers) + 4) * activation, "%d layers", layers);
}

/* Their gradients' kernels follow each other without a gap, and must not draw all copies to the first. */
Test(recompute, residual_units_are_made_again_one_after_another)
{
    const char *unit = "{op: linear, out_features: 32}, batch_norm, relu, {op: linear, out_features: 32},"
                       "{op: batch_norm, name: main}, {op: add, in: [x, main]}, relu";
    cr_expect_lt(budgets_of(chain(16, unit, "all"))->activation_bytes,
                 0.35 * budgets_of(chain(16, unit, "none"))->activation_bytes);
}

Test(recompute, a_recurrent_layer_gives_up_its_gates_even_if_its_result_is_kept)
{
    const char *unit = "{op: lstm, hidden_size: 32}";
    cr_expect_lt(budgets_of(chain(8, unit, "all"))->activation_bytes,
                 0.4 * budgets_of(chain(8, unit, "none"))->activation_bytes);
}

Test(recompute, patterns_name_what_is_copied)
{
    const Plan *plan = training_plan(transformer(4, "", "recompute: ['*.gelu']"));
    cr_expect(count_copies(plan, "*.gelu") == 4 && count_copies(plan, "*") == 4);
    plan = training_plan(transformer(4, "", "recompute: [h.1]"));
    cr_expect_eq(count_copies(plan, "h.1.attention"), 1);
    cr_expect_eq(count_copies(plan, "h.1"), count_copies(plan, "*"));
}

Test(recompute, frozen_layers_below_the_trained_ones_run_once)
{
    const Plan *plan = training_plan(transformer(4, "freeze: [h.0, h.1]", "recompute: all"));
    cr_expect_eq(count_copies(plan, "h.0") + count_copies(plan, "h.1"), 0);
    cr_expect_eq(count_copies(plan, "*.attention"), 2);
}

Test(recompute, nothing_more_travels)
{
    static const char *const placements[] = {"strategy: pipeline", "strategy: data, tensor_parallel: 2"};
    for (int k = 0; k < COUNT_OF(placements); k++) {
        const Budget *budgets[2];
        for (int all = 0; all < 2; all++)
            budgets[all] = budgets_of(transformer(4, "microbatches: 2",
                                                  label_printf("devices: [cpu:0, cpu:1], %s, recompute: %s",
                                                               placements[k], all ? "all" : "none")
                                                      .text));
        cr_expect_eq(budgets[1]->sent_bytes, budgets[0]->sent_bytes, "%s", placements[k]);
        cr_expect_lt(budgets[1]->saved_bytes, 0.4 * budgets[0]->saved_bytes, "%s", placements[k]);
    }
}

/* The first device is to give up this part of what it saves; the others have room. */
static FittedPlan fit(Design design, double part)
{
    const Plan *plan = training_plan(design);
    FittedPlan fitted = {plan, plan_budgets(test_arena(), design.blueprint, plan)};
    ClusterDevice *devices = arena_new(test_arena(), ClusterDevice, plan->places.count);
    for (PlaceId place = 0; place < plan->places.count; place++)
        devices[place] = typical_device(plan->places.items[place]);
    devices->memory = budget_bytes(fitted.budgets) - part * fitted.budgets->saved_bytes;
    Error error;
    cr_assert(fit_by_recomputing((Blueprint *)design.blueprint, devices, &fitted, &error), "%s",
              error.message);
    cr_expect_eq(fitted.fits, budget_bytes(fitted.budgets) <= devices->memory);
    return fitted;
}

Test(recompute, auto_takes_the_cheapest_bytes_first_and_no_more_than_it_needs)
{
    cr_expect_eq(count_copies(fit(transformer(8, "", ""), 0).plan, "*"), 0);
    FittedPlan little = fit(transformer(8, "", ""), 0.1), much = fit(transformer(8, "", ""), 0.75);
    cr_assert(little.fits && much.fits);
    cr_expect_eq(count_nodes(little.plan, &op_linear), 8 * 4);
    cr_expect_leq(count_copies(little.plan, "*"), 16);
    cr_expect_eq(count_copies(much.plan, "*.gelu"), 8);
    cr_expect_lt(count_copies(much.plan, "*.attention"), 8);
}

Test(recompute, auto_leaves_alone_a_stage_that_fits_and_a_plan_that_cannot)
{
    FittedPlan fitted =
        fit(transformer(8, "microbatches: 4", "devices: [cpu:0, cpu:1], strategy: pipeline"), 0.4);
    cr_assert(fitted.fits);
    vec_each (const Node, node, fitted.plan->block.nodes)
        cr_assert(!node->is_recomputed || node->place == 0);

    Design design = transformer(8, "", "");
    fitted = fit(design, 0.99);
    cr_expect(!fitted.fits && fitted.least_bytes && !design.blueprint->recomputed_layers);
    cr_expect_eq(count_copies(fitted.plan, "*"), 0);
}
