/* Files as people save them, YAML's features and traps, and the form of an error. */
#include <string.h>

#include "tests/parser/models.h"

Test(yaml, reads_anchors_aliases_and_merges)
{
    static const Case cases[] = {
        {"[*wide, *wide]", "linear(x)[8] linear_1(linear)[8]"},
        {"[{<<: *wide, name: a}]", "a(x)[8]"},
        {"[{out_features: 2, <<: *wide}]", "linear(x)[2]"},
        {"[{<<: [{out_features: 5}, *wide]}]", "linear(x)[5]"},
        {"[{op: relu, x-note: anything}]", "relu(x)[4]"},
    };
    check_nodes(INPUTS "x-wide: &wide {op: linear, out_features: 8}\nnet: @", cases, COUNT_OF(cases));
}

Test(yaml, takes_any_line_end_a_byte_order_mark_and_document_markers)
{
    static const Case cases[] = {
        {"inputs:\r\n  x: {shape: 2}\r\nnet:\r\n  - relu\r\n", "relu(x)[2]"},
        {"inputs:\r  x: {shape: 2}\rnet:\r  - relu", "relu(x)[2]"},
        {"\xEF\xBB\xBFinputs: {x: {shape: 2}}\nnet: relu  # caf\xC3\xA9\n\n", "relu(x)[2]"},
        {"%YAML 1.1\n---\ninputs: {x: {shape: 2}}\nnet: relu\n---\n", "relu(x)[2]"},
        {"{\"inputs\": {\"x\": {\"shape\": [2]}}, \"net\": [\"relu\"]}", "relu(x)[2]"},
    };
    check_nodes("@", cases, COUNT_OF(cases));
}

Test(yaml, reads_utf16_in_both_byte_orders_with_or_without_a_mark)
{
    static const uint16_t units[] = u"\uFEFFinputs: {x: {}}\nnet: relu\nname: \u00E9\u7F51\U0001F600";
    uint8_t bytes[sizeof units];
    for (size_t form = 0; form < 4; form++) {
        size_t is_big_endian = form % 2, skipped = form / 2 * 2;
        for (size_t k = 0; k < sizeof bytes; k++)
            bytes[k] = (uint8_t)(units[k / 2] >> (k % 2 == is_big_endian ? 0 : 8));
        const char *path = scratch_bytes("wide.yaml", bytes + skipped, sizeof bytes - 2 - skipped);
        Reading reading = read_model_file(path, NO_OVERRIDES);
        cr_assert(reading.net, "%s", reading.error);
        cr_assert_str_eq(reading.model->name, "\xC3\xA9\xE7\xBD\x91\xF0\x9F\x98\x80");
    }
}

Test(yaml, takes_a_replacement_character_that_is_really_in_utf16)
{
    static const uint16_t units[] = u"\uFEFF# \U0001F600 \uFFFD\ninputs: {x: {}}\nnet: relu\n";
    const char *path = scratch_bytes("wide.yaml", units, sizeof units - sizeof *units);
    cr_expect_not_null(read_model_file(path, NO_OVERRIDES).model);
}

Test(yaml, names_the_place_of_a_lone_surrogate)
{
    static const uint16_t units[] = u"\uFEFFinputs: {x: {}}\nnet: relu\nname: a\xD83Dz";
    const char *path = scratch_bytes("wide.yaml", units, sizeof units - sizeof *units);
    assert_contains(read_model_file(path, NO_OVERRIDES).error, "wide.yaml:3:8: this is not UTF-8 or UTF-16");
}

Test(yaml, explains_its_traps)
{
    static const Case cases[] = {
        {"net:\n\t- relu", "m.yaml:3:1: YAML does not allow a tab here"},
        {"net: [{op:relu}]", "YAML needs a space after the colon: 'op: relu'"},
        {"net: [{op: scale, factor: min(1, 2)}]", "put quotes around an expression"},
        {"net: [{op: scale, factor: $a[0]}]", "put quotes around a value that holds a bracket"},
        {"net: [{op: dropout, p: 0,5}]", "if it is part of the value before it"},
        {"net: [{op: relu, if: !off }]", "write 'not' to negate"},
        {"net: [{op: relu, name: &a }]", "a leading '&' makes a YAML anchor"},
        {"net: [{op: relu, device: [cpu: 0]}]", "remove the space"},
        {"train: {freeze: *.bias}", "put quotes around a pattern"},
        {"train: {freeze: *bias}", "a pattern that starts with '*' needs quotes"},
        {"x-a: &base 1\nnet: *bsae", "did you mean 'base'?"},
        {"name: \"C:\\models\"", "a backslash is special between double quotes"},
        {"name: 'open\nnet: relu", "m.yaml:2:7: invalid YAML"},
        {"net: [relu\ntrain: {}", "a comma or the closing bracket is missing"},
        {"net: relu\nnet: tanh", "m.yaml:3:1: 'net' is given twice, first on line 2"},
        {"net: {<<: 3}", "'<<' takes a mapping"},
        {"[a]: 1", "a key must be a name"},
        {"net: relu\n---\nnet: tanh", "m.yaml:3:1: a second YAML document"},
    };
    check_errors(INPUTS "@", cases, COUNT_OF(cases));
}

Test(yaml, names_what_pasting_and_old_editors_leave_behind)
{
    static const Case cases[] = {
        {"```yaml\n" SMALL_MODEL "```", "Markdown code fence"},
        {"name:\u00A0a\n" SMALL_MODEL, "m.yaml:1:6: invalid YAML: a key's colon needs a plain space"},
        {INPUTS "net:\n\u00A0\u00A0- relu", "a no-break space (U+00A0)"},
        {INPUTS "net: \u201Crelu\u201D", "a curly quote (U+201C)"},
        {INPUTS "net: \uFF52elu", "a full-width character (U+FF52)"},
        {INPUTS "net: relu\u200B", "an invisible character (U+200B)"},
        {INPUTS "net: {op: scale, factor: \u22121}", "a typographic minus (U+2212); type -"},
        {SMALL_MODEL "# caf\xE9 au lait", "save the file as UTF-8"},
        {SMALL_MODEL "name: a\x01", "m.yaml:3:8: a control character (code 1)"},
    };
    check_errors("@", cases, COUNT_OF(cases));
    cr_assert_null(strstr(read_model_text(INPUTS "net: rleu # \u2014", NO_OVERRIDES).error, "U+"));
}

Test(top_level, needs_inputs_a_net_and_a_known_version)
{
    static const Case cases[] = {
        {"", "a model file holds keys such as 'inputs' and 'net', but this holds nothing"},
        {"- relu", "but this holds a list"},
        {"net: relu", "a model needs 'inputs'"},
        {INPUTS, "a model needs a 'net'"},
        {SMALL_MODEL "novelty: 1\ndfrun: 2", "m.yaml:4:8: this file is in version 2"},
        {SMALL_MODEL "trian: {}", "has no key 'trian'; did you mean 'train'?"},
        {SMALL_MODEL "epochs: 3", "has no key 'epochs'; it belongs in train"},
    };
    check_errors("@", cases, COUNT_OF(cases));
}

Test(top_level, is_named_after_its_file)
{
    Reading reading = read_model_file(scratch_text("a.b/tiny.v2.yaml", SMALL_MODEL "dfrun: 1"), NO_OVERRIDES);
    cr_assert_str_eq(reading.model->name, "tiny.v2");
    assert_contains(read_model_file(scratch_path("absent.yaml"), NO_OVERRIDES).error, "absent.yaml");
}

Test(errors, show_the_line_a_caret_and_the_calls_that_led_there)
{
    const char *text = INPUTS "blocks:\n"
                              "  cell: {net: [{x-\u00E9: 0, op: gelu, aproximate: tanh}]}\n"
                              "  row: {net: [relu, cell]}\n"
                              "net: [{op: row, name: rows, repeat: 2}]\n";
    cr_assert_str_eq(read_model_text(text, NO_OVERRIDES).error,
                     "m.yaml:3:35: gelu has no attribute 'aproximate'; did you mean 'approximate'?\n"
                     "    3 |   cell: {net: [{x-\u00E9: 0, op: gelu, aproximate: tanh}]}\n"
                     "      |                                   ^~~~~~~~~~\n"
                     "   gelu takes: approximate, op, name, in, repeat, if, share, init, device\n"
                     "   in block 'cell', called as 'rows.0.cell' at m.yaml:4\n"
                     "   in block 'row', called as 'rows.0' at m.yaml:5\n");
}
