/* `dfrun compare`, on runs in every state. */
#include <criterion/criterion.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/cli/models.h"
#include "tests/cli/program.h"

#define TRAIN "train model.yaml --threads 1 "

TestSuite(compare, .init = write_small_model, .timeout = 600);

static const Json *run_in(Ran ran, int index)
{
    return json_item(json_member(parse_json(ran.out), "runs"), index);
}

static const char *state_of(const char *folder)
{
    return json_as_text(json_member(run_in(dfrun_ok("compare %s --json", folder), 0), "state"));
}

static void expect_settings(Ran ran, int index, const char *expected)
{
    cr_expect(json_same(json_member(run_in(ran, index), "settings"), parse_json(expected)), "%s", ran.out);
}

Test(compare, shows_only_what_differed_and_the_scores_of_the_kept_weights)
{
    const char *result = dfrun_ok(TRAIN "--out a --json").out;
    dfrun_ok(TRAIN "--out b --set width=4 --seed 0 --set train.optimizer.lr=1e-2 --set net.relu=tanh");
    dfrun_ok(TRAIN "--out c --set net.hidden.bias=false --set train.ema=0.5 --devices cpu:0,cpu:1 --init a "
                   "--reinit hidden");
    unlink(scratch_path("model.yaml"));
    Ran ran = dfrun_ok("compare a/ b --json");
    cr_expect_str_empty(ran.err);
    expect_settings(ran, 0, "{\"vars.width\": 8, \"net.relu\": \"relu\", \"net.tanh\": null}");
    expect_settings(ran, 1, "{\"vars.width\": 4, \"net.relu\": null, \"net.tanh\": \"tanh\"}");
    cr_expect(json_same(json_member(run_in(ran, 0), "record"), parse_json(result)));
    cr_expect_eq(number_at(run_in(ran, 0), "kept_step"), 16);
    cr_expect_gt(number_at(run_in(ran, 0), "seconds"), 0);
    expect_settings(dfrun_ok("compare a c --json"), 0,
                    "{\"net.hidden.bias\": null, \"train.ema\": 0, \"placement.devices\": \"cpu:0\", "
                    "\"--init\": null, \"--reinit\": null}");
    const char *table = dfrun_ok("compare a b").out;
    assert_contains(table, "run  vars.width  net.relu  net.tanh  state     steps");
    assert_contains(table, "\nb    4           -         tanh      finished     16");
}

Test(compare, tells_how_each_run_ended)
{
    dfrun_ok(TRAIN "--out run --stop-after 12");
    cr_expect_str_eq(state_of("run"), "paused");
    assert_contains(dfrun_ok("compare run").out, "  12     eval 8  ");
    double seconds = number_at(run_in(dfrun_ok("compare run --json"), 0), "seconds");
    dfrun_ok(TRAIN "--out run --resume");
    const char *outcome = scratch_read("run/outcome.json");
    cr_expect_gt(number_at(parse_json(outcome), "seconds"), seconds);
    dfrun_ok(TRAIN "--out run --resume");
    cr_expect_str_eq(scratch_read("run/outcome.json"), outcome);
    dfrun_fails(5, "not finite", TRAIN "--out run --force --set train.optimizer.lr=1e30");
    cr_expect_str_eq(state_of("run"), "finished", "the earlier run is still there");
    dfrun_fails(5, "not finite", TRAIN "--out wild --set train.optimizer.lr=1e30");
    cr_expect_str_eq(state_of("wild"), "diverged");
    dfrun_ok(TRAIN
             "--out run --force --set train.optimizer.lr=0 --epochs 9 --set train.early_stopping.patience=1");
    cr_expect_str_eq(state_of("run"), "stopped early");
    /* Earlier releases wrote no outcome, and someone else's file of that name stays. */
    scratch_text("run/outcome.json", "mine\n");
    cr_expect_str_eq(state_of("run"), "stopped early");
    assert_contains(dfrun_ok("compare run").out, "stopped early  16/72     -     8  ");
    dfrun_ok(TRAIN "--out run --force");
    cr_expect_str_eq(scratch_read("run/outcome.json"), "mine\n");
}

Test(compare, reads_a_run_that_is_under_way_or_was_killed)
{
    Program *run = program_start((Conditions){0}, TRAIN "--out run --steps 1e9");
    program_await_file(run, "run/metrics.jsonl", "\"eval\"");
    cr_expect_str_eq(state_of("run"), "running");
    program_signal(run, SIGKILL);
    program_wait(run);
    cr_expect_str_eq(state_of("run"), "unfinished");
    scratch_text("run/metrics.jsonl",
                 "{\"split\": \"eval\", \"step\": 8, \"samples\": 20, \"loss\": 0.5}\n?\n{\"sp");
    Ran ran = dfrun_ok("compare run --json");
    cr_expect_eq(number_at(json_member(run_in(ran, 0), "record"), "loss"), 0.5);
    assert_contains(ran.err, "has 1 line with no record");
}

Test(compare, warns_of_other_rows_and_keeps_names_as_text_in_the_picture)
{
    dfrun_ok(TRAIN "--out a");
    dfrun_ok(TRAIN "--out <b>& --set data.eval.synthetic=21 --set net.accuracy.name=hits");
    Ran ran = dfrun_ok("compare a <b>& --to all.svg --json");
    assert_contains(ran.err, "warning: a was judged on other rows or targets than <b>&");
    assert_contains(ran.out, "\"judged_on_different_rows\": true");
    const char *svg = scratch_read("all.svg");
    assert_contains(svg, ">&lt;b&gt;&amp;</tspan>");
    assert_contains(svg, "do not compare");
    assert_contains(svg, ">hits<");
    cr_expect(!strstr(svg, "<b>") && !strstr(svg, "nan"));
    dfrun_ok("compare a all.svg --to all.svg");
}

/* The classes are sorted, so any holdout of this table has the same sequence of them. */
static void write_table_model(const char *first_class, int first_row)
{
    Text table = {0};
    text_printf(&table, "id,a,b,y\n");
    for (int k = 0, row = first_row; k < 40; k++, row = (row + 1) % 40)
        text_printf(&table, "%d,%d,%d,%s\n", row, row * 7 % 41, row,
                    !row       ? first_class
                    : row < 20 ? "n"
                               : "y");
    scratch_text("table.csv", text_string(&table));
    text_free(&table);
    scratch_text("model.yaml", "inputs: {x: {columns: [a], standardize: true}, y: {classes: auto}}\n"
                               "data: {train: {csv: table.csv}, eval: {holdout: 0.25}}\n"
                               "net:\n"
                               "  - {op: linear, name: logits, in: x, out_features: 2}\n"
                               "  - {op: cross_entropy, in: [logits, y]}\n"
                               "  - {op: auc, in: [logits, y]}\n"
                               "  - {op: mean_metric, name: miss, in: [logits], higher_is_better: false}\n"
                               "train: {batch_size: 10, steps: 9, optimizer: {type: sgd, lr: 1}}\n");
}

static Ran compare_features(const char *eval)
{
    dfrun_ok(TRAIN "--out a --force --set 'data.eval=%s'", eval);
    dfrun_ok(TRAIN "--out b --force --set 'data.eval=%s' --set inputs.x.columns=[a,b]", eval);
    return dfrun_ok("compare a b");
}

Test(compare, warns_only_if_the_judged_rows_or_targets_differ)
{
    write_table_model("n", 7);
    dfrun_ok(TRAIN "--out reordered");
    write_table_model("n", 0);
    Ran ran = compare_features("{holdout: 0.25}");
    assert_contains(ran.err, "a was judged on other rows or targets than b");
    cr_expect(!strchr(ran.out, '*'), "%s", ran.out);
    cr_expect_str_empty(dfrun_ok("compare a reordered").err);
    cr_expect_str_empty(compare_features("{holdout: 0.25, groups: id}").err);
    cr_expect_str_empty(compare_features("{holdout: 0.6, latest: id}").err);
    cr_expect_str_empty(compare_features("{csv: table.csv}").err);
    write_table_model("y", 0);
    dfrun_ok(TRAIN "--out relabelled --set 'data.eval={csv: table.csv}'");
    assert_contains(dfrun_ok("compare a relabelled").err, "other rows or targets");
}

Test(compare, marks_the_best_run_in_each_metric)
{
    write_table_model("n", 0);
    Ran ran = compare_features("{csv: table.csv}");
    assert_contains(ran.out, "*1.000");
    assert_contains(ran.out, "\n* the best");
    ran = dfrun_ok("compare a b --json");
    bool misses_less =
        number_at(last_record("a", "eval"), "miss") < number_at(last_record("b", "eval"), "miss");
    cr_expect(
        json_same(json_member(run_in(ran, 0), "best_in"), parse_json(misses_less ? "[\"miss\"]" : "[]")));
    cr_expect(json_same(json_member(run_in(ran, 1), "best_in"),
                        parse_json(misses_less ? "[\"auc\"]" : "[\"auc\", \"miss\"]")));
    cr_expect(!strchr(dfrun_ok("compare a a").out, '*'), "a tie of all has no best");
}

Test(compare, refuses_what_is_no_run_and_replaces_no_other_file)
{
    dfrun_ok(TRAIN "--out runs/a --steps 1");
    scratch_text("logo.svg", "<svg/>");
    dfrun_fails(2, "which runs?", "compare");
    dfrun_fails(3, "cannot read absent", "compare runs/a absent");
    dfrun_fails(3, "dfrun compare runs/*", "compare runs");
    dfrun_fails(3, "model.yaml is a file", "compare model.yaml");
    dfrun_fails(2, "would replace", "compare runs/a --to logo.svg");
    dfrun_fails(2, "would replace", "compare runs/a --to runs/a/curves.svg");
    dfrun_fails(2, "end its name in .svg", "compare runs/a --to all.png");
    cr_expect_str_eq(dfrun_ok("--complete compare runs/a r").out, ":folders\n");
}
