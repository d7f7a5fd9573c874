/* How a decomposition takes a node's place. What each computes is checked in tests/devices/. */
#include "graph/decompose.h"

#include "graph/inference.h"
#include "tests/graph/nets.h"

static bool infer_three(Inference *inference)
{
    declare_result(inference, "again", inference->shape);
    declare_result(inference, "input", inference->shape);
    return true;
}

static void decompose_three(Builder *builder, const Node *node, ValueId *y)
{
    ValueId doubled = emit_formula(builder, node->in, "x: 2 * x");
    y[0] = y[1] = emit_op(builder, &op_softplus, NULL, VALUES(doubled), shape_of(builder, doubled));
    y[2] = node->in.items[0];
}

static const Op three_results = {
    "three", "", ROLE_LAYER, ONE_INPUT, .infer = infer_three, .decompose = decompose_three};

/* "y=op(x)" for each node after the input. */
static const char *describe(const Block *block)
{
    const char *text = "";
    for (const Node *node = block->nodes.items + 1; node < block->nodes.items + block->nodes.count; node++)
        text = arena_printf(test_arena(), "%s %s=%s(%s)", text, node_output(block, node, 0)->name,
                            node->op->name, node->in.count ? node_input(block, node, 0)->name : "");
    return text + 1;
}

Test(decompose, writes_each_result_even_one_that_is_an_input_or_another_result)
{
    Net *net = net_with("[4]");
    LayerCall call = call_of(net, "n", "relu", "a");
    call.op = &three_results;
    add_call(net, call);
    cr_assert_neq(net_find_value(net, "n.input"), NONE);
    Block block = decompose_net(test_arena(), net, NULL, false, NULL);
    cr_assert_str_eq(describe(&block),
                     "n.map=map(a) n=softplus(n.map) n.again=identity(n) n.input=identity(a)");
}

Test(decompose, gives_training_its_own_form)
{
    Error error;
    const Net *net = try_op("noise distribution=1", "[4]", &error);
    Block evaluation = decompose_net(test_arena(), net, NULL, false, NULL),
          training = decompose_net(test_arena(), net, NULL, true, NULL);
    cr_expect_str_eq(describe(&evaluation), "n=map()");
    cr_expect_str_eq(describe(&training), "step=input() n=uniform(step)");
}

/* A back end may have a kernel for it, which evaluation then uses. */
Test(decompose, keeps_an_op_without_a_gradient_rule_outside_training)
{
    Error error;
    const Net *net = try_op("average", "[4] [4]", &error);
    Block evaluation = decompose_net(test_arena(), net, NULL, false, NULL),
          training = decompose_net(test_arena(), net, NULL, true, NULL);
    cr_expect_str_eq(describe(&evaluation), "b=input() n=average(a)");
    cr_expect_str_eq(describe(&training), "b=input() n.add=add(a) n=scale(n.add)");
}
