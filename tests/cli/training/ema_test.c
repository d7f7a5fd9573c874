/* `train.ema` and `train.lr_scale`, against what runs without them give. */
#include <criterion/criterion.h>
#include <math.h>

#include "formats/safetensors.h"
#include "tests/cli/models.h"
#include "tests/cli/plugin_paths.h"
#include "tests/cli/program.h"

#define TRAIN "train model.yaml --threads 1 --log-every 1 "
#define BOTH "--set train.ema=0.7 --set 'train.lr_scale={conv: 0.1, \"*.bias\": 3}' "

TestSuite(ema, .init = write_stateful_model, .timeout = 600);

Test(ema, is_the_moving_average_of_a_run_without_it)
{
    static const char *const names[] = {"conv.weight", "norm.bias", "norm.running_var", "logits.weight"};
    enum { STEPS = 4 };
    dfrun_ok(TRAIN "--out step0 --steps 1");
    for (int step = 1; step <= STEPS; step++)
        dfrun_ok(TRAIN "--init step0 --steps %d --stop-after %d --out step%d", STEPS, step, step);
    Ran ran = dfrun_ok(TRAIN "--init step0 --steps %d --set train.ema=0.75 --set train.eval_every=1 --json "
                             "--out run",
                       STEPS);
    for (int k = 0; k < COUNT_OF(names); k++) {
        int64_t count;
        const float *kept = read_weight("run", names[k], &count), *values[STEPS + 1];
        for (int step = 0; step <= STEPS; step++)
            values[step] = read_weight(label_printf("step%d", step).text, names[k], NULL);
        for (int64_t at = 0; at < count; at++) {
            double average = values[0][at];
            for (int step = 1; step <= STEPS; step++)
                average = 0.75 * average + 0.25 * values[step][at];
            cr_assert(fabs(kept[at] - average) < 1e-6, "%s", names[k]);
        }
    }
    /* Evaluations see the average, and leave no trace in training. */
    cr_expect(json_same(read_records("run", "train"), read_records("step4", "train")));
    cr_expect_float_eq(number_at(parse_json(dfrun_ok("eval run --json").out), "loss"),
                       number_at(parse_json(ran.out), "loss"), 1e-6);
}

Test(ema, starts_from_the_drawn_weights_and_warns_while_they_last)
{
    dfrun_ok(TRAIN "--out still --steps 1 --set train.optimizer.lr=0");
    Ran ran = dfrun_ok(TRAIN "--out run --set train.optimizer.lr=0 --set train.ema=0.99 --ranks 2");
    cr_expect_not(weight_differs("still", "run", "conv.weight"));
    assert_contains(ran.err, "after 15 steps are still 86% the initial ones");
    ran = dfrun_ok(TRAIN "--out head --init run --reinit logits --set train.ema=0.99");
    assert_contains(ran.err, "86% the initial ones");
    ran = dfrun_ok(TRAIN "--out short --steps 1e9 --max-time 0.01 --set train.ema=0.99999");
    assert_contains(ran.err, "the initial ones");
}

Test(ema, holds_on_any_placement_and_resumes_on_another)
{
    static const char *const placements[] = {
        "--devices cpu:0,cpu:1,cpu:2 --strategy sharded",
        "--devices cpu:0,cpu:1,cpu:2,cpu:3 --tensor-parallel 2 --memory-limit 1G",
        "--devices cpu:1,cpu:0 --strategy pipeline --recompute all",
        "--ranks 2",
    };
#define RUN TRAIN BOTH "--set train.eval_every=2 --set train.early_stopping.patience=9 "
    dfrun_ok(RUN "--out whole");
    dfrun_ok(RUN "--out paused --stop-after 7");
    dfrun_ok(RUN "--out paused --resume");
    assert_same_run("whole", "paused", 0);
    for (int k = 0; k < COUNT_OF(placements); k++)
        dfrun_ok(RUN "--out run --resume --stop-after %d %s", 4 * k + 3, placements[k]);
    assert_same_run("whole", "run", 1e-4);
    dfrun_fails(2, "train.ema was 0.7; now it is 0.8", RUN "--out run --resume --set train.ema=0.8");
    dfrun_fails(2, "train.lr_scale was conv=0.1 *.bias=3; now it is *.bias=3 conv=0.1",
                RUN "--out run --resume --set train.lr_scale.conv=0.1");
}

Test(ema, early_stopping_keeps_the_best_average)
{
    Ran ran = dfrun_ok(TRAIN "--out run --json --set train.ema=0.5 --set train.optimizer.lr=0.2 "
                             "--set train.eval_every=1 --set train.early_stopping.patience=2");
    const Json *best = parse_json(ran.out);
    cr_assert_lt(number_at(best, "step"), number_at(last_record("run", "train"), "step"));
    cr_expect_float_eq(number_at(parse_json(dfrun_ok("eval run --json").out), "loss"),
                       number_at(best, "loss"), 1e-6);
    assert_contains(scratch_read("run/curves.svg"),
                    label_printf("weights kept: step %.0f<", number_at(best, "step")).text);
}

Test(ema, only_what_changes_has_an_average)
{
    dfrun_ok(TRAIN "--out run --steps 1 --set train.ema=0.01 --set train.freeze=conv,norm");
    Error error;
    Safetensors *file = safetensors_open(scratch_path("run/checkpoint.safetensors"), &error);
    cr_expect(safetensors_find(file, "logits.weight") && safetensors_find(file, "logits.weight:ema"));
    cr_expect(!safetensors_find(file, "conv.weight:ema") && !safetensors_find(file, "norm.running_var:ema"));
    safetensors_close(file);
    double bytes[2];
    for (int k = 0; k < 2; k++) {
        Ran ran =
            dfrun_ok("check model.yaml --no-data --json --set train.freeze=conv --set train.ema=%g", k / 2.0);
        bytes[k] = number_at(json_item(json_member(parse_json(ran.out), "devices"), 0), "optimizer_bytes");
    }
    cr_expect_eq(bytes[1] - bytes[0], 4 * (4 * 4 + 3 * 64 + 3));
}

/* One step of SGD moves each parameter in proportion to its own rate. The plugin knows nothing of scales. */
Test(ema, a_scaled_rate_is_that_rate_for_the_parameters_that_match)
{
    offer_devices();
#define SGD TRAIN "--steps 1 --set 'train.optimizer={type: sgd, lr: 0.5, weight_decay: 0.1}' "
    dfrun_ok(SGD "--out usual");
    dfrun_ok(SGD "--out slow --set train.optimizer.lr=0.125");
    dfrun_ok(SGD "--out run --set train.lr_scale.conv,logits=0.25 --set train.lr_scale.logits.bias=1");
    cr_expect(!weight_differs("run", "slow", "conv.weight") &&
              !weight_differs("run", "slow", "logits.weight"));
    cr_expect(!weight_differs("run", "usual", "norm.bias") && !weight_differs("run", "usual", "logits.bias"));
    cr_expect(weight_differs("slow", "usual", "conv.weight"));
    dfrun_ok(SGD BOTH "--out cpu");
    dfrun_ok(SGD BOTH "--out plugin --devices fpga:0");
    assert_same_run("cpu", "plugin", 1e-5);
}
