/* What the passes promise beyond safety: who works on which rows, and what that costs. */
#include <math.h>
#include <string.h>

#include "base/map.h"
#include "base/random.h"
#include "rewrite/budget.h"
#include "rewrite/partition/cuts.h"
#include "tests/plans/plans.h"

static Design wide_net(int batch_size, const char *placement)
{
    return design_of("inputs: {x: {shape: [256]}, y: {shape: [256]}}\n"
                     "net:\n"
                     "  - {op: linear, name: a, in: x, out_features: 256}\n"
                     "  - {op: linear, name: b, out_features: 256}\n"
                     "  - {op: mse_loss, in: [b, y]}\n"
                     "train: {batch_size: %d, optimizer: {type: adam}}\n"
                     "placement: {%s}\n",
                     batch_size, placement);
}

static const double WIDE_NET_BYTES = 2.0 * (256 * 256 + 256) * sizeof(float);

static const Budget *budgets_of(Design design)
{
    return plan_budgets(test_arena(), design.blueprint, training_plan(design));
}

/* "0:0-3 1:3-5": the place and the rows of each forward node of a layer. */
static const char *rows_of(Design design, const char *layer)
{
    const Plan *plan = training_plan(design);
    const char *text = "";
    vec_each (const Node, node, plan->block.nodes)
        if (node->op == &op_linear && strcmp(node->name, layer) == 0)
            text = arena_printf(test_arena(), "%s %d:%d-%d", text, node->place, (int)node->first_row,
                                (int)(node->first_row + node_output(&plan->block, node, 0)->shape.dims[0]));
    return *text ? text + 1 : text;
}

Test(shards, go_as_evenly_as_they_can_or_by_weight)
{
    cr_expect_str_eq(rows_of(wide_net(7, "devices: [cpu:0, cpu:1, cpu:2]"), "a"), "0:0-3 1:3-5 2:5-7");
    cr_expect_str_eq(rows_of(wide_net(8, "devices: [cpu:0*3, cpu:1]"), "a"), "0:0-6 1:6-8");
}

Test(shards, that_are_empty_cost_their_device_nothing)
{
    Design design = wide_net(2, "devices: [cpu:0, cpu:1, cpu:2]");
    cr_expect_str_eq(rows_of(design, "b"), "0:0-1 1:1-2");
    Budget idle = budgets_of(design)[2];
    cr_expect(idle.state_bytes == 0 && idle.working_bytes == 0 && idle.received_bytes == 0 &&
              idle.flops == 0);
}

Test(shards, cover_each_row_once_whatever_the_microbatches)
{
    for (int microbatches = 1; microbatches <= 6; microbatches++) {
        Design design = every_op(label_printf("microbatches: %d", microbatches).text,
                                 "devices: [cpu:0, cpu:1*2, cpu:2, cpu:3, cpu:4]");
        design.unrolls = true;
        const Plan *plan = training_plan(design);
        int covered[12] = {0};
        vec_each (const Node, node, plan->block.nodes)
            for (int row = 0;
                 node->op == &op_linear && row < node_output(&plan->block, node, 0)->shape.dims[0]; row++)
                covered[node->first_row + row]++;
        for (int row = 0; row < COUNT_OF(covered); row++)
            cr_expect_eq(covered[row], 1, "row %d, with %d microbatches", row, microbatches);
    }
}

Test(copies, serve_every_reader_on_a_device)
{
    const Plan *plan = plan_at(design_of("inputs: {x: {shape: [4]}}\n"
                                         "net:\n"
                                         "  - {op: relu, name: C}\n"
                                         "  - {op: tanh, name: a, in: C, device: cpu:1}\n"
                                         "  - {op: silu, name: b, in: C, device: cpu:1}\n"
                                         "  - {op: add, in: [a, b, C]}\n"),
                               PLAN_PREDICT, STAGE_FINAL);
    cr_assert_eq(count_nodes(plan, &op_copy), 1);
    cr_assert_str_eq(node_output(&plan->block, find_node(plan, &op_copy, 0), 0)->name, "C-cpu1");
}

Test(copies, take_no_element_to_a_device_twice)
{
    static const char *const placements[] = {
        "devices: [cpu:0, cpu:1, cpu:2]",
        "devices: [cpu:0, cpu:1, cpu:2], strategy: pipeline",
        "devices: [cpu:0, cpu:1], pin: {turned: [cpu:1, cpu:0*2, cpu:2], sums: cpu:2, less: [cpu:2, cpu:0]}",
    };
    for (int k = 0; k < COUNT_OF(placements); k++) {
        const Plan *plan = training_plan(every_op("microbatches: 2", placements[k]));
        const Block *block = &plan->block;
        Map moved = {0};
        vec_each (const Node, node, block->nodes) {
            for (int n = 0; node->op == &op_copy && n < node->in.count; n++) {
                const Value *source = node_input(block, node, n);
                for (int at = 0; source->place != node->place && at < shape_elements(source->shape); at++) {
                    int64_t key[] = {value_root(block, node->in.items[n]), source->offset + at, node->place};
                    if (map_get_bytes(&moved, key, sizeof key) != NONE)
                        cr_assert_fail("%s: '%s' is copied twice", placements[k], source->name);
                    map_put_bytes(test_arena(), &moved, key, sizeof key, 0);
                }
            }
        }
        cr_expect_gt(moved.count, 0);
    }
}

/* A device sends the gradients that it does not own, and the weights that it does to all others. */
Test(data_parallel, traffic_stays_under_twice_the_parameters)
{
    for (int devices = 2; devices <= 16; devices *= 2) {
        const Budget *budgets = budgets_of(wide_net(32, label_printf("ranks: %d", devices).text));
        for (int place = 0; place < devices; place++) {
            cr_expect_geq(budgets[place].sent_bytes, 0.99 * WIDE_NET_BYTES);
            cr_expect_lt(budgets[place].sent_bytes, 2 * WIDE_NET_BYTES, "with %d devices", devices);
            cr_expect_lt(budgets[place].received_bytes, 2 * WIDE_NET_BYTES, "with %d devices", devices);
        }
    }
}

Test(data_parallel, optimizer_state_is_held_once_and_evenly)
{
    for (int devices = 1; devices <= 5; devices++) {
        const Budget *budgets = budgets_of(wide_net(32, label_printf("ranks: %d", devices).text));
        double total = 0;
        for (int place = 0; place < devices; place++) {
            cr_expect_eq(budgets[place].state_bytes, WIDE_NET_BYTES);
            cr_expect_leq(budgets[place].optimizer_bytes, 1.01 * 2 * WIDE_NET_BYTES / devices);
            total += budgets[place].optimizer_bytes;
        }
        cr_expect_eq(total, 2 * WIDE_NET_BYTES);
    }
}

Test(budget, counts_the_gates_that_each_recurrent_layer_keeps)
{
    enum { LAYERS = 3, STATES_BYTES = sizeof(float) * 8 * 100 * 16 };
    Design design = design_of("inputs: {x: {shape: [100, 2]}}\nnet: [{op: lstm, hidden_size: 16, num_layers: "
                              "%d}, mean_loss]\ntrain: {batch_size: 8}\n",
                              LAYERS);
    cr_expect_geq(budgets_of(design)->working_bytes, LAYERS * 6 * STATES_BYTES);
    cr_expect_lt(budgets_of(design)->working_bytes, (LAYERS + 2) * 6 * STATES_BYTES);
}

Test(pipeline, memory_does_not_grow_with_the_microbatches)
{
    static const char *const devices[] = {"cpu:0, cpu:1", "0/cpu, 1/cpu, 2/cpu",
                                          "cpu:0, cpu:1, cpu:2, cpu:3"};
    for (int k = 0; k < COUNT_OF(devices); k++) {
        const Budget *few = budgets_of(pipeline_of(12, devices[k], 16)),
                     *many = budgets_of(pipeline_of(12, devices[k], 64));
        for (int place = 0; place < k + 2; place++) {
            cr_expect_gt(few[place].working_bytes, 0);
            cr_expect_leq(many[place].working_bytes, 1.1 * few[place].working_bytes, "%s: stage %d",
                          devices[k], place);
        }
    }
}

Test(pipeline, stages_get_equal_work)
{
    const Budget *budgets = budgets_of(pipeline_of(12, "cpu:0, cpu:1, cpu:2", 4));
    for (int place = 1; place < 3; place++)
        cr_expect_float_eq(budgets[place].flops / budgets[0].flops, 1, 0.15);
}

/* Six residual blocks of unequal halves, each masked by a value that follows from data. */
static Design residual_pipeline(const char *more_layers, const char *placement)
{
    return design_of("inputs: {x: {shape: [512]}, y: {shape: [512]}}\n"
                     "blocks:\n"
                     "  residual:\n"
                     "    inputs: [x, mask]\n"
                     "    net: [{op: layer_norm, in: x}, {op: linear, name: up, out_features: 2048}, relu,\n"
                     "          {op: linear, name: down, out_features: 512}, {op: mul, in: [down, mask]},\n"
                     "          {op: add, in: [x, mul]}]\n"
                     "net:\n"
                     "  - {op: sigmoid, name: soft, in: y}\n"
                     "  - {op: scale, name: mask, factor: 2}\n"
                     "  - {op: residual, name: body, in: [x, mask], repeat: 6}\n"
                     "  - {op: mse_loss, in: [body, y]}\n%s"
                     "train: {batch_size: 8, microbatches: 2}\n"
                     "placement: {strategy: pipeline, %s}\n",
                     more_layers, placement);
}

Test(pipeline, only_the_residual_stream_and_its_gradient_cross)
{
    for (int stages = 2; stages <= 6; stages++) {
        const Budget *budgets = budgets_of(residual_pipeline("", label_printf("ranks: %d", stages).text));
        for (int place = 1; place < stages; place++)
            cr_expect_float_eq(budgets[place].received_bytes / (8.0 * 512 * sizeof(float)),
                               place < stages - 1 ? 2 : 1, 0.01, "stage %d of %d", place, stages);
    }
}

Test(pipeline, with_more_stages_than_blocks_cuts_within_them)
{
    const Budget *budgets = budgets_of(residual_pipeline("", "ranks: 12"));
    for (int place = 0; place < 12; place++)
        cr_expect_gt(budgets[place].flops, 8 * 2 * 512 * 2048, "stage %d", place);
}

Test(pipeline, counts_no_pruned_node_as_work)
{
    const Budget *budgets = budgets_of(
        residual_pipeline("  - {op: linear, name: unread, in: body, out_features: 100000}\n", "ranks: 2"));
    cr_expect_float_eq(budgets[0].flops / budgets[1].flops, 1, 0.1);
}

Test(pipeline, each_stage_makes_what_follows_from_data_unless_that_is_pinned)
{
    cr_expect_eq(
        count_nodes(plan_at(residual_pipeline("", "ranks: 3"), PLAN_TRAIN, STAGE_PLACED), &op_sigmoid), 3);
    Design pinned = residual_pipeline("", "ranks: 3, pin: {soft: 1/cpu}");
    cr_expect_eq(count_nodes(plan_at(pinned, PLAN_TRAIN, STAGE_PLACED), &op_sigmoid), 1);
}

static StageLoad summed_work(const void *context, int stage, int begin, int end)
{
    const double *before = context;
    return (StageLoad){.work = (before[end] - before[begin]) / (1 + stage % 2)};
}

/* The reference tries every cut. */
static double least_bottleneck(const double *before, int stage, int stages, int begin, int count)
{
    if (stage == stages - 1)
        return summed_work(before, stage, begin, count).work;
    double least = INFINITY;
    for (int end = begin + 1; end <= count - (stages - 1 - stage); end++)
        least = fmin(least, fmax(summed_work(before, stage, begin, end).work,
                                 least_bottleneck(before, stage + 1, stages, end, count)));
    return least;
}

Test(pipeline, its_slowest_stage_is_as_fast_as_any_cut_makes_it)
{
    enum { COUNT = 16, MOST_STAGES = 5 };
    Segment segments[COUNT] = {0};
    for (uint64_t seed = 0; seed < 200; seed++) {
        double before[COUNT + 1] = {0}, slowest = 0;
        for (int k = 0; k < COUNT; k++)
            before[k + 1] = before[k] + 1 + (double)random_below(seed, (uint64_t)k, 20);
        int stages = 1 + (int)(seed % MOST_STAGES), bounds[MOST_STAGES + 1];
        cr_assert(
            cut_stages(&(CutProblem){{segments, COUNT, COUNT}, stages, summed_work, before, 1}, bounds));
        cr_assert(bounds[0] == 0 && bounds[stages] == COUNT);
        for (int stage = 0; stage < stages; stage++) {
            cr_assert_lt(bounds[stage], bounds[stage + 1]);
            slowest = fmax(slowest, summed_work(before, stage, bounds[stage], bounds[stage + 1]).work);
        }
        cr_expect_float_eq(slowest, least_bottleneck(before, 0, stages, 0, COUNT), 0.2, "seed %d", (int)seed);
    }
}

Test(pins, on_an_input_alone_are_refused)
{
    static const char model[] =
        "inputs: {image: {shape: [4]}}\nnet: [{op: linear, name: fc, out_features: 2}]\n";
    Error error;
    cr_assert_null(
        try_design(label_printf("%splacement: {pin: {image: cpu:1}}", model).text, &error).blueprint);
    cr_expect_eq(error.status, STATUS_USAGE);
    assert_contains(error.message, "the input 'image' cannot be pinned");
    assert_contains(error.message, "such as 'fc'");
    const Blueprint *all = design_of("%splacement: {pin: {'*': cpu:1}}", model).blueprint;
    cr_expect_eq(all->places.items[all->shares[1].items[0].place].index, 1);
}
