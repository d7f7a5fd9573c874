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
    assert_contains(ran.err, "warning: a was judged on other rows or columns than <b>&");
    assert_contains(ran.out, "\"judged_on_different_rows\": true");
    const char *svg = scratch_read("all.svg");
    assert_contains(svg, ">&lt;b&gt;&amp;</tspan>");
    assert_contains(svg, "do not compare");
    assert_contains(svg, ">hits<");
    cr_expect(!strstr(svg, "<b>") && !strstr(svg, "nan"));
    dfrun_ok("compare a all.svg --to all.svg");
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
