/* What the collectives cost, in messages, rounds and bytes, and that an all-reduce gives every device the
 * same sum. */
#include <math.h>

#include "base/random.h"
#include "rewrite/budget.h"
#include "tests/plans/plans.h"

typedef struct {
    int ranks, devices; /* on each rank */
    int ranks_per_machine;
} Topology;

static const Topology clusters[] = {
    {1, 3, 1},  {1, 8, 1},  {1, 13, 1}, {3, 1, 1},   {5, 1, 1},  {6, 2, 1},  {7, 3, 1},
    {16, 1, 1}, {17, 2, 1}, {64, 1, 1}, {16, 1, 16}, {11, 2, 4}, {32, 8, 1}, {64, 1, 8},
};

static Label describe(Topology cluster)
{
    return label_printf("%d ranks of %d devices, %d on a machine", cluster.ranks, cluster.devices,
                        cluster.ranks_per_machine);
}

static int count_devices(Topology cluster)
{
    return cluster.ranks * cluster.devices;
}

static int count_machines(Topology cluster)
{
    return (int)divide_up(cluster.ranks, cluster.ranks_per_machine);
}

static int machine_of(Design design, PlaceId place)
{
    return design.blueprint->machine_of_rank[design.blueprint->places.items[place].rank];
}

/* Ranks go round the machines, so neighbours do not share one. */
static Design spread_over(Topology cluster, const char *model)
{
    const char *devices = "cuda:0";
    for (int k = 1; k < cluster.devices; k++)
        devices = arena_printf(test_arena(), "%s, cuda:%d", devices, k);
    return on_machines(
        design_of("%s\ntrain: {batch_size: %d}\nplacement: {ranks: %d, devices: [%s], strategy: data}", model,
                  2 * count_devices(cluster), cluster.ranks, devices),
        count_machines(cluster));
}

static const char normed_net[] = "inputs: {x: {shape: [4]}, y: {shape: [4]}}\n"
                                 "net: [{op: batch_norm, in: x, name: norm}, {op: mse_loss, in: [norm, y]}]";

static const char wide_net[] = "inputs: {x: {shape: [1000]}, y: {shape: [1000]}}\n"
                               "net: [{op: linear, name: a, in: x, out_features: 1000, repeat: 6},\n"
                               "      {op: mse_loss, in: [a, y]}]";
static const double WIDE_NET_BYTES = 6.0 * (1000 * 1000 + 1000) * sizeof(float);

/* How a value came about, if it is a sum of batch norm's terms. */
typedef struct {
    uint64_t formula;     /* differs if any term, or the order of the additions, does */
    uint64_t terms;       /* does not depend on the order */
    int moves, crossings; /* on the longest way: between any devices, and between machines */
} Origin;

static Origin origin_of_sum(const Origin *origins, IntVec terms)
{
    Origin sum = {0};
    vec_each (const int, id, terms) {
        Origin term = origins[*id];
        sum = (Origin){hash_bytes(sum.formula, &term.formula, sizeof term.formula), sum.terms + term.terms,
                       (int)max_i64(sum.moves, term.moves), (int)max_i64(sum.crossings, term.crossings)};
    }
    return sum;
}

static uint64_t term_of(PlaceId place)
{
    return hash_bytes(1, &place, sizeof place);
}

/* By value of a plan whose copies are not yet split. */
static const Origin *trace_origins(Design design, const Block *block)
{
    Origin *origins = arena_new(test_arena(), Origin, block->values.count);
    vec_each (const Node, node, block->nodes) {
        if (node->op == &op_batch_norm_sums)
            origins[node->out.items[0]] = (Origin){term_of(node->place), .terms = term_of(node->place)};
        if (node->op == &op_accumulate)
            origins[node->out.items[0]] = origin_of_sum(origins, node->in);
        for (int k = 0; node->op == &op_copy && k < node->in.count; k++) {
            Origin *origin = &origins[node->out.items[k]];
            *origin = origins[node->in.items[k]];
            origin->moves++;
            origin->crossings +=
                machine_of(design, node_input(block, node, k)->place) != machine_of(design, node->place);
        }
    }
    return origins;
}

static int rounds_for(int members, int fan)
{
    return members == 1 ? 0 : 1 + rounds_for((int)divide_up(members, fan), fan);
}

Test(small_sums, reach_every_device_by_one_formula_in_logarithmic_rounds)
{
    for (const Topology *cluster = clusters; cluster < clusters + COUNT_OF(clusters); cluster++) {
        Design design = spread_over(*cluster, normed_net);
        const Plan *plan = plan_at(design, PLAN_TRAIN, STAGE_COPIES);
        const Origin *origins = trace_origins(design, &plan->block);
        uint64_t formula = origins[find_node(plan, &op_batch_norm_apply, NONE)->in.items[1]].formula,
                 terms = 0;
        for (PlaceId place = 0; place < count_devices(*cluster); place++)
            terms += term_of(place);
        int across = rounds_for(count_machines(*cluster), 4);
        int within = rounds_for(cluster->ranks_per_machine, 4) + rounds_for(cluster->devices, 8);
        cr_expect_eq(count_nodes(plan, &op_batch_norm_apply), count_devices(*cluster));
        vec_each (const Node, node, plan->block.nodes) {
            if (node->op != &op_batch_norm_apply)
                continue;
            Origin sum = origins[node->in.items[1]];
            cr_assert(sum.formula == formula && sum.terms == terms, "%s", describe(*cluster).text);
            cr_assert_leq(sum.crossings, across, "%s", describe(*cluster).text);
            cr_assert_leq(sum.moves, across + 2 * within, "%s", describe(*cluster).text);
        }
    }
}

Test(small_sums, cost_no_device_more_than_a_few_messages_a_round)
{
    for (const Topology *cluster = clusters; cluster < clusters + COUNT_OF(clusters); cluster++) {
        const Plan *plan = training_plan(spread_over(*cluster, normed_net));
        int *messages = arena_new(test_arena(), int, plan->places.count);
        int rounds = rounds_for(count_machines(*cluster), 4) + rounds_for(cluster->ranks_per_machine, 4);
        vec_each (const Node, node, plan->block.nodes)
            if (node->op == &op_recv && node->phase == PHASE_FORWARD)
                cr_assert_leq(++messages[node->place], 3 * rounds, "%s", describe(*cluster).text);
    }
}

Test(gradients, cost_each_device_and_each_machine_about_twice_the_parameters)
{
    for (const Topology *cluster = clusters; cluster < clusters + COUNT_OF(clusters); cluster++) {
        Design design = spread_over(*cluster, wide_net);
        const Plan *plan = training_plan(design);
        const Budget *budgets = plan_budgets(test_arena(), design.blueprint, plan);
        for (PlaceId place = 0; place < plan->places.count; place++) {
            Budget budget = budgets[place];
            cr_assert(budget.sent_bytes > WIDE_NET_BYTES &&
                          fmax(budget.sent_bytes, budget.received_bytes) < 2.1 * WIDE_NET_BYTES,
                      "%s: %.0f and %.0f", describe(*cluster).text, budget.sent_bytes, budget.received_bytes);
            cr_assert_lt(budget.optimizer_bytes, 1.02 * 2 * WIDE_NET_BYTES / count_devices(*cluster));
        }
        double *leaving = arena_new(test_arena(), double, count_machines(*cluster));
        vec_each (const Node, node, plan->block.nodes) {
            int machine = machine_of(design, node->place);
            if (node->op != &op_send || design.blueprint->machine_of_rank[node->peer] == machine)
                continue;
            for (int k = 0; k < node->in.count; k++)
                leaving[machine] += (double)value_bytes(node_input(&plan->block, node, k));
            cr_assert_lt(leaving[machine], 2.3 * WIDE_NET_BYTES, "%s", describe(*cluster).text);
        }
    }
}

Test(loading, sends_few_copies_of_the_weights_from_any_device)
{
    Design design = spread_over((Topology){64, 1, 1}, wide_net);
    bool *weights = arena_new(test_arena(), bool, design.blueprint->state.count);
    for (int state = 0; state < design.blueprint->net->state.count; state++)
        weights[state] = true;
    Error error;
    const Plan *plan =
        plan_build(design.blueprint, (PlanRequest){PLAN_LOAD, .tensors = weights}, STAGE_FINAL, &error);
    cr_assert(plan, "%s", error.message);
    const Budget *budgets = plan_budgets(test_arena(), design.blueprint, plan);
    for (PlaceId place = 0; place < plan->places.count; place++) {
        cr_expect_leq(budgets[place].sent_bytes, 3 * rounds_for(64, 4) * WIDE_NET_BYTES);
        cr_expect_eq(budgets[place].received_bytes, place ? WIDE_NET_BYTES : 0);
    }
}

Test(plans, move_a_table_of_100_gb_in_little_memory)
{
    Design design =
        design_of("inputs: {id: {shape: [4], classes: 100_000_000}, y: {shape: [4, 256]}}\n"
                  "net: [{op: embedding, name: e, embedding_dim: 256}, {op: mse_loss, in: [e, y]}]\n"
                  "train: {optimizer: {type: sgd, momentum: 0}}\n"
                  "placement: {strategy: sharded, devices: [cpu:0], ranks: 4}");
    const bool all[] = {true, true, true, true};
    const PlanRequest requests[] = {{PLAN_LOAD, .tensors = all},
                                    {PLAN_SAVE, .tensors = all},
                                    {PLAN_LOAD, .tensors = all, .is_drawn = all},
                                    {PLAN_SAVE, .tensors = all, .shares_folder = all}};
    cr_assert(design.blueprint->state.count == 1 && moving_bytes(design.blueprint) <= 24 << 20);
    for (int k = 0; k < COUNT_OF(requests); k++) {
        Error error;
        const Plan *plan = plan_build(design.blueprint, requests[k], STAGE_FINAL, &error);
        cr_assert(plan, "%s", error.message);
        const Budget *budgets = plan_budgets(test_arena(), design.blueprint, plan);
        for (PlaceId place = 0; place < plan->places.count; place++)
            cr_expect_leq(budgets[place].working_bytes, moving_bytes(design.blueprint));
        cr_expect_eq(count_nodes(plan, &op_send) == 0, requests[k].is_drawn || requests[k].shares_folder);
    }
}

Test(plans, grow_no_faster_than_the_devices)
{
    static const char deep_net[] =
        "inputs: {x: {shape: [512]}, y: {shape: [512]}}\n"
        "blocks: {unit: {net: [{op: linear, out_features: 512}, batch_norm, relu]}}\n"
        "net: [{op: unit, name: a, in: x, repeat: 16}, {op: mse_loss, in: [a, y]}]";
    static const PlanKind kinds[] = {PLAN_TRAIN, PLAN_EVAL, PLAN_LOAD, PLAN_SAVE};
    Design few = spread_over((Topology){3, 8, 1}, deep_net),
           many = spread_over((Topology){30, 8, 1}, deep_net);
    for (int k = 0; k < COUNT_OF(kinds); k++) {
        int small = plan_at(few, kinds[k], STAGE_FINAL)->block.nodes.count;
        int large = plan_at(many, kinds[k], STAGE_FINAL)->block.nodes.count;
        cr_expect_leq(large, 11 * small, "%s: %d ops, then %d", plan_kind_name(kinds[k]), small, large);
    }
}
