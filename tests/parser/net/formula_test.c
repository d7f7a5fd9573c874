/* A user's formula: its names, its stored text, and its errors. */
#include "tests/parser/models.h"

/* The case's text is line 11. */
static const char frame[] =
    INPUTS "vars: {q: 0.5 - 1, sizes: [2, 3], saved: x + logit}\n"
           "blocks: {twice: {args: {k: 2}, net: [{op: formula, name: f, value: x * $k}]}}\n"
           "net:\n"
           "- {op: linear, name: logits, out_features: 4}\n"
           "- {op: twice, name: layer}\n"
           "- {op: parameter, name: alpha, shape: [4]}\n"
           "- {op: mse_loss, name: error, in: [logits, x]}\n"
           "- {op: reshape, name: column, in: y, shape: [1]}\n"
           "- {op: formula, name: result, value:\n"
           "@}";

static const char *stored_text(const char *formula)
{
    const Net *net = good_model(framed(frame, formula)).net;
    const Node *node = &vec_last(net->block.nodes);
    return setting_text(test_arena(), node_setting(node, "value"));
}

Test(formula_node, reads_what_it_names_each_once)
{
    const Net *net = good_model(framed(frame, " layer.f * column + alpha * layer")).net;
    const Node *node = &vec_last(net->block.nodes);
    cr_assert_eq(node->in.count, 3);
    static const char *const names[] = {"layer.f", "column", "alpha"};
    for (int k = 0; k < COUNT_OF(names); k++)
        cr_expect_str_eq(node_input(&net->block, node, k)->name, names[k]);
    cr_expect(shape_equal(shape_of_sample(node_output(&net->block, node, 0)->shape), SHAPE(4)));
}

/* A run resumes only if this text is what its checkpoint holds. */
Test(formula_node, is_stored_in_one_spelling)
{
    static const Case cases[] = {
        {" \"max( logits,x )**.50--1e1\"", "a, b: max(a, b) ** 0.5 - - 10"},
        {" \"$q**x * $sizes[1] / $y.classes\"", "a: (-0.5) ** a * 3 / 3"},
        {" pi*x if training and not(x>=true) else 0",
         "a: 3.1415926535897931 * a if training and not (a >= 1) else 0"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        cr_expect_str_eq(stored_text(cases[k].text), cases[k].expected, "%s", stored_text(cases[k].text));
}

Test(formula_node, lets_a_node_hide_pi_and_training)
{
    static const Case cases[] = {
        {"{op: relu, name: pi}, {op: tanh, name: training}, {op: formula, value: pi * training}",
         "pi(x)[4] training(pi)[4] formula(pi,training)[4]"},
        {"{op: relu, name: exp}, {op: formula, value: exp(exp)}", "exp(x)[4] formula(exp)[4]"},
    };
    check_nodes(INPUTS "net: [@]", cases, COUNT_OF(cases));
}

Test(formula_node, points_into_the_formula)
{
    static const Case cases[] = {
        {" x + logit", "11:6: 'value' names 'logit', but no input or earlier node is called that; did "
                       "you mean 'logits'?"},
        {" x * q", "for the variable, write $q"},
        {" x * $qq", "11:6: "},
        {" x * $sizes", "a list is used as a number"},
        {" x + sigmod(x)", "11:6: in this formula, there is no function 'sigmod'; did you mean 'sigmoid'?"},
        {" gelu(x)", "that is an op"},
        {" torch.exp(x)", "a function's name has no dot"},
        {" x(1 + x)", "a product needs a '*'"},
        {" \"clamp(x, min=0)\"", "arguments go by their position"},
        {" x ^ 2", "11:4: in this formula, a power is written **"},
        {" 2 x", "11:4: in this formula, expected an operator here"},
        {" x * * 2", "11:6: in this formula, expected a name or a number here"},
        {" \"exp(x\"", "expected ')' at the end"},
        {" x if x", "expected 'else' at the end"},
        {" x + else", "11:6: in this formula, expected a name or a number here"},
        {" max(x)", "11:2: in this formula, max takes 2 arguments, not 1; along a dimension"},
        {" max(x, 0)", "put quotes around"},
        {" x * 1e39", "11:6: in this formula, this is past the limit of a float"},
        {" x \xe2\x88\x92 1", "not ASCII"},
        {" x + error", "11:6: in this formula, this is a loss"},
        {" x + result", "'result' does not come before this node"},
        {" $saved", "2:46: "},
        {" x + y", "formula cannot combine 'y' [] with 'x' [4]"},
        {" 2 * pi", "names no input or node"},
        {" [x]", "must be a formula"},
        {" x, in: x", "formula has no 'in'"},
        {" x, repeat: 2", "put it in a block"},
    };
    check_errors(frame, cases, COUNT_OF(cases));
}

static const char *repeated(const char *before, const char *part, int count)
{
    const char *text = before;
    for (int k = 0; k < count; k++)
        text = arena_printf(test_arena(), "%s%s", text, part);
    return text;
}

Test(formula_node, keeps_to_its_limits)
{
    good_model(framed(frame, repeated(" -x", "+x", 249)));
    assert_contains(read_model_text(framed(frame, repeated(" x", "+x", 250)), NO_OVERRIDES).error,
                    "limit of 500");
    good_model(framed(frame, repeated(repeated(" +", "-", 63), "x", 1)));
    assert_contains(
        read_model_text(framed(frame, repeated(repeated(" +", "-", 64), "x", 1)), NO_OVERRIDES).error,
        "limit of 64");

    const char *sum = "x", *model = INPUTS "net: [{op: relu, name: r, repeat: 16}, {op: formula, value: @}]";
    for (int k = 0; k < 15; k++)
        sum = arena_printf(test_arena(), "%s + r.%d", sum, k);
    good_model(framed(model, sum));
    assert_contains(read_model_text(framed(model, repeated(sum, " + r.15", 1)), NO_OVERRIDES).error,
                    "limit of 16");
}

Test(mean_loss, takes_for_targets_what_the_outputs_do_not_need)
{
    static const char model[] =
        INPUTS "net: [{op: linear, name: fc, out_features: 3}, {op: one_hot, in: y},\n"
               "  {op: formula, value: fc * one_hot}, mean_loss]\n@";
    Reading named = good_model(framed(model, "outputs: fc"));
    cr_expect_eq(named.model->data.inputs.items[0].role, INPUT_FEATURE);
    cr_expect_eq(named.model->data.inputs.items[1].role, INPUT_TARGET);
    int64_t label = 0;
    cr_expect(net_ignored_label(named.net, 1, &label) && label == -100);
    cr_expect_eq(good_model(framed(model, "")).net->outputs.count, 0);
}

Test(formula_node, of_parameters_alone_broadcasts_as_they_do)
{
    const Net *net = good_model("inputs: {x: {shape: [3, 4]}}\n"
                                "net: [{op: parameter, name: p, shape: [4]}, {op: formula, name: s, value: "
                                "exp(p)}, {op: mul, in: [x, s]}]")
                         .net;
    cr_expect(shape_equal(shape_of_sample(node_input(&net->block, &vec_last(net->block.nodes), 1)->shape),
                          SHAPE(1, 4)));
}

Test(mean_loss, takes_a_random_mask_in_the_shape_of_what_is_trained)
{
    good_model(INPUTS "net: [{op: linear, out_features: 4}, noise, {op: mean_loss, in: [linear, noise]}]");
}

Test(formula_node, is_named_for_a_function_that_is_no_op)
{
    static const Case cases[] = {{"exp", "write it as a formula"},
                                 {"convnext_block", "write include: convnext"}};
    check_errors(INPUTS "net: [@]", cases, COUNT_OF(cases));
}

Test(mean_loss, refuses_weights_that_are_centred)
{
    static const Case cases[] = {{"{op: mean_loss, in: [x, w]}", "'w' gives the weights of 'mean_loss'"},
                                 {"{op: l1_loss, in: [x, x, w]}", "cannot be centred"}};
    check_errors("inputs: {x: {shape: [4]}, w: {shape: [1], mean: 3}}\nnet: [@]", cases, COUNT_OF(cases));
}

Test(mean_loss, refuses_weights_that_are_trained)
{
    static const Case cases[] = {
        {"{op: mean_loss, in: [x, stop_gradient]}", "depend on a parameter"},
        {"{op: mse_loss, in: [x, x, stop_gradient]}", "depend on a parameter"},
    };
    check_errors(INPUTS "net: [{op: linear, out_features: 1}, stop_gradient, @]", cases, COUNT_OF(cases));
}
