#include "tests/plans/plans.h"

static Design language_model(int rows, int classes, const char *more, const char *placement)
{
    return design_of("inputs: {x: {shape: [1024, 8]}, y: {shape: [1024], classes: %d}}\n"
                     "net:\n"
                     "  - {op: linear, out_features: 8}\n"
                     "  - {op: linear, name: head, out_features: %d}\n"
                     "  - {op: cross_entropy, name: loss, in: [head, y]}\n"
                     "%s"
                     "train: {batch_size: %d}\n"
                     "placement: {%s}\n",
                     classes, classes, more, rows, placement);
}

static int count_absorbing(Design design)
{
    return count_nodes(plan_at(design, PLAN_TRAIN, STAGE_PRUNED), &op_linear_cross_entropy);
}

Test(absorb, a_loss_takes_a_wide_layer_that_only_it_reads_on_the_same_cpus)
{
    cr_expect_eq(count_absorbing(language_model(2, 50000, "", "")), 1);
    cr_expect_eq(count_absorbing(language_model(2, 1000, "", "")), 0);
    cr_expect_eq(count_absorbing(language_model(2, 50000, "  - {op: accuracy, in: [head, y]}\n", "")), 0);
    cr_expect_eq(count_absorbing(language_model(2, 50000, "", "pin: {loss: cpu:1}")), 0);
    cr_expect_eq(count_absorbing(language_model(16, 50000, "", "devices: [cuda:0]")), 0);
    cr_expect_eq(
        count_nodes(plan_at(language_model(2, 50000, "", ""), PLAN_PREDICT, STAGE_FINAL), &op_linear), 2);
}

Test(absorb, a_cpu_does_so_in_bf16_too)
{
    cr_expect_eq(count_absorbing(design_of("inputs: {x: {shape: [8]}, y: {classes: 3000}}\n"
                                           "net: [{op: linear, name: head, out_features: 3000},\n"
                                           "  {op: cross_entropy, in: [head, y]}]\n"
                                           "train: {batch_size: 2, precision: bf16}\n")),
                 1);
}

Test(absorb, a_gpu_makes_very_many_logits_in_pieces)
{
    static const PlanKind kinds[] = {PLAN_TRAIN, PLAN_EVAL};
    for (int k = 0; k < COUNT_OF(kinds); k++) {
        const Plan *plan =
            plan_at(language_model(16, 150000, "", "devices: [cuda:0]"), kinds[k], STAGE_FINAL);
        cr_expect_eq(count_nodes(plan, &op_cross_entropy), 10);
        vec_each (const Node, node, plan->block.nodes)
            for (int output = 0; output < node->out.count; output++)
                cr_expect_leq(shape_elements(node_output(&plan->block, node, output)->shape), 1 << 28);
    }
}
