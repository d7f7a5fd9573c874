/* Plans with loops, against the same plans unrolled. tests/engine/ runs them. */
#include "graph/dump/dump.h"
#include "rewrite/auto/simulate.h"
#include "rewrite/budget.h"
#include "rewrite/verify/verify.h"
#include "tests/plans/plans.h"

static const char *const placements[] = {
    "",
    "ranks: 5",
    "ranks: 3, strategy: sharded, recompute: all",
    "ranks: 4, strategy: pipeline",
    "devices: [cpu:0, cpu:1, cpu:2], strategy: pipeline",
    "devices: [cuda:0, cuda:1, cuda:2, cuda:3], strategy: pipeline, tensor_parallel: 2",
};

/* The loss's divisor needs `weight`, so the prelude has a node with rows. */
static Design net_with(const char *first, int rows, int microbatches, const char *placement)
{
    return design_of("inputs: {x: {shape: [64]}, y: {classes: 4}}\n"
                     "data: {train: {synthetic: 8}}\n"
                     "blocks: {layer: {net: [{op: linear, out_features: 64}, tanh]}}\n"
                     "net:\n"
                     "  - %s\n"
                     "  - {op: layer, repeat: 8}\n"
                     "  - dropout\n"
                     "  - {op: linear, name: logits, out_features: 4}\n"
                     "  - {op: formula, name: weight, value: y + 1}\n"
                     "  - {op: cross_entropy, in: [logits, y, weight]}\n"
                     "train: {batch_size: %d, microbatches: %d}\n"
                     "placement: {%s}\n",
                     first, rows, microbatches, placement);
}

static Design net_of(int microbatches, const char *placement)
{
    return net_with("batch_norm", 32 * microbatches, microbatches, placement);
}

static Design unrolled(Design design)
{
    design.unrolls = true;
    return design;
}

Test(loops, a_plans_size_does_not_grow_with_the_microbatches)
{
    static const PlanKind kinds[] = {PLAN_TRAIN, PLAN_EVAL, PLAN_PREDICT};
    for (int k = 0; k < COUNT_OF(placements); k++) {
        for (int kind = 0; kind < COUNT_OF(kinds); kind++) {
            const Plan *few = plan_at(net_of(64, placements[k]), kinds[kind], STAGE_FINAL);
            const Plan *many = plan_at(net_of(1024, placements[k]), kinds[kind], STAGE_FINAL);
            cr_expect(few->block.nodes.count == many->block.nodes.count &&
                          few->block.values.count == many->block.values.count,
                      "%s: %d ops, then %d", placements[k], few->block.nodes.count, many->block.nodes.count);
        }
    }
}

/* By row, how often the first input is fed. */
static void count_feeds(const Plan *plan, int *fed)
{
    for (NodeId id = 0; id < plan->block.nodes.count; id++) {
        const Node *node = &plan->block.nodes.items[id];
        if (node->op != &op_input || node_int(node, "from") != FEED_DATA || node_int(node, "index") != 0)
            continue;
        const PlanLoop *loop = loop_around(plan, id);
        for (int iteration = 0; iteration < node_repeats(plan, id); iteration++)
            for (int64_t row = 0; row < node_output(&plan->block, node, 0)->shape.dims[0]; row++)
                fed[node->first_row + (loop ? iteration * loop->rows : 0) + row]++;
    }
}

Test(loops, each_row_is_fed_once_whatever_the_counts)
{
    enum { ROWS = 67 };
    for (int microbatches = 1; microbatches <= ROWS; microbatches += 3) {
        Design design =
            net_with("identity", ROWS, microbatches, "devices: [cpu:0, cpu:1], strategy: pipeline");
        const Plan *plan = training_plan(design);
        int larger = ROWS % microbatches, fed[ROWS] = {0};
        cr_expect_eq(plan->loop_count, 2 * ((larger >= 8) + (microbatches - larger >= 8)), "%d",
                     microbatches);
        count_feeds(plan, fed);
        for (int row = 0; row < ROWS; row++)
            cr_expect_eq(fed[row], 1, "row %d in %d microbatches", row, microbatches);
    }
}

static double predicted_seconds(const Plan *plan, double rate)
{
    Cluster cluster = {0};
    for (int rank = 0; rank < plan->ranks; rank++)
        vec_push(test_arena(), &cluster.ranks, (ClusterRank){rank, {50e-6, rate}});
    vec_each (const Place, place, plan->places)
        vec_push(test_arena(), &cluster.devices, typical_device(*place));
    return simulate_step(plan, &cluster, cluster.devices.items);
}

Test(loops, predictions_count_every_iteration)
{
    for (int k = 0; k < COUNT_OF(placements); k++) {
        Design design = net_of(40, placements[k]);
        const Plan *plan = training_plan(design), *reference = training_plan(unrolled(design));
        for (int is_slow = 0; is_slow < 2; is_slow++) {
            double rate = is_slow ? 1e6 : 1e12, seconds = predicted_seconds(reference, rate);
            cr_expect_float_eq(predicted_seconds(plan, rate), seconds, 0.03 * seconds, "%s: %g s, not %g",
                               placements[k], predicted_seconds(plan, rate), seconds);
        }
        const Budget *is = plan_budgets(test_arena(), design.blueprint, plan);
        const Budget *should_be = plan_budgets(test_arena(), design.blueprint, reference);
        for (PlaceId place = 0; place < plan->places.count; place++) {
            cr_expect_float_eq(is[place].flops, should_be[place].flops, 1e-3 * should_be[place].flops);
            cr_expect_eq(is[place].sent_bytes, should_be[place].sent_bytes, "%s: place %d", placements[k],
                         place);
            cr_expect_leq(is[place].working_bytes, 1.5 * should_be[place].working_bytes,
                          "%s: place %d: %g, not %g", placements[k], place, is[place].working_bytes,
                          should_be[place].working_bytes);
        }
    }
}

static int count_loops_with_weight(const char *op)
{
    return training_plan(
               design_of(
                   "inputs: {x: {shape: [4, 4]}}\n"
                   "net: [{op: linear, name: terms, out_features: 4}, {in: [x, x], name: weight, op: %s},\n"
                   "      {op: mean_loss, in: [terms, weight]}]\n"
                   "train: {batch_size: 16, microbatches: 16}\n",
                   op))
        ->loop_count;
}

Test(loops, a_plan_stays_unrolled_rather_than_repeat_a_product_for_its_prelude)
{
    cr_expect_eq(count_loops_with_weight("mul"), 2);
    cr_expect_eq(count_loops_with_weight("matmul"), 0);
}

static const char *dump_of(const Plan *plan, DumpView view)
{
    Text text = {0};
    Error error;
    cr_assert(dump_view(plan, view, &text, &error), "%s", error.message);
    const char *copy = arena_string(test_arena(), text_string(&text));
    text_free(&text);
    return copy;
}

Test(loops, a_dump_shows_the_count_and_finds_any_microbatch)
{
    DumpView view = WHOLE_DUMP(DUMP_TEXT);
    view.microbatch = 500;
    const char *text = dump_of(training_plan(net_of(1000, "")), view);
    assert_contains(text, " run 997 times, in steps of 1 microbatch and 32 rows\n");
    assert_contains(text, "= dropout_apply(");
    assert_contains(text, "  # x997\n");
    assert_contains(dump_of(training_plan(net_of(1000, "")), WHOLE_DUMP(DUMP_JSON)), "\"count\": 997");
    assert_contains(dump_of(plan_at(net_of(1000, ""), PLAN_TRAIN, STAGE_EXPANDED), WHOLE_DUMP(DUMP_TEXT)),
                    "# loop: 996 microbatches have no ops of their own");
}

/* Its second loop is the main one. */
static Plan *pipeline_plan(void)
{
    Plan *plan = training_plan(net_of(16, "ranks: 2, strategy: pipeline"));
    cr_assert_eq(plan->loop_count, 2);
    return plan;
}

static void assert_refused(const Plan *plan, const char *reason)
{
    Error error;
    cr_assert_not(verify_plan(plan, &error), "should say: %s", reason);
    assert_contains(error.message, reason);
}

static Node *first_in_body(const Plan *plan, const Op *op)
{
    Node *node = &plan->block.nodes.items[plan->loops[1].begin];
    while (node->op != op)
        node++;
    return node;
}

Test(loops, the_verifier_refuses_a_body_that_is_not_one_period)
{
    for (int change = -2; change <= 2; change += 1 + (change == -1)) {
        Plan *plan = pipeline_plan();
        plan->loops[1].end += change;
        assert_refused(plan, "loop");
        plan = pipeline_plan();
        plan->loops[1].begin += change;
        assert_refused(plan, "loop");
    }
    Plan *plan = pipeline_plan();
    plan->loops[1].rows++;
    assert_refused(plan, "does not keep to the period of its loop");
    plan = pipeline_plan();
    plan->loops[1].end = plan->block.nodes.count - 1;
    assert_refused(plan, "belongs to none of its microbatches");
    plan = pipeline_plan();
    plan->loops[1].begin = plan->loops[0].begin;
    assert_refused(plan, "impossible bounds");
}

Test(loops, the_verifier_refuses_a_body_that_reads_the_step_without_its_rows)
{
    Plan *plan = pipeline_plan();
    Node *dropout = first_in_body(plan, &op_dropout_apply), *early = find_node(plan, &op_dropout_apply, NONE);
    dropout->in.items[1] = early->in.items[1];
    vec_push(test_arena(), &dropout->after, (NodeId)(early - plan->block.nodes.items));
    assert_refused(plan, "leaves 'step' for a loop, which cannot hand it on");
}

Test(loops, a_worker_refuses_rows_past_the_batch)
{
    Design design = net_of(16, "devices: [1/cpu]");
    Parts parts = parts_of(design, 1);
    Error error;
    cr_assert(parts_are_safe(design, parts, 1, &error), "%s", error.message);
    Plan *part = parts.of[PLAN_EVAL];
    part->loops[0].count += 2;
    for (NodeId id = part->loops[0].end; id < part->block.nodes.count; id++)
        if (part->block.nodes.items[id].microbatch != NONE)
            part->block.nodes.items[id].microbatch += 2;
    cr_assert_not(parts_are_safe(design, parts, 1, &error));
    assert_contains(error.message, "asks for rows outside the batch");
}
