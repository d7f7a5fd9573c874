/* Good plans, broken in one way at a time. */
#include "rewrite/verify/verify.h"

#include "tests/plans/plans.h"

static Plan *small_plan(void)
{
    return training_plan(design_of("%s", read_whole("tests/rewrite/golden/model.yaml", NULL)));
}

static void assert_refused(const Plan *plan, const char *reason)
{
    Error error;
    cr_assert_not(verify_plan(plan, &error), "should say: %s", reason);
    cr_assert_eq(error.status, STATUS_DEVICE);
    assert_contains(error.message, reason);
}

static NodeId id_of(const Plan *plan, const Node *node)
{
    return (NodeId)(node - plan->block.nodes.items);
}

static Value *value_at(const Plan *plan, ValueId id)
{
    return &plan->block.values.items[id];
}

static bool drop_edge(Node *node, NodeId earlier)
{
    int at = ints_find(node->after, earlier);
    if (at != NONE)
        node->after.items[at] = node->after.items[--node->after.count];
    return at != NONE;
}

Test(verifier, refuses_a_value_on_another_device)
{
    Plan *plan = small_plan();
    find_node(plan, &op_linear, 0)->place = 1;
    assert_refused(plan, "which is on 0/cpu:0");
}

Test(verifier, refuses_a_copy_between_ranks)
{
    Plan *plan = plan_at(design_of("%s", read_whole("tests/rewrite/golden/model.yaml", NULL)), PLAN_TRAIN,
                         STAGE_COPIES);
    assert_refused(plan, "copy on 1/cpu:0, uses 'hidden[0:2]', which is on 0/cpu:0");
}

Test(verifier, refuses_a_value_that_is_not_yet_written)
{
    Plan *plan = small_plan();
    find_node(plan, &op_reduce, 1)->in.items[0] = find_node(plan, &op_map, 1)->out.items[0];
    assert_refused(plan, "reads 'head.grad' before it is written");
}

Test(verifier, refuses_a_value_that_is_written_twice)
{
    Plan *plan = small_plan();
    Node *gradient = find_node(plan, &op_map, 1);
    gradient->out.items[0] = gradient->in.items[0];
    assert_refused(plan, "writes 'head' a second time");
}

Test(verifier, refuses_a_stray_write_to_state)
{
    Plan *plan = small_plan();
    find_node(plan, &op_linear_grad_weight, 1)->out.items[0] = find_node(plan, &op_linear, 1)->in.items[1];
    assert_refused(plan, "may not change the state 'head.weight'");
}

Test(verifier, refuses_an_update_that_may_overtake_a_reader)
{
    Plan *plan = small_plan();
    cr_assert(drop_edge(find_node(plan, &op_sgd_update, 1),
                        id_of(plan, find_node(plan, &op_linear_grad_input, 1))));
    assert_refused(plan, "races with op");
}

Test(verifier, refuses_a_view_that_sticks_out)
{
    Plan *plan = small_plan();
    value_at(plan, find_node(plan, &op_recv, 1)->out.items[0])->offset += 9;
    assert_refused(plan, "does not lie within");
}

Test(verifier, refuses_operands_that_a_kernel_would_overrun)
{
    Plan *plan = small_plan();
    value_at(plan, find_node(plan, &op_linear, 1)->out.items[0])->shape.dims[0]--;
    assert_refused(plan, "do not fit each other or its attributes: [3, 8] [1, 8] -> [2, 1]");
}

Test(verifier, refuses_a_recv_of_another_channel)
{
    Plan *plan = small_plan();
    find_node(plan, &op_recv, 1)->channel++;
    assert_refused(plan, "has no recv at its position");
}

Test(verifier, refuses_a_shared_channel)
{
    Plan *plan = small_plan();
    Node *send = find_node(plan, &op_send, 1);
    send[0].channel = send[1].channel = find_node(plan, &op_send, 0)->channel;
    assert_refused(plan, "has no channel of its own");
}

Test(verifier, refuses_a_wrong_peer)
{
    Plan *plan = small_plan();
    find_node(plan, &op_send, 0)->peer = 0;
    assert_refused(plan, "do not name each other's ranks");
}

Test(verifier, refuses_a_send_of_another_size)
{
    Plan *plan = small_plan();
    find_node(plan, &op_send, 0)->in.items[0] = find_node(plan, &op_linear, 0)->in.items[0];
    assert_refused(plan, "of another type or size");
}

Test(verifier, refuses_an_edge_that_runs_backward)
{
    Plan *plan = small_plan();
    Node *node = find_node(plan, &op_linear, 0);
    vec_push(test_arena(), &node->after, id_of(plan, find_node(plan, &op_sink_tick, 0)));
    assert_refused(plan, "which is not before it");
}

Test(verifier, refuses_an_edge_from_another_ranks_tick)
{
    Plan *plan = small_plan();
    find_node(plan, &op_recv, 1)->after.items[0] = id_of(plan, find_node(plan, &op_source_tick, 0));
    assert_refused(plan, "of another rank");
}

Test(verifier, refuses_a_missing_or_second_tick)
{
    Plan *plan = small_plan();
    plan->block.nodes.count--;
    assert_refused(plan, "rank 1 has 0 of sink_tick");
    plan = small_plan();
    block_add_node(&plan->block, *find_node(plan, &op_source_tick, 0));
    assert_refused(plan, "rank 0 has 2 of source_tick");
}

Test(verifier, refuses_an_output_after_the_sink)
{
    Plan *plan = small_plan();
    cr_assert(drop_edge(find_node(plan, &op_sink_tick, 1), id_of(plan, find_node(plan, &op_output, 1))));
    assert_refused(plan, "output of 'error' on 1/cpu:0, does not come before its rank's sink tick");
}

/* Rank 0 takes the first input, rank 1 has two devices, and rank 2 takes a late input. Rank 3 has the loss
 * and no data, so its output would seem to be in order through its recv alone. */
static Design asymmetric_pipeline(void)
{
    return design_of("inputs: {x: {shape: [4]}, late: {shape: [5]}}\n"
                     "net:\n"
                     "  - {op: linear, name: a, in: x, out_features: 6, device: 0/cpu}\n"
                     "  - {op: linear, name: b, out_features: 5, device: [1/cpu:0, 1/cpu:1]}\n"
                     "  - {op: add, name: c, in: [b, late], device: 2/cpu}\n"
                     "  - {op: linear, name: d, out_features: 5, device: 3/cpu}\n"
                     "  - {op: mse_loss, in: [d, c]}\n"
                     "train: {batch_size: 6, microbatches: 2}\n");
}

/* By node: whether the rank's own edges lead to it from `start`. */
static bool *reached_from(const Plan *plan, NodeId start)
{
    bool *is_reached = arena_new(test_arena(), bool, plan->block.nodes.count);
    is_reached[start] = true;
    for (NodeId id = start; id < plan->block.nodes.count; id++)
        vec_each (const int, earlier, plan->block.nodes.items[id].after)
            is_reached[id] |= is_reached[*earlier];
    return is_reached;
}

static int cut_off_tick(Plan *plan, NodeId tick)
{
    int count = 0;
    vec_each (Node, node, plan->block.nodes)
        count += drop_edge(node, tick);
    return count;
}

Test(verifier, a_late_ranks_output_needs_that_ranks_own_tick)
{
    for (PlanKind kind = PLAN_TRAIN; kind <= PLAN_EVAL; kind++) {
        Plan *plan = plan_at(asymmetric_pipeline(), kind, STAGE_FINAL);
        cr_assert_eq(plan->ranks, 4);
        vec_each (const Node, node, plan->block.nodes) {
            if (node->op == &op_input && node_int(node, "from") == FEED_DATA)
                cr_assert(node_rank(plan, node) == 0 || node_rank(plan, node) == 2);
            if (node->op == &op_output && node_int(node, "to") == RESULT_METRIC)
                cr_assert_eq(node_rank(plan, node), 3);
        }
        NodeId tick = id_of(plan, find_node(plan, &op_source_tick, 3));
        NodeId output = id_of(plan, find_node(plan, &op_output, 3));
        cr_assert(reached_from(plan, tick)[output]);

        cr_assert_gt(cut_off_tick(plan, tick), 0);
        cr_assert_not(reached_from(plan, tick)[output]);
        assert_refused(plan, "on 3/cpu:0, does not wait for its own rank's source tick");
    }
}

Test(verifier, every_edge_from_a_source_tick_is_needed)
{
    Design design = asymmetric_pipeline();
    int edges[4] = {0};
    for (NodeId id = 0, count = training_plan(design)->block.nodes.count; id < count; id++) {
        Plan *plan = training_plan(design);
        Node *node = &plan->block.nodes.items[id];
        int rank = node_rank(plan, node);
        if (!drop_edge(node, id_of(plan, find_node(plan, &op_source_tick, rank))))
            continue;
        edges[rank] += node->op == &op_recv;
        assert_refused(plan, label_printf("op %d, %s", id, node->op->name).text);
    }
    for (int rank = 0; rank < COUNT_OF(edges); rank++)
        cr_expect_gt(edges[rank], 0, "no recv of rank %d waits for its tick", rank);
}

Test(verifier, an_idle_rank_still_has_its_ticks)
{
    Plan *plan = training_plan(every_op("", "devices: [0/cpu, 2/cpu]"));
    const Node *sink = find_node(plan, &op_sink_tick, 1);
    cr_assert_eq(sink->after.count, 1);
    cr_assert_eq(sink->after.items[0], id_of(plan, find_node(plan, &op_source_tick, 1)));
}
