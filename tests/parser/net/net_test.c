/* Nodes: names, inputs, repeat, if, share, init and outputs. */
#include <math.h>

#include "tests/parser/models.h"

static const char frame[] = INPUTS "net: [@]";

Test(nodes, are_named_after_their_op_around_the_names_in_use)
{
    static const Case cases[] = {
        {"relu, relu, relu", "relu(x)[4] relu_1(relu)[4] relu_2(relu_1)[4]"},
        {"relu, relu, {op: tanh, name: relu_1}", "relu(x)[4] relu_2(relu)[4] relu_1(relu_2)[4]"},
        {"{op: relu, name: stem.0}", "stem.0(x)[4]"},
    };
    check_nodes(frame, cases, COUNT_OF(cases));
}

Test(nodes, read_the_last_node_that_has_rows)
{
    static const Case cases[] = {
        {"relu, {op: tanh, in: x}, {op: add, in: [relu, tanh]}", "relu(x)[4] tanh(x)[4] add(relu,tanh)[4]"},
        {"relu, {op: l1_loss, in: [relu, x]}, tanh", "relu(x)[4] l1_loss(relu,x) tanh(relu)[4]"},
        {"{op: parameter, name: p, shape: 4}, relu, {op: mul, in: [relu, p]}",
         "p() relu(x)[4] mul(relu,p)[4]"},
    };
    check_nodes(frame, cases, COUNT_OF(cases));
}

Test(nodes, are_checked)
{
    static const Case cases[] = {
        {"", "'net' needs at least one node"},
        {"[relu]", "a node is an op's name or a mapping with 'op', not a list"},
        {"sigmiod", "m.yaml:2:7: there is no op or block 'sigmiod'; did you mean 'sigmoid'?"},
        {"relu_grad", "there is no op or block 'relu_grad'"},
        {"{name: a}", "this node has no 'op'"},
        {"linear: {out_features: 2}", "write {op: linear, ATTRIBUTE: VALUE, ...}"},
        {"{op: linear, in_features: 4}", "since that follows from the net; remove it"},
        {"{op: dropout, key: 1}", "dropout has no attribute 'key'"},
        {"{op: relu, name: a b}", "'a b' is not a name"},
        {"{op: relu, name: a..b}", "'a..b' is not a name"},
        {"{op: relu, name: y}", "the name 'y' is also used at m.yaml:1"},
        {"{op: relu, in: later}, {op: tanh, name: later}", "'later' does not come before this node"},
        {"tanh, {op: relu, in: tahn}", "did you mean 'tanh'?"},
        {"{op: l1_loss, in: [x, x]}, {op: relu, in: l1_loss}", "those feed nothing"},
        {"{op: parameter, shape: 1, in: x}", "parameter takes no input"},
        {"{op: softmax, dim: 2}", "m.yaml:2:26: softmax has no dimension 2"},
        {"{op: l1_loss, name: step, in: [x, x]}", "'step' is a key of metrics.jsonl"},
        {"{op: l1_loss, name: loss, in: [x, x]}, {op: mse_loss, in: [x, x]}", "only a net's one loss"},
    };
    check_errors(frame, cases, COUNT_OF(cases));
}

Test(nodes, an_only_loss_may_be_called_loss)
{
    const Net *net = good_model(framed(frame, "{op: l1_loss, name: loss, in: [x, x]}")).net;
    cr_assert_str_eq(describe_nodes(net), "loss(x,x)");
}

Test(repeat, chains_numbered_copies)
{
    static const Case cases[] = {
        {"{op: linear, name: a, repeat: 3, out_features: 2 ** $i}, {op: relu, in: a}",
         "a.0(x)[1] a.1(a.0)[2] a.2(a.1)[4] relu(a.2)[4]"},
        {"relu, {op: add, in: [relu, x], repeat: 2}", "relu(x)[4] add.0(relu,x)[4] add.1(add.0,x)[4]"},
        {"{op: relu, repeat: 2}, {op: tanh, in: relu.0}", "relu.0(x)[4] relu.1(relu.0)[4] tanh(relu.0)[4]"},
        {"{op: relu, repeat: 1}", "relu.0(x)[4]"},
        {"{op: relu, repeat: 0}, {op: tanh, in: relu}", "tanh(x)[4]"},
    };
    check_nodes(frame, cases, COUNT_OF(cases));
}

Test(repeat, is_checked)
{
    static const Case cases[] = {
        {"{op: relu, repeat: -1}", "'repeat' must be at least 0"},
        {"{op: linear, repeat: 3, out_features: 2 - $i}", "in 'linear.2', where $i is 2"},
        {"{op: linear, out_features: $i}", "$i exists in"},
        {"{op: l1_loss, in: [x, x], repeat: 2}", "l1_loss feeds nothing; remove 'repeat'"},
        {"{op: relu, name: a.1}, {op: relu, name: a, repeat: 2}", "the name 'a.1' is also used"},
    };
    check_errors(frame, cases, COUNT_OF(cases));
}

Test(condition, false_passes_the_first_input_on)
{
    static const Case cases[] = {
        {"relu, {op: tanh, if: false}, silu", "relu(x)[4] silu(relu)[4]"},
        {"relu, {op: add, in: [x, relu], if: no}, {op: silu, in: add}", "relu(x)[4] silu(x)[4]"},
        {"{op: relu, repeat: 3, if: $i != 1}", "relu.0(x)[4] relu.2(relu.0)[4]"},
        {"{op: linear, out_features: 1 / 0, if: false}, relu", "relu(x)[4]"},
    };
    check_nodes(frame, cases, COUNT_OF(cases));
}

static const char sharing[] =
    INPUTS "blocks: {fc: {net: [{op: linear, name: w, out_features: 4, bias: no}]}}\n"
           "x-a: &plain {op: linear, out_features: 4, bias: no}\n"
           "net: [@]";

Test(share, stores_parameters_once_under_their_first_owner)
{
    static const struct {
        const char *nodes, *state, *alias, *owner;
    } cases[] = {
        {"{<<: *plain, name: a}, {<<: *plain, name: b, share: a, bias: yes}", "a.weight b.bias", "b.weight",
         "a.weight"},
        {"{op: fc, name: a}, {op: fc, name: b, share: a}, {op: fc, name: c, share: b}", "a.w.weight",
         "c.w.weight", "a.w.weight"},
        {"{op: fc, name: a}, {<<: *plain, name: b, share: a.w}", "a.w.weight", "b.weight", "a.w.weight"},
        {"{op: fc, name: a, repeat: 2}, {op: fc, name: b, repeat: 2, share: a}", "a.0.w.weight a.1.w.weight",
         "b.1.w.weight", "a.1.w.weight"},
        {"{op: fc, name: a}, {op: fc, name: b, repeat: 2, share: a}", "a.w.weight", "b.1.w.weight",
         "a.w.weight"},
        {"{<<: *plain, name: a, repeat: 3, share: a.0}", "a.0.weight", "a.2.weight", "a.0.weight"},
        {"{op: parameter, name: a, shape: 4}, {op: parameter, name: b, shape: 4, share: a}", "a", "b", "a"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        const Net *net = good_model(framed(sharing, cases[k].nodes)).net;
        cr_expect_str_eq(describe_state(net), cases[k].state);
        cr_expect_eq(net_find_state(net, cases[k].alias), net_find_state(net, cases[k].owner), "%s",
                     cases[k].nodes);
    }
}

Test(share, needs_something_that_fits)
{
    static const Case cases[] = {
        {"relu, {<<: *plain, share: relu}", "there is nothing to share"},
        {"{<<: *plain, name: a}, {<<: *plain, share: a, out_features: 2}", "cannot share 'a.weight'"},
        {"{<<: *plain, share: a}, {<<: *plain, name: a}", "'a' does not come before this node"},
        {"{op: fc, name: a, repeat: 2}, {op: fc, share: a}", "'a' is repeated: name one copy"},
    };
    check_errors(sharing, cases, COUNT_OF(cases));
}

Test(init, sets_the_weight_and_zeroes_the_bias)
{
    const struct {
        const char *text;
        Init weight;
        InitKind bias;
    } cases[] = {
        {"null", {INIT_UNIFORM, 0.5}, INIT_UNIFORM},
        {"zeros", {INIT_ZEROS, 0}, INIT_ZEROS},
        {"ones", {INIT_ONES, 0}, INIT_ZEROS},
        {"kaiming_normal", {INIT_NORMAL, sqrt(0.5)}, INIT_ZEROS},
        {"xavier_uniform", {INIT_UNIFORM, 1}, INIT_ZEROS},
        {"{normal: 1 / 8}", {INIT_NORMAL, 0.125}, INIT_ZEROS},
        {"{constant: -2}", {INIT_CONSTANT, -2}, INIT_ZEROS},
        {"{uniform: 3}", {INIT_UNIFORM, 3}, INIT_ZEROS},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        const char *text = framed(INPUTS "net: [{op: linear, out_features: 2, init: @}]", cases[k].text);
        const StateTensor *state = good_model(text).net->state.items;
        cr_expect(state[0].init.kind == cases[k].weight.kind &&
                      state[0].init.scale == cases[k].weight.scale && state[1].init.kind == cases[k].bias,
                  "init: %s", cases[k].text);
    }
}

Test(init, is_checked)
{
    static const Case cases[] = {
        {"{op: batch_norm, init: kaiming}", "did you mean 'kaiming_normal'?"},
        {"{op: batch_norm, init: normal}", "{normal: STD}"},
        {"{op: batch_norm, init: {normal: -1}}", "'normal' must be at least 0"},
        {"{op: batch_norm, init: {normal: 1, uniform: 1}}", "'init' takes one key, not 2"},
        {"{op: relu, init: zeros}", "relu has no weight for 'init' to set"},
    };
    check_errors(frame, cases, COUNT_OF(cases));
}

Test(outputs, default_to_the_first_prediction_else_the_result)
{
    static const Case cases[] = {
        {"[relu, tanh]", "tanh"},
        {"[relu, {op: l1_loss, in: [relu, x]}, tanh, {op: l1_loss, in: [tanh, x]}]", "relu"},
        {"[relu, tanh]\noutputs: [relu, x]", "x"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        const Net *net = good_model(framed(INPUTS "net: @", cases[k].text)).net;
        cr_expect_str_eq(vec_last(net->outputs).name, cases[k].expected);
        cr_expect_eq(vec_last(net->outputs).value, net_find_value(net, cases[k].expected));
    }
    static const Case wrong[] = {{"l1_loss", "an output cannot be a loss"}, {"rleu", "did you mean 'relu'?"}};
    check_errors(INPUTS "net: [relu, {op: l1_loss, in: [relu, x]}]\noutputs: @", wrong, COUNT_OF(wrong));
}
