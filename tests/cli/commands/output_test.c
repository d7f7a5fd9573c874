/* Where results go, and that users' text in them is never more than text. */
#include <criterion/criterion.h>
#include <string.h>

#include "base/text.h"
#include "tests/cli/models.h"
#include "tests/cli/program.h"

/* Two ways to command a terminal, and what means something in JSON, CSV, XML and DOT. */
#define NASTY                                                                                                \
    "\033[2J\xC2\x9B"                                                                                        \
    "2J\x7F<b>&\\"
#define NASTY_IN_YAML "\\e[2J\\x9B2J\\x7F<b>&\\\\"

TestSuite(output, .init = write_small_model, .timeout = 600);

Test(output, a_reader_that_has_left_ends_every_command_quietly)
{
    static const char *const commands[] = {
        "--help",
        "--version",
        "schema",
        "devices",
        "check model.yaml --quiet",
        "check model.yaml --dump-graph --unfold --set net.0.repeat=200",
        "train model.yaml --quiet --json --out run",
        "eval model.yaml --quiet --weights run",
        "bench model.yaml --quiet --steps 1",
        "export model.yaml --quiet --json --weights run --to a.onnx",
        "predict model.yaml --quiet --weights run --set data.eval.synthetic=2e9",
        "generate text.yaml --quiet --weights text --length 2000000000",
    };
    scratch_text("text.yaml", "inputs: {x: {shape: [4], classes: 256}, y: {shape: [4], classes: 256}}\n"
                              "data: {train: {text: text.yaml}}\n"
                              "net: [{op: embedding, name: logits, in: x, embedding_dim: 256},\n"
                              "  {op: cross_entropy, in: [logits, y], dim: -1}]\n"
                              "train: {batch_size: 2, steps: 1}\n");
    dfrun_ok("train text.yaml --out text");
    for (int k = 0; k < COUNT_OF(commands); k++) {
        Ran ran = assert_status(dfrun_under((Conditions){.has_lost_reader = true}, "%s", commands[k]), 0);
        cr_expect_str_empty(ran.err, "`%s` said: %s", ran.command, ran.err);
    }
}

Test(output, a_dash_is_standard_output_or_is_refused)
{
    dfrun_ok("train model.yaml --out run");
    cr_assert_str_eq(dfrun_ok("predict model.yaml --weights run --to -").out,
                     dfrun_ok("predict model.yaml --weights run").out);
    dfrun_fails(2, "not '-'", "export model.yaml --weights run --to -");
    dfrun_fails(2, "not '-'", "init text --to -");
    dfrun_fails(2, "not '-'", "train model.yaml --trace -");
    cr_assert_not(scratch_exists("-"));
}

static void write_nasty_table(void)
{
    Text table = {0};
    text_printf(&table, "\"a" NASTY "\",kind,\"id" NASTY "\",y\n");
    for (int row = 0; row < 40; row++)
        text_printf(&table, "%d,\"k%d" NASTY "\",=%d+1,\"@c%d" NASTY "\"\n", row * 7 % 11, row % 3, row,
                    row % 2);
    scratch_text("t" NASTY ".csv", table.bytes);
    text_free(&table);
}

static void assert_harmless(const char *text, const char *origin)
{
    cr_expect(!strpbrk(text, "\033\x7F") && !strstr(text, "\xC2\x9B"), "%s gave: %s", origin, text);
}

Test(output, users_text_stays_text_on_a_terminal_and_in_every_format)
{
    static const char *const commands[] = {
        "init table --data 't" NASTY ".csv' --target y --to t.yaml",
        "check t.yaml",
        "check t.yaml --json",
        "check t.yaml --place '" NASTY "=cpu'",
        "train t.yaml --epochs 1 --out run --trace trace.json",
        "train t.yaml --epochs 1",
        "eval run/model.yaml --weights run",
        "eval run/model.yaml --weights run --json",
        "predict run/model.yaml --weights run --keep 'id" NASTY "'",
        "export run/model.yaml --weights run --json --to '" NASTY ".onnx'",
        "check run/model.yaml --dump-graph=placed",
        "check run/model.yaml --dump-graph --graph-format dot",
        "check run/model.yaml --dump-graph --graph-format json",
    };
    write_nasty_table();
    for (int k = 0; k < COUNT_OF(commands); k++) {
        Conditions terminal = {{"TERM=dumb"}, .terminal_columns = 200, .has_one_stream = true};
        Ran ran =
            assert_status(dfrun_under(terminal, "%s", commands[k]), strstr(commands[k], "--place") ? 2 : 0);
        assert_harmless(ran.err, ran.command);
        if (k == 0)
            scratch_text("t.yaml", arena_printf(test_arena(), "%sname: \"" NASTY_IN_YAML "\"\n",
                                                scratch_read("t.yaml")));
    }
    static const char *const files[] = {"t.yaml", "run/model.yaml", "run/curves.svg", "trace.json"};
    for (int k = 0; k < COUNT_OF(files); k++)
        assert_harmless(scratch_read(files[k]), files[k]);
    cr_expect_null(strstr(scratch_read("run/curves.svg"), "<b>"));

    const Json *report = parse_json(dfrun_ok("check run/model.yaml --json").out);
    cr_expect_str_eq(json_as_text(json_member(report, "name")), NASTY);
    const char *rows = dfrun_ok("predict run/model.yaml --weights run --keep 'id" NASTY "'").out;
    assert_contains(rows, NASTY);
    cr_expect(strstr(rows, "\n'=") && strstr(rows, ",'@c") && !strstr(rows, "\n=") && !strstr(rows, ",@"));
}

Test(output, a_node_cannot_have_a_name_that_a_dump_would_have_to_escape)
{
    dfrun_fails(2, "is not a name", "check model.yaml --dump-graph --set 'net.0.name=\"a<b>\"'");
}
