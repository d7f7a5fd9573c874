/* Types, vars and text. */
#include "tests/parser/models.h"

Test(values, booleans_have_many_spellings)
{
    static const Case cases[] = {
        {"true", "fc.weight fc.bias"},
        {"YES", "fc.weight fc.bias"},
        {"null", "fc.weight fc.bias"},
        {"$n", "fc.weight fc.bias"},
        {"Off", "fc.weight"},
        {"no", "fc.weight"},
        {"0", "fc.weight"},
        {"$n < 2", "fc.weight"},
        {"", "fc.weight fc.bias"},
    };
    const char *frame = INPUTS "vars: {n: 5}\nnet: [{op: linear, name: fc, out_features: 1, bias: @ }]";
    for (int k = 0; k < COUNT_OF(cases); k++)
        cr_expect_str_eq(describe_state(good_model(framed(frame, cases[k].text)).net), cases[k].expected,
                         "bias: %s", cases[k].text);
}

Test(values, one_number_stands_for_a_size_or_a_list)
{
    static const Case cases[] = {
        {"{op: max_pool2d, name: a, kernel_size: 2}", "a(x)[1, 3, 3]"},
        {"{op: max_pool2d, name: a, kernel_size: [2]}", "a(x)[1, 3, 3]"},
        {"{op: max_pool2d, name: a, kernel_size: [2, 9 // 3]}", "a(x)[1, 3, 2]"},
        {"{op: max_pool2d, name: a, kernel_size: $window}", "a(x)[1, 6, 2]"},
        {"{op: max_pool2d, name: a, kernel_size: $window if false else 12 / 2}", "a(x)[1, 1, 1]"},
        {"{op: reshape, name: a, shape: 36}", "a(x)[36]"},
    };
    check_nodes("inputs: {x: {shape: [1, 6, 6]}}\nvars: {window: [1, 3]}\nnet: @", cases, COUNT_OF(cases));
}

Test(values, the_key_decides_the_type)
{
    static const Case cases[] = {
        {"{op: linear, out_features: 7 / 2}", "must be a whole number, not 3.5; // divides"},
        {"{op: linear, out_features: 0}", "'out_features' must be at least 1, not 0"},
        {"{op: linear, out_features: 2 ** 31}", "must be at most 2147483647 (the limit)"},
        {"{op: linear, out_features: {a: 1}}", "must be a number, not a mapping"},
        {"{op: linear, out_features: null}", "linear needs 'out_features'"},
        {"{op: linear, out_features: 1, bias: 0.1}", "'bias' must be true or false, not '0.1'"},
        {"{op: linear, out_features: 1, bias: [true]}", "must be true or false, not a list"},
        {"{op: dropout, p: 1.5}", "'p' must be at most 1, not 1.5"},
        {"{op: gelu, approximate: tahn}", "must be one of none, tanh, not 'tahn'; did you mean 'tanh'?"},
        {"{op: max_pool2d, kernel_size: [1, 2, 3]}", "one number or [height, width], not 3 numbers"},
        {"{op: relu, name: [a]}", "'name' must be text, not a list"},
        {"{op: relu, name: ''}", "'name' is empty"},
    };
    check_errors(INPUTS "net: [@]", cases, COUNT_OF(cases));
}

Test(values, text_has_its_vars_replaced)
{
    static const Case cases[] = {
        {"$size", "big"},           {"net-$size-$n", "net-big-010"},
        {"$both.v2", "big_010.v2"}, {"$$5", "$5"},
        {"$words[1]", "no"},        {"null", "m"},
    };
    const char *frame = SMALL_MODEL "vars: {both: $prefix$n, prefix: big_, size: big, n: 010, "
                                    "words: [yes, no]}\nname: @";
    for (int k = 0; k < COUNT_OF(cases); k++)
        cr_expect_str_eq(good_model(framed(frame, cases[k].text)).model->name, cases[k].expected);
}

Test(vars, may_hold_a_node_a_net_or_a_section)
{
    Reading reading = good_model(INPUTS "vars: {act: tanh, head: {op: linear, out_features: 2}, "
                                        "layers: [$head, $act], plain: {type: sgd}}\n"
                                        "net: $layers\n"
                                        "train: {optimizer: $plain}");
    cr_assert_str_eq(describe_nodes(reading.net), "linear(x)[2] tanh(linear)[2]");
    cr_assert_eq(reading.model->recipe.optimizer.type, &optimizer_sgd);
}

Test(vars, errors_name_both_the_use_and_the_definition)
{
    static const Case cases[] = {
        {"{w: $w}", "'w' is defined in terms of itself"},
        {"{w: $v + 1, v: $w + 1}", "is defined in terms of itself"},
        {"{w: 2.5}", "m.yaml:3:34: 'out_features' must be a whole number"},
        {"{w: 2.5}", "the value comes from m.yaml:2"},
        {"{}", "there is no var or argument 'w'; define it under 'vars'"},
        {"{w: 1, my-var: 2}", "m.yaml:2:14: 'my-var' cannot follow a '$'"},
        {"[w]", "'vars' must be a mapping"},
    };
    check_errors(INPUTS "vars: @\nnet: [{op: linear, out_features: $w}]", cases, COUNT_OF(cases));
}
