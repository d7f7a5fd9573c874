/* The model.yaml in a run's folder. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "formats/npy_writer.h"
#include "tests/cli/models.h"
#include "tests/cli/program.h"

TestSuite(resolved, .timeout = 600);

static void write_rows(const char *name, float phase)
{
    enum { ROWS = 12, WIDTH = 2 };
    float values[ROWS * WIDTH];
    for (int k = 0; k < COUNT_OF(values); k++)
        values[k] = (float)(k * 7 % 11) / 11 + phase;
    Error error;
    NpyWriter *writer = npy_writer_open(scratch_text(name, ""), TYPE_F32, (Shape){2, {ROWS, WIDTH}}, &error);
    cr_assert(writer && npy_writer_append(writer, values, ROWS, &error) && npy_writer_commit(writer, &error));
}

static void write_scattered_model(void)
{
    write_rows("my $5: model/rows/x.npy", 0);
    write_rows("home/y.npy", 1);
    write_rows("other.npy", 2);
    scratch_text("my $5: model/parts/dense.yaml",
                 "blocks: {dense: {args: {width: , act: tanh}, inputs: [v],\n"
                 "                 net: [{op: linear, name: fc, in: v, out_features: $width}, $act]}}\n");
    scratch_text("my $5: model/parts/all.yaml", "include: dense.yaml\n");
    scratch_text("my $5: model/price$.yaml",
                 "include: [parts/all.yaml, parts/dense.yaml]\n"
                 "x-shape: &pair {shape: [2]}\n"
                 "vars: {dir: rows, width: 3, files: {x: $dir/x.npy, y: ~/y.npy}}\n"
                 "inputs: {x: *pair, y: {<<: *pair, scale: 'max(1, 2)', mean: }}\n"
                 "data: {train: {arrays: $files}, eval: {arrays: {x: $dir/x.npy, y: missing.npy}}}\n"
                 "net:\n"
                 "  - {op: dense, name: body, repeat: 2, width: $width + $i}\n"
                 "  - {op: linear, name: out, out_features: 2}\n"
                 "  - {op: mse_loss, in: [out, y]}\n"
                 "train: {batch_size: 4, epochs: 9}\n");
}

Test(resolved, runs_again_from_anywhere_without_its_includes_and_flags)
{
    write_scattered_model();
    Conditions at_home = {.environment = {arena_printf(test_arena(), "HOME=%s", scratch_path("home"))}};
    assert_status(dfrun_under(at_home, "train 'my $5: model/price$.yaml' --out first --set width=5 --steps 7 "
                                       "--seed 3 --set data.eval.arrays.y=other.npy --devices cpu:0*2,cpu:1 "
                                       "--place body.1=cpu:2"),
                  0);
    cr_assert(!remove(scratch_path("my $5: model/parts/dense.yaml")));
    assert_status(dfrun_under((Conditions){.folder = "far/away"}, "train ../../first/model.yaml"), 0);
    assert_same_run("first", "far/away/runs/price$-1", 0);
    cr_assert_str_eq(scratch_read("first/model.yaml"), scratch_read("far/away/runs/price$-1/model.yaml"));
    assert_contains(scratch_read("first/model.yaml"), "body.1: cpu:2");
}

Test(resolved, leaves_no_placement_to_defaults)
{
    write_small_model();
    dfrun_ok("train model.yaml --out run --steps 1");
    assert_contains(scratch_read("run/model.yaml"), "placement:\n  devices: cpu:0\n  strategy: data\n");
}

Test(resolved, never_replaces_the_users_own_model)
{
    write_small_model();
    const char *own = scratch_read("model.yaml");
    assert_contains(dfrun_ok("train model.yaml --out . --set width=3").err, "model.resolved.yaml");
    cr_assert_str_eq(scratch_read("model.yaml"), own);
    dfrun_ok("train model.resolved.yaml --out again");
    assert_same_run(".", "again", 0);

    scratch_text("other.yaml", own);
    dfrun_ok("train other.yaml --out . --force");
    cr_assert_str_eq(scratch_read("model.yaml"), own);
    assert_contains(scratch_read("model.resolved.yaml"), "name: \"other\"");
}

Test(resolved, stays_while_it_is_the_model_being_run)
{
    write_small_model();
    dfrun_ok("train model.yaml --out run --stop-after 3");
    const char *first = scratch_read("run/model.yaml");
    dfrun_ok("train run/model.yaml --out run --resume");
    cr_assert(!scratch_exists("run/model.resolved.yaml"));

    dfrun_ok("train run/model.yaml --out run --resume --epochs 3");
    cr_assert_str_eq(scratch_read("run/model.yaml"), first);
    assert_contains(scratch_read("run/model.resolved.yaml"), "epochs: 3");

    dfrun_ok("train model.yaml --out run --resume --epochs 4");
    assert_contains(scratch_read("run/model.yaml"), "epochs: 4");
    cr_assert(!scratch_exists("run/model.resolved.yaml"));
}

Test(resolved, a_path_that_yaml_cannot_hold_does_not_stop_the_run)
{
    write_rows("caf\xE9/x.npy", 0);
    scratch_text("caf\xE9/model.yaml",
                 "inputs: {x: {shape: [2]}}\n"
                 "data: {train: {arrays: {x: x.npy}}}\n"
                 "net: [{op: linear, out_features: 2}, {op: mse_loss, in: [linear, x]}]\n"
                 "train: {batch_size: 4}\n");
    assert_contains(dfrun_ok("train caf\xE9/model.yaml --out run").err, "the model as run is not saved");
    cr_assert(scratch_exists("run/weights.safetensors") && !scratch_exists("run/model.yaml"));
}

Test(resolved, a_tables_path_is_made_absolute_but_not_the_keys_beside_it)
{
    scratch_text("here/rows.csv", "a;b\n1;2\n2;3\n3;5\n4;4\n");
    scratch_text("here/model.yaml", "inputs: {a: {shape: [1]}, b: {shape: [1]}}\n"
                                    "data: {train: {csv: rows.csv, delimiter: ';'}}\n"
                                    "net: [{op: linear, out_features: 1}, {op: mse_loss, in: [linear, b]}]\n"
                                    "train: {batch_size: 2}\n");
    dfrun_ok("train here/model.yaml --out first");
    dfrun_ok("train first/model.yaml --out second");
    assert_same_run("first", "second", 0);
}
