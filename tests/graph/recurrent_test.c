/* LSTM and GRU: what they refuse, their parameters, and what they decompose into. */
#include "graph/decompose.h"
#include "graph/operands.h"
#include "tests/graph/nets.h"

static Net *net_of(const char *call, const char *operands)
{
    Error error;
    Net *net = try_op(call, operands, &error);
    cr_assert_not_null(net, "%s", error.message);
    return net;
}

Test(recurrent_ops, say_why_they_refuse_their_inputs)
{
    static const char *const cases[][3] = {
        {"lstm hidden_size=2", "[3]", "lstm needs samples of [length, features], but gets 'a' [3]"},
        {"gru hidden_size=2", "[3,4,5]", "put a reshape before it"},
        {"gru hidden_size=2", "9[3,4]", "put an embedding between them"},
        {"lstm hidden_size=2000000000", "[3,4]", "past the limit of 2^44 elements"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Error error;
        cr_assert_null(try_op(cases[k][0], cases[k][1], &error), "%s takes %s", cases[k][0], cases[k][1]);
        assert_contains(error.message, cases[k][2]);
    }
}

Test(recurrent_ops, have_pytorchs_parameters_and_give_their_final_states)
{
    const Net *net = net_of("gru hidden_size=4 num_layers=2 bidirectional=1", "[7,3]");
    Text text = {0};
    vec_each (const StateTensor, tensor, net->state) {
        text_printf(&text, "%s %s\n", tensor->name, format_shape(tensor->shape).text);
        cr_expect(tensor->init.kind == INIT_UNIFORM && tensor->init.scale == 0.5, "%s", tensor->name);
    }
    cr_expect_eq(net->state.count, 16);
    assert_contains(text_string(&text), "n.weight_ih_l0 [12, 3]\nn.weight_hh_l0 [12, 4]\nn.bias_ih_l0 [12]\n"
                                        "n.bias_hh_l0 [12]\nn.weight_ih_l0_reverse [12, 3]\n");
    assert_contains(text_string(&text), "n.bias_hh_l1 [12]\nn.weight_ih_l1_reverse [12, 8]\n");
    text_free(&text);
    cr_expect(shape_equal(net->block.values.items[net_find_value(net, "n")].shape, SHAPE(ROWS, 7, 8)));
    cr_expect(shape_equal(net->block.values.items[net_find_value(net, "n.h_n")].shape, SHAPE(ROWS, 8)));
}

Test(recurrent_ops, decompose_into_as_many_nodes_at_any_length_with_the_same_flops)
{
    static const int lengths[] = {2, 100000};
    int counts[2];
    for (int k = 0; k < 2; k++) {
        const Net *net = net_of("lstm hidden_size=4 num_layers=2 bidirectional=1",
                                label_printf("[%d,3]", lengths[k]).text);
        Block block = decompose_net(test_arena(), net, NULL, true, NULL);
        counts[k] = block.nodes.count;
        double flops = 0, expected = 2.0 * ROWS * lengths[k] * 2 * 16 * (3 + 4 + 8 + 4);
        vec_each (const Node, node, block.nodes)
            flops += node->op == &op_lstm_layer ? node_flops(&block, node) : 0;
        cr_expect_eq(flops, expected);
        cr_expect_eq(node_flops(&net->block, &vec_last(net->block.nodes)), expected);
    }
    cr_expect_eq(counts[0], counts[1]);
}

static void expect_every_size_to_be_checked(Block *block, const Node *node)
{
    Label fault;
    cr_assert(node_is_sound(block, node, &fault), "%s %s", node->op->name, fault.text);
    for (int k = 0; k < node->in.count + node->out.count; k++) {
        ValueId id = k < node->in.count ? node->in.items[k] : node->out.items[k - node->in.count];
        Shape *shape = &block->values.items[id].shape, sound = *shape;
        for (int dim = 0; dim <= sound.rank; dim++) {
            shape->dims[dim]++;
            shape->rank += dim == sound.rank;
            cr_expect(!node_is_sound(block, node, &fault), "%s takes %s as operand %d", node->op->name,
                      format_shape(*shape).text, k);
            *shape = sound;
        }
    }
}

Test(recurrent_ops, give_only_the_gradients_that_are_wanted_and_check_every_size)
{
    static const struct {
        bool wanted[5];
        int results;
    } forms[] = {{{true}, 1}, {{[4] = true}, 4}, {{true, true}, 5}};
    for (int k = 0; k < 2 * COUNT_OF(forms); k++) {
        const Net *net = net_of(k % 2 ? "gru hidden_size=4" : "lstm hidden_size=4", "[7,3]");
        Block block = decompose_net(test_arena(), net, NULL, true, NULL);
        Builder builder = builder_make(&block, NULL);
        Node layer = builder.source = block.nodes.items[1];
        ValueId dx[5];
        builder.wanted = forms[k / 2].wanted;
        layer.op->gradient(&builder, &layer, new_gradient(&builder, layer.out.items[0]), dx);
        cr_expect_eq(vec_last(block.nodes).out.count, forms[k / 2].results);
        expect_every_size_to_be_checked(&block, &layer);
        expect_every_size_to_be_checked(&block, &vec_last(block.nodes));
    }
}
