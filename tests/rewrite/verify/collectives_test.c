/* Plans that leave their collectives to NCCL: what they cost, and what the verifier refuses. */
#include "graph/ops/collectives.h"

#include <dfrun/formula.h>

#include "graph/cluster.h"
#include "rewrite/auto/ring.h"
#include "rewrite/budget.h"
#include "rewrite/verify/verify.h"
#include "tests/plans/mutation.h"

#define TWO_BY_TWO "devices: [0/cuda:0, 0/cuda:1, 1/cuda:0, 1/cuda:1]"

static Design with_nccl(Design design, NcclScope scope)
{
    ((Blueprint *)design.blueprint)->nccl = scope;
    return design;
}

static Design small_design(const char *precision, const char *placement)
{
    return with_nccl(design_of("inputs: {x: {shape: [16]}, y: {classes: 16}}\n"
                               "net:\n"
                               "  - {op: linear, name: up, out_features: 512}\n"
                               "  - relu\n"
                               "  - {op: linear, name: down, out_features: 16}\n"
                               "  - {op: linear, name: logits, out_features: 16}\n"
                               "  - {op: cross_entropy, in: [logits, y]}\n"
                               "train: {batch_size: 8, precision: %s}\n"
                               "placement: {%s}\n",
                               precision, placement),
                     NCCL_EVERYWHERE);
}

static Plan *small_plan(void)
{
    return training_plan(small_design("fp32", "strategy: data, " TWO_BY_TWO));
}

static void assert_refused(const Plan *plan, const char *reason)
{
    Error error;
    cr_assert_not(verify_plan(plan, &error), "should say: %s", reason);
    assert_contains(error.message, reason);
}

/* Gives the node attributes of its own. */
static double *numbers_of(Node *node, const char *attribute)
{
    Setting *settings =
        arena_copy(test_arena(), node->settings, (size_t)node->op->attribute_count * sizeof *settings);
    Setting *setting = settings;
    while (setting->numbers != node_setting(node, attribute).numbers)
        setting++;
    double *numbers = arena_copy(test_arena(), setting->numbers, (size_t)setting->count * sizeof *numbers);
    setting->numbers = numbers;
    node->settings = settings;
    return numbers;
}

Test(nccl_plans, every_op_passes_the_verifier_whole_and_in_parts)
{
    static const char *const placements[] = {"strategy: data", "strategy: sharded",
                                             "strategy: data, tensor_parallel: 2",
                                             "strategy: pipeline, tensor_parallel: 2"};
    for (int k = 0; k < COUNT_OF(placements); k++) {
        const char *placement = arena_printf(test_arena(), "%s, " TWO_BY_TWO, placements[k]);
        Design design = with_nccl(every_op("microbatches: 2, precision: bf16", placement), NCCL_EVERYWHERE);
        Parts parts = parts_of(design, 1);
        Error error;
        cr_assert(parts_are_safe(design, parts, 1, &error), "%s: %s", placement, error.message);
        cr_assert_gt(count_nodes(parts.of[PLAN_TRAIN], &op_all_reduce), 0, "%s", placement);
    }
}

Test(nccl_plans, only_groups_within_the_scope_stay)
{
    Design design = small_design("fp32", "strategy: data, tensor_parallel: 2, " TWO_BY_TWO);
    cr_assert_gt(count_nodes(training_plan(design), &op_reduce_scatter), 0);
    Plan *plan = training_plan(with_nccl(design, NCCL_WITHIN_RANKS));
    cr_assert(count_nodes(plan, &op_all_reduce) > 0 && count_nodes(plan, &op_reduce_scatter) == 0);
    cr_assert_eq(count_nodes(training_plan(with_nccl(design, NCCL_NOWHERE)), &op_all_reduce), 0);
}

Test(nccl_plans, activations_travel_rounded_and_gradients_do_not)
{
    Plan *plan = training_plan(small_design("bf16", "strategy: data, tensor_parallel: 2, " TWO_BY_TWO));
    int rounded = 0;
    vec_each (const Node, node, plan->block.nodes)
        rounded += node->op == &op_all_reduce && node_input(&plan->block, node, 0)->type == TYPE_BF16;
    cr_assert_gt(rounded, 0);
    cr_assert_eq(node_input(&plan->block, find_node(plan, &op_reduce_scatter, 0), 0)->type, TYPE_F32);
}

Test(nccl_plans, traffic_and_time_are_a_rings)
{
    Design design = small_design("fp32", "strategy: data, " TWO_BY_TWO);
    Plan *plan = training_plan(design);
    double bytes = 4 * (double)trained_parameter_count(design.blueprint);
    cr_assert_float_eq(plan_budgets(test_arena(), design.blueprint, plan)[3].sent_bytes, 2 * bytes * 3 / 4,
                       100);

    ClusterDevice devices[] = {{.link = {1, 10}}, {.link = {1, 10}}, {.link = {1, 5}}, {.link = {1, 10}}};
    Cluster cluster = {.ranks = {(ClusterRank[]){{0, {7, 2}}, {1, {7, 2}}}, 2, 2}};
    RingCost cost =
        ring_cost(plan, find_node(plan, &op_all_gather, 0), &cluster, devices, (const Node *[2]){0});
    cr_assert_float_eq(cost.device_seconds, bytes / 2 / 5, 1e-6);
    cr_assert_float_eq(cost.rank_seconds, bytes / 2 / 2, 1e-6);
    cr_assert_float_eq(cost.latency, 1 + 7, 1e-6);
}

Test(nccl_plans, members_must_agree)
{
    Plan *plan = small_plan();
    numbers_of(find_node(plan, &op_all_reduce, 1), "operation")[0] = DFRUN_REDUCE_MAX;
    assert_refused(plan, "its first member, in its op or attributes");

    plan = small_plan();
    numbers_of(find_node(plan, &op_all_gather, 0) + 3, "bounds")[1]--;
    assert_refused(plan, "its first member, in its op or attributes");

    plan = small_plan();
    find_node(plan, &op_all_reduce, 1)->channel += 100;
    assert_refused(plan, "does not have its member on 1/cuda:0 beside it");

    plan = small_plan();
    find_node(plan, &op_all_gather, 0)->channel = find_node(plan, &op_all_reduce, 0)->channel;
    assert_refused(plan, "has no channel of its own");
}

Test(nccl_plans, every_member_must_have_a_term)
{
    Plan *plan = small_plan();
    find_node(plan, &op_reduce_scatter, 1)->in.count = 0;
    assert_refused(plan, "has no term");
}

Test(nccl_plans, members_must_be_distinct_gpus)
{
    static const double wrong[] = {-1, 4, 0x1p53, 2};
    for (int k = 0; k < COUNT_OF(wrong); k++) {
        Plan *plan = small_plan();
        numbers_of(find_node(plan, &op_all_reduce, 0), "members")[3] = wrong[k];
        assert_refused(plan, wrong[k] == 2 ? "names a member twice" : "no CUDA device");
    }
}

Test(nccl_plans, shards_must_fit_their_bounds)
{
    static const char *const attributes[] = {"sizes", "bounds"};
    for (int k = 0; k < COUNT_OF(attributes); k++) {
        Plan *plan = small_plan();
        numbers_of(find_node(plan, &op_reduce_scatter, 0), attributes[k])[1]++;
        assert_refused(plan, "has operands that do not fit");
    }
    Plan *plan = small_plan();
    Value *shard = &plan->block.values.items[find_node(plan, &op_all_gather, 1)->in.items[0]];
    cr_assert_gt(shard->offset--, 0);
    assert_refused(plan, "has operands that do not fit");
}

Test(nccl_plans, a_devices_collectives_must_follow_each_other)
{
    Plan *plan = training_plan(small_design("fp32", "strategy: sharded, " TWO_BY_TWO));
    int refusals = 0;
    vec_each (Node, node, plan->block.nodes) {
        vec_each (int, earlier, node->after) {
            int edge = *earlier;
            if (node->op != &op_all_gather || plan->block.nodes.items[edge].op != &op_all_reduce)
                continue;
            *earlier = node_rank(plan, node); /* its source tick */
            assert_refused(plan, "races with op");
            *earlier = edge;
            refusals++;
        }
    }
    cr_assert_gt(refusals, 0);
}

Test(nccl_plans, a_worker_survives_any_damage)
{
    Design design = small_design("bf16", "strategy: sharded, tensor_parallel: 2, " TWO_BY_TWO);
    Parts parts = parts_of(design, 1);
    int refusals = 0;
    for (uint64_t seed = 0; seed < 500; seed++) {
        Arena arena = {0};
        Parts damaged = copy_parts(&arena, parts, 1);
        mutate(&arena, damaged, seed);
        Error error;
        refusals += !parts_are_safe(design, damaged, 1, &error);
        arena_free(&arena);
    }
    cr_assert_gt(refusals, 100);
}
