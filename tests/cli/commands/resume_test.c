/* Pausing a run and going on with it, and the checkpoints that are refused. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "tests/cli/models.h"
#include "tests/cli/program.h"

#define TRAIN "train model.yaml --log-every 1 "
#define CHECKPOINT "run/checkpoint.safetensors"

TestSuite(resume, .init = write_stateful_model, .timeout = 600);

Test(resume, pausing_after_every_step_changes_no_bit)
{
    dfrun_ok("train model.yaml --log-every 4 --out whole");
    for (int step = 1; step < 15; step++) {
        Ran ran = dfrun_ok("train model.yaml --log-every 4 --out run --resume --json --stop-after %d", step);
        cr_assert_eq(number_at(parse_json(ran.out), "step"), step);
    }
    dfrun_ok("train model.yaml --log-every 4 --out run --resume");
    assert_same_run("whole", "run", 0);
    cr_assert_str_eq(scratch_read("whole/curves.svg"), scratch_read("run/curves.svg"));
}

Test(resume, a_finished_run_only_gives_its_result_again)
{
    const char *result = dfrun_ok(TRAIN "--out run --resume").out,
               *records = scratch_read("run/metrics.jsonl");
    cr_assert_str_eq(dfrun_ok(TRAIN "--out run --resume").out, result);
    dfrun_fails(1, "expected", TRAIN "--out run --resume --expect loss<0");
    cr_assert_str_eq(scratch_read("run/metrics.jsonl"), records);
}

Test(resume, goes_on_under_any_placement)
{
    dfrun_ok(TRAIN "--out whole");
    dfrun_ok(TRAIN "--out run --resume --stop-after 3 --devices cpu:0,cpu:1,cpu:2");
    dfrun_ok(TRAIN "--out run --resume --stop-after 7 --devices cpu:1,cpu:0 --strategy pipeline");
    dfrun_ok(TRAIN "--out run --resume --stop-after 11 --devices cpu:0*3,cpu:1 --place norm=cpu:2,cpu:3");
    size_t size;
    const char *bytes = read_whole(scratch_path(CHECKPOINT), &size);
    cr_assert(!memmem(bytes, size, "cpu", 3));
    dfrun_ok(TRAIN "--out run --resume");
    assert_same_run("whole", "run", 1e-4);
}

Test(resume, a_run_may_grow_but_not_shrink)
{
    dfrun_ok(TRAIN "--set train.schedule=null --out whole --epochs 5");
    dfrun_ok(TRAIN "--set train.schedule=null --out run --epochs 2");
    dfrun_ok(TRAIN "--set train.schedule=null --out run --epochs 5 --resume --set train.checkpoint_every=2");
    assert_same_run("whole", "run", 0);
    dfrun_fails(2, "not shrink", TRAIN "--set train.schedule=null --out run --epochs 4 --resume");
}

Test(resume, a_changed_net_recipe_or_data_set_is_refused_with_what_changed)
{
    static const struct {
        const char *setting, *told;
        int status;
    } changes[] = {
        {"net.0.out_channels=5", "net.conv was", 2},
        {"net.2=relu", "net.relu was absent", 2},
        {"net.4.p=0.5", "net.dropout was", 2},
        {"inputs.x.augment.hflip=false", "inputs.x was", 2},
        {"inputs.x.scale=2", "inputs.x was", 2},
        {"train.seed=1", "train.seed was 0; now it is 1", 2},
        {"train.batch_size=4", "train.batch_size was 8; now it is 4", 2},
        {"train.microbatches=2", "train.microbatches was", 2},
        {"train.shuffle=false", "train.shuffle was", 2},
        {"train.optimizer.lr=0.02", "train.optimizer was", 2},
        {"train.optimizer.type=sgd", "train.optimizer was", 2},
        {"train.schedule.type=linear", "train.schedule was", 2},
        {"train.clip_grad_norm=1", "train.clip_grad_norm was", 2},
        {"train.freeze=conv", "train.freeze was", 2},
        {"train.no_decay=norm", "train.no_decay was", 2},
        {"train.sync_batch_norm=false", "train.sync_batch_norm was", 2},
        {"train.early_stopping={metric: loss, patience: 2}", "train.early_stopping was", 2},
        {"data.train.synthetic=51", "data.train was 40 rows", 3},
        {"data.eval=null", "data.eval was", 3},
    };
    dfrun_ok(TRAIN "--out whole");
    dfrun_ok(TRAIN "--out run --stop-after 6");
    const char *model = scratch_read("run/model.yaml");
    for (int k = 0; k < COUNT_OF(changes); k++)
        dfrun_fails(changes[k].status, changes[k].told, TRAIN "--out run --resume --set '%s'",
                    changes[k].setting);
    cr_assert_str_eq(scratch_read("run/model.yaml"), model);
    dfrun_ok(TRAIN "--out run --resume");
    assert_same_run("whole", "run", 0);
}

Test(resume, init_counts_only_when_there_is_no_checkpoint)
{
    dfrun_ok(TRAIN "--out start --seed 9");
    dfrun_ok(TRAIN "--out whole --init start");
    dfrun_ok(TRAIN "--out run --init start --resume --stop-after 4");
    cr_assert(!remove(scratch_path("start/weights.safetensors")));
    dfrun_ok(TRAIN "--out run --init start --resume");
    assert_same_run("whole", "run", 0);
}

Test(resume, weights_without_a_checkpoint_are_not_replaced)
{
    dfrun_ok(TRAIN "--out run");
    cr_assert(!remove(scratch_path(CHECKPOINT)));
    dfrun_fails(3, "holds weights but no checkpoint", TRAIN "--out run --resume");
    cr_assert(scratch_exists("run/weights.safetensors"));
}

Test(resume, drops_the_records_that_came_after_the_checkpoint)
{
    dfrun_ok(TRAIN "--out whole");
    dfrun_ok(TRAIN "--out run --stop-after 6");
    scratch_text("run/metrics.jsonl",
                 arena_printf(test_arena(), "%s{\"split\": \"tra", scratch_read("whole/metrics.jsonl")));
    dfrun_ok(TRAIN "--out run --resume");
    assert_same_run("whole", "run", 0);
}

Test(resume, early_stopping_remembers_its_best_and_its_patience)
{
    const char *line = TRAIN "--epochs 200 --set 'train.early_stopping={metric: loss, patience: 3}'";
    const char *result = dfrun_ok("%s --out whole", line).out;
    int end = (int)number_at(last_record("whole", "train"), "step");
    cr_assert_lt(number_at(last_record("whole", "eval"), "step"), end - 7);
    dfrun_ok("%s --out run --stop-after %d", line, end - 7);
    for (int again = 0; again < 2; again++) {
        cr_assert_str_eq(dfrun_ok("%s --out run --resume", line).out, result);
        assert_same_run("whole", "run", 0);
    }
}

static void assert_refused(const char *bytes, size_t size, const char *reason)
{
    scratch_bytes(CHECKPOINT, bytes, size);
    assert_contains(dfrun_fails(3, reason, TRAIN "--out run --resume").err, CHECKPOINT);
}

/* With the byte after the first `marker` changed. */
static const char *altered(const char *bytes, size_t size, const char *marker)
{
    char *copy = arena_copy(test_arena(), bytes, size), *at = memmem(copy, size, marker, strlen(marker));
    cr_assert(at, "%s", marker);
    at += strlen(marker);
    at[strspn(at, "\\\": ")]++;
    return copy;
}

Test(resume, a_cut_or_altered_checkpoint_is_named_as_such)
{
    dfrun_ok(TRAIN "--out run --stop-after 6");
    const char *records = scratch_read("run/metrics.jsonl");
    size_t size;
    const char *bytes = read_whole(scratch_path(CHECKPOINT), &size);
    const size_t cuts[] = {0, 5, 100, size - 1};
    for (int k = 0; k < COUNT_OF(cuts); k++)
        assert_refused(bytes, cuts[k], "cut");
    char *flipped = arena_copy(test_arena(), bytes, size);
    flipped[size - 4] ^= 1;
    assert_refused(flipped, size, "altered");
    assert_refused(altered(bytes, size, "\\\"step\\\""), size, "altered");
    assert_refused(altered(bytes, size, "\"logits.bia"), size, "altered");
    assert_refused(altered(bytes, size, "dfrun.checkpoint"), size, "format 3");
    bytes = read_whole(scratch_path("run/weights.safetensors"), &size);
    assert_refused(bytes, size, "not a dfrun checkpoint");
    cr_assert_str_eq(scratch_read("run/metrics.jsonl"), records);
}
