/* `dfrun train`: its records, its flags and the keys of the recipe that steer the loop. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "tests/cli/models.h"
#include "tests/cli/program.h"

TestSuite(train, .init = write_small_model, .timeout = 600);

/* "10 16" */
static const char *steps_of(const Json *records)
{
    const char *steps = "";
    for (int k = 0; k < json_length(records); k++)
        steps = arena_printf(test_arena(), "%s%s%g", steps, k ? " " : "",
                             number_at(json_item(records, k), "step"));
    return steps;
}

Test(train, fills_the_next_free_folder)
{
    static const char *const files[] = {"weights.safetensors", "checkpoint.safetensors", "metrics.jsonl",
                                        "model.yaml", "curves.svg"};
    dfrun_ok("train model.yaml");
    assert_contains(dfrun_ok("train model.yaml").err, "runs/model-2");
    for (int k = 0; k < COUNT_OF(files); k++)
        cr_assert(scratch_exists(label_printf("runs/model-2/%s", files[k]).text), "%s", files[k]);
    assert_same_run("runs/model-1", "runs/model-2", 0);
    dfrun_ok("train model.yaml --seed 1");
    cr_assert(weight_differs("runs/model-1", "runs/model-3", "hidden.weight"));
}

Test(train, a_folder_that_holds_a_run_needs_force)
{
    dfrun_ok("train model.yaml --out run");
    const char *records = scratch_read("run/metrics.jsonl");
    dfrun_fails(2, "already holds a run", "train model.yaml --out run");
    dfrun_fails(
        3, "absent.npy",
        "train model.yaml --out run --force --set 'data.eval={arrays: {x: absent.npy, y: absent.npy}}'");
    cr_assert_str_eq(scratch_read("run/metrics.jsonl"), records);
    cr_assert(scratch_exists("run/checkpoint.safetensors"));
    dfrun_ok("train model.yaml --out run --force --steps 2");
    cr_assert_str_eq(steps_of(read_records("run", NULL)), "2 2");
}

Test(train, logs_and_evaluates_at_their_periods_and_at_the_end)
{
    dfrun_ok("train model.yaml --out usual");
    cr_assert_str_eq(steps_of(read_records("usual", "train")), "10 16");
    cr_assert_str_eq(steps_of(read_records("usual", "eval")), "8 16");
    dfrun_ok("train model.yaml --out chosen --log-every 7 --set train.eval_every=5");
    cr_assert_str_eq(steps_of(read_records("chosen", "train")), "7 14 16");
    cr_assert_str_eq(steps_of(read_records("chosen", "eval")), "5 10 15 16");
    cr_assert_eq(number_at(last_record("chosen", "train"), "epoch"), 2);
    cr_assert_eq(number_at(last_record("chosen", "eval"), "samples"), 20);
    assert_same_weights("usual", "chosen", 0);
}

Test(train, records_hold_each_steps_own_rate)
{
    dfrun_ok("train model.yaml --out run --steps 4 --log-every 1 "
             "--set 'train.schedule={type: linear, warmup_steps: 2}'");
    static const double rates[] = {0.005, 0.01, 0.01, 0.005};
    for (int k = 0; k < COUNT_OF(rates); k++)
        cr_assert_float_eq(number_at(json_item(read_records("run", "train"), k), "lr"), rates[k], 1e-9);
}

Test(train, json_is_the_last_record_and_nothing_else)
{
    Ran ran = dfrun_ok("train model.yaml --out a --json");
    cr_assert(json_same(parse_json(ran.out), last_record("a", "eval")));
    ran = dfrun_ok("train model.yaml --out b --json --set data.eval=null");
    cr_assert(json_same(parse_json(ran.out), last_record("b", "train")));
}

Test(train, people_see_a_lone_loss_once_and_several_by_name)
{
    Ran ran = dfrun_ok("train model.yaml --out one");
    assert_contains(ran.out, "accuracy");
    cr_assert(!strstr(ran.out, "cross_entropy"), "%s", ran.out);
    const Json *record = last_record("one", "eval");
    cr_assert_eq(number_at(record, "cross_entropy"), number_at(record, "loss"));

    ran = dfrun_ok("train model.yaml --out two "
                   "--set 'net.4={op: cross_entropy, name: smooth, in: [logits, y], weight: 0.5}'");
    assert_contains(ran.out, "cross_entropy");
    assert_contains(ran.out, "smooth");
    record = last_record("two", "eval");
    cr_assert_float_eq(number_at(record, "loss"), 1.5 * number_at(record, "cross_entropy"), 1e-6);
}

Test(train, an_unmet_expectation_is_status_1_after_saving)
{
    dfrun_ok("train model.yaml --expect accuracy>=0 --expect 'loss < 100'");
    Ran ran = dfrun_fails(
        1, "expected accuracy>1",
        "train model.yaml --out run --json --expect accuracy>1 --expect step==16 --expect loss<0");
    assert_contains(ran.err, "expected loss<0");
    cr_assert(!strstr(ran.err, "step==16"));
    cr_assert_eq(number_at(parse_json(ran.out), "step"), 16);
    cr_assert(scratch_exists("run/weights.safetensors"));
    dfrun_ok("train model.yaml --stop-after 3 --expect accuracy>1");
}

Test(train, max_time_ends_as_a_finished_run_does)
{
    Ran ran = dfrun_fails(1, "--max-time ends the run",
                          "train model.yaml --out run --steps 2e9 --set train.eval_every=1e9 --max-time 0.2s "
                          "--expect accuracy>1 --json");
    cr_assert(json_same(parse_json(ran.out), last_record("run", "eval")));
    double step = number_at(last_record("run", "eval"), "step");
    cr_assert_eq(number_at(last_record("run", "train"), "step"), step);
    dfrun_ok("train model.yaml --out plain --steps %.0f --set train.eval_every=1e9", step);
    assert_same_run("run", "plain", 0);
}

Test(train, init_takes_weights_and_reinit_makes_exceptions)
{
    const char *still = "--steps 1 --set train.optimizer.lr=0";
    dfrun_ok("train model.yaml --out trained");
    dfrun_ok("train model.yaml --out fresh %s", still);
    dfrun_ok("train model.yaml --out copy --init trained/weights.safetensors %s", still);
    assert_same_weights("trained", "copy", 0);
    dfrun_ok("train model.yaml --out mixed --init trained --reinit logits %s", still);
    cr_assert(!weight_differs("mixed", "trained", "hidden.weight"));
    cr_assert(weight_differs("mixed", "trained", "logits.weight"));
    cr_assert(!weight_differs("mixed", "fresh", "logits.weight"));

    dfrun_fails(3, "logits.",
                "train model.yaml --init trained --set inputs.y.classes=5 --set net.2.out_features=5");
    dfrun_ok("train model.yaml --init trained --set inputs.y.classes=5 --set net.2.out_features=5 --reinit "
             "logits");
    dfrun_fails(2, "logit", "train model.yaml --init trained --reinit logit");
    dfrun_fails(3, "nowhere", "train model.yaml --init nowhere");
}

Test(train, init_may_be_the_run_that_force_replaces)
{
    dfrun_ok("train model.yaml --out run");
    dfrun_ok("train model.yaml --out beside --init run");
    dfrun_ok("train model.yaml --out run --init run --force");
    assert_same_run("run", "beside", 0);
}

Test(train, frozen_parameters_and_their_statistics_stay)
{
    write_stateful_model();
    dfrun_ok("train model.yaml --out before --steps 2");
    Ran ran = dfrun_ok("train model.yaml --out after --init before --set train.freeze=conv,norm");
    assert_contains(ran.err, "195 of them trained");
    cr_assert(!strstr(ran.err, "warning"), "%s", ran.err);
    cr_assert(!weight_differs("before", "after", "conv.weight"));
    cr_assert(!weight_differs("before", "after", "norm.bias"));
    cr_assert(!weight_differs("before", "after", "norm.running_mean"));
    cr_assert(weight_differs("before", "after", "logits.weight"));
}

Test(train, a_parameter_without_a_gradient_stays_with_a_warning)
{
    dfrun_ok("train model.yaml --out before");
    Ran ran = dfrun_ok("train model.yaml --out after --init before --set net.1=stop_gradient --quiet");
    assert_contains(ran.err, "warning: no gradient reaches 'hidden.weight'");
    cr_assert(!weight_differs("before", "after", "hidden.weight"));
    cr_assert(weight_differs("before", "after", "logits.weight"));
}

Test(train, divergence_is_status_5_and_names_the_step)
{
    Ran ran = dfrun_fails(5, "not finite at step 2",
                          "train model.yaml --out run --json --set 'train.optimizer={type: sgd, lr: 1e30}'");
    cr_assert_str_empty(ran.out);
    assert_contains(ran.err, "the weights of step 0 are in run");
    dfrun_ok("eval run");
    dfrun_ok("train model.yaml --out run --resume");
}

static void check_early_stopping(const char *metric, double sign)
{
    enum { PATIENCE = 3 };
    Ran ran = dfrun_ok("train model.yaml --out %s --json --epochs 500 "
                       "--set 'train.early_stopping={metric: %s, patience: %d}'",
                       metric, metric, PATIENCE);
    assert_contains(ran.err, "stopping early");
    const Json *records = read_records(metric, "eval"), *kept = last_record(metric, "eval");
    int best = 0, count = json_length(records) - 1;
    for (int k = 1; k < count; k++)
        if (sign * number_at(json_item(records, k), metric) >
            sign * number_at(json_item(records, best), metric))
            best = k;
    cr_assert_eq(count, best + 1 + PATIENCE);
    cr_assert(json_same(kept, json_item(records, best)) && json_same(kept, parse_json(ran.out)));
    dfrun_ok("train model.yaml --out plain --force --steps %.0f", number_at(kept, "step"));
    assert_same_weights("plain", metric, 0);
    dfrun_ok("eval model.yaml --weights %s --expect loss==%.9g", metric, number_at(kept, "loss"));
}

Test(train, early_stopping_keeps_the_best_weights)
{
    check_early_stopping("loss", -1);
    check_early_stopping("accuracy", 1);
    dfrun_fails(
        2, "needs an eval split",
        "train model.yaml --set data.eval=null --set 'train.early_stopping={metric: loss, patience: 1}'");
}

Test(train, a_trace_shows_every_devices_work_and_changes_nothing)
{
    dfrun_ok("train model.yaml --out plain --devices cpu:0,cpu:1");
    dfrun_ok("train model.yaml --out traced --devices cpu:0,cpu:1 --trace trace.json");
    assert_same_run("plain", "traced", 0);
    const Json *events = json_member(parse_json(scratch_read("trace.json")), "traceEvents");
    int devices_seen = 0;
    for (int k = 0; k < json_length(events); k++) {
        const Json *event = json_item(events, k);
        if (strcmp(json_as_text(json_member(event, "ph")), "X") != 0)
            continue;
        cr_assert(number_at(event, "ts") >= 0 && number_at(event, "dur") >= 0);
        devices_seen |= 1 << (int)number_at(event, "tid");
    }
    cr_assert_eq(devices_seen, 3);
    dfrun_fails(3, "absent/trace.json", "train model.yaml --steps 2e9 --trace absent/trace.json");
}

Test(train, a_trace_replaces_only_a_trace)
{
    dfrun_ok("train model.yaml --out run --trace trace.json");
    dfrun_fails(2, "holds no trace", "train model.yaml --trace %s", scratch_text("notes", "mine"));
    dfrun_fails(2, "this command reads", "eval model.yaml --weights run --trace run/weights.safetensors");
    dfrun_ok("eval model.yaml --weights run --trace trace.json");
}

Test(train, reinit_of_a_shared_layer_names_the_owner)
{
    const char *tied = "model.yaml --set width=4 --set 'net.1={op: linear, name: twin, out_features: 4, "
                       "share: hidden}'";
    dfrun_ok("train %s --out run", tied);
    dfrun_fails(2, "'twin' shares 'hidden.weight'", "train %s --init run --reinit twin", tied);
}

Test(train, what_cannot_run_here_is_status_4_and_leaves_no_folder)
{
    dfrun_fails(4, "cuda:999", "train model.yaml --out run --devices cuda:999");
    dfrun_fails(4, "memory", "train model.yaml --out run --set width=1e6 --set inputs.x.shape=[1e6]");
    cr_assert(!scratch_exists("run"));
}
