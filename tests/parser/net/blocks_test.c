/* Blocks, and the files that hold them. */
#include "tests/parser/models.h"

static const char frame[] =
    INPUTS "vars: {width: 7, unset: null}\n"
           "blocks:\n"
           "  dense: {args: {width: null}, net: [{op: linear, name: fc, out_features: $width}]}\n"
           "  widen: {args: {base: 2, wide: $base * 3}, net: [{op: dense, name: d, width: $wide}]}\n"
           "  global: {net: [{op: linear, name: fc, out_features: $width}]}\n"
           "  join: {inputs: [a, b], net: [{op: sub, in: [b, a]}]}\n"
           "  scored: {net: [relu, {op: l1_loss, in: [relu, x]}]}\n"
           "  apply: {args: {f: relu}, net: [$f]}\n"
           "  sigmoid: {net: [tanh]}\n"
           "net: [@]";

Test(blocks, nest_their_names_and_pass_their_inputs)
{
    static const Case cases[] = {
        {"{op: dense, width: 5}, relu", "dense.fc(x)[5] relu(dense.fc)[5]"},
        {"widen, {op: relu, in: widen.d.fc}", "widen.d.fc(x)[6] relu(widen.d.fc)[6]"},
        {"relu, {op: join, in: [relu, x]}", "relu(x)[4] join.sub(x,relu)[4]"},
        {"scored, tanh", "scored.relu(x)[4] scored.l1_loss(scored.relu,x) tanh(scored.relu)[4]"},
        {"{op: apply, f: silu}", "apply.silu(x)[4]"},
        {"sigmoid", "sigmoid.tanh(x)[4]"},
    };
    check_nodes(frame, cases, COUNT_OF(cases));
}

Test(blocks, evaluate_each_value_where_it_was_written)
{
    static const Case cases[] = {
        {"{op: dense, width: $width + 1}", "dense.fc(x)[8]"},
        {"global", "global.fc(x)[7]"},
        {"{op: widen, base: 3}", "widen.d.fc(x)[9]"},
        {"{op: widen, base: $unset}", "widen.d.fc(x)[6]"},
        {"{op: dense, name: s, repeat: 2, width: $i + 1}", "s.0.fc(x)[1] s.1.fc(s.0.fc)[2]"},
    };
    check_nodes(frame, cases, COUNT_OF(cases));
}

Test(blocks, check_their_calls)
{
    static const Case cases[] = {
        {"dense", "m.yaml:11:7: block 'dense' needs the argument 'width'"},
        {"{op: dense, widht: 1}", "dense has no argument 'widht'; did you mean 'width'?"},
        {"dnese", "did you mean 'dense'?"},
        {"join", "block 'join' takes 2 inputs, not 1"},
        {"{op: global, init: zeros}", "'init' is for one op, not a block"},
        {"{op: dense, width: 0}", "in block 'dense', called as 'dense' at m.yaml:11"},
    };
    check_errors(frame, cases, COUNT_OF(cases));
}

Test(blocks, check_their_definitions)
{
    static const Case cases[] = {
        {"{a: [relu]}", "belong under its key 'net'"},
        {"{a: {args: {n: 1}}}", "the block 'a' needs a 'net'"},
        {"{a: {arg: {}, net: relu}}", "did you mean 'args'?"},
        {"{a: {args: {repeat: 1}, net: relu}}", "an argument needs another name"},
        {"{a: {inputs: [p, p], net: relu}}", "the input 'p' is listed twice"},
        {"{a: {net: b}, b: {net: a}}", "block 'a' calls itself"},
        {"{a: {net: {op: relu, name: x}}}", "'x' is an input of block 'a'"},
        {"{a: {net: {op: identity, in: y}}}", "a block sees only its own nodes and its 'inputs'"},
        {"{a: {args: {n: 1}, net: b}, b: {net: {op: scale, factor: $n}}}", "no var or argument 'n'"},
    };
    check_errors(INPUTS "blocks: @\nnet: a", cases, COUNT_OF(cases));
}

Test(blocks, optional_inputs_drop_off_the_end)
{
    static const char model[] =
        INPUTS "blocks:\n"
               "  sum: {optional_inputs: [b, c], net: {op: concat, name: all, in: [x, b, c]}}\n"
               "  outer: {optional_inputs: b, net: {op: sum, name: inner, in: [x, b]}}\n"
               "  needs: {optional_inputs: b, net: {op: add, in: [b, x]}}\n"
               "net: [@]";
    static const Case cases[] = {
        {"sum", "sum.all(x)[4]"},
        {"{op: sum, in: [x, x, x]}", "sum.all(x,x,x)[12]"},
        {"outer", "outer.inner.all(x)[4]"},
        {"{op: outer, in: [x, x]}", "outer.inner.all(x,x)[8]"},
    };
    check_nodes(model, cases, COUNT_OF(cases));
    static const Case errors[] = {
        {"{op: sum, in: [x, x, x, x]}", "block 'sum' takes 1 to 3 inputs, not 4"},
        {"needs", "this node needs 'b', which the call of block 'needs' does not give"},
    };
    check_errors(model, errors, COUNT_OF(errors));
}

Test(blocks, requirements_refuse_a_call_in_their_own_words)
{
    static const char model[] = INPUTS "blocks: {a: {args: {n: 3}, requires: @, net: relu}}\nnet: [a]";
    good_model(framed(model, "[{that: $n > 2, else: never}]"));
    static const Case cases[] = {
        {"[{that: $n > 2, else: never}, {that: $n % 2 == 0, else: $n is odd}]", "m.yaml:3:7: 3 is odd"},
        {"{that: $n > 2}", "a requirement is {that: CONDITION, else: MESSAGE}"},
        {"{that: $n > 2, els: no}", "did you mean 'else'"},
    };
    check_errors(model, cases, COUNT_OF(cases));
}

static Reading read_including(const char *files)
{
    const char *text = framed(INPUTS "vars: {n: 5}\nnet: [a]\ninclude: @", files);
    return read_model_file(scratch_text("main.yaml", text), NO_OVERRIDES);
}

Test(include, starts_from_the_including_file_and_reads_each_file_once)
{
    scratch_text("lib/a.yaml", "include: b.yaml\nblocks: {a: {net: [b]}}");
    scratch_text("lib/b.yaml", "vars: {n: 1}\nblocks: {b: {net: {op: linear, out_features: $n}}}\nnet: [b]");
    Reading reading = read_including("[lib/a.yaml, lib/../lib/b.yaml]");
    cr_assert(reading.net, "%s", reading.error);
    cr_assert_str_eq(describe_nodes(reading.net), "a.b.linear(x)[5]");
}

Test(include, reports_the_file_at_fault)
{
    scratch_text("one.yaml", "blocks: {a: {net: relu}}");
    scratch_text("two.yaml", "\nblocks: {a: {net: tanh}}");
    scratch_text("loop.yaml", "include: main.yaml");
    scratch_text("typo.yaml", "blocks: {a: {net: rleu}}");
    static const Case cases[] = {
        {"[one.yaml, two.yaml]", "two.yaml:2:10: the block 'a' is defined twice"},
        {"[one.yaml, two.yaml]", "included from"},
        {"loop.yaml", "main.yaml includes itself"},
        {"typo.yaml", "typo.yaml:1:19: there is no op or block 'rleu'"},
        {"absent.yaml", "main.yaml:4:10: "},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        assert_contains(read_including(cases[k].text).error, cases[k].expected);
}
