/* Recomputation and memory limits, from end to end. */
#include <criterion/criterion.h>
#include <string.h>

#include "base/machine.h"
#include "tests/cli/plugin_paths.h"
#include "tests/cli/program.h"

TestSuite(memory, .timeout = 600);

static void expect_same_bits(const char *flags, const char *const *choices, int count)
{
    dfrun_ok("train model.yaml %s --log-every 1 --force --out kept --recompute none", flags);
    for (int k = 0; k < count; k++) {
        dfrun_ok("train model.yaml %s --log-every 1 --force --out redone --recompute %s", flags, choices[k]);
        assert_same_run("kept", "redone", 0);
    }
}

Test(memory, recomputing_gives_the_same_bits)
{
    static const char *const choices[] = {"all", "stem", "pool", "*.main,*.gelu", "memory,early"};
    scratch_text("model.yaml", read_whole("tests/plans/recomputed.yaml", NULL));
    expect_same_bits("", choices, COUNT_OF(choices));
    expect_same_bits("--set train.precision=bf16", choices, 2);
    expect_same_bits("--devices cpu:0,cpu:1 --strategy pipeline --set train.microbatches=2", choices, 1);
    expect_same_bits("--devices cpu:0,cpu:1 --ranks 2 --strategy sharded --tensor-parallel 2", choices, 1);
}

/* A GPU's kernels round only what they store, so a copy must be fused as its original is. */
Test(memory, recomputing_gives_the_same_bits_on_a_gpu_in_bf16)
{
    static const char *const choices[] = {"all", "gelu"};
    offer_devices();
    scratch_text("model.yaml",
                 "inputs: {x: {shape: [16]}, y: {classes: 4}}\n"
                 "data: {train: {synthetic: 16}}\n"
                 "net:\n"
                 "  - {op: linear, in: x, out_features: 16}\n"
                 "  - {op: gelu, approximate: tanh}\n"
                 "  - {op: linear, name: logits, out_features: 4}\n"
                 "  - {op: cross_entropy, in: [logits, y]}\n"
                 "train: {batch_size: 16, steps: 3, precision: bf16, optimizer: {type: sgd, lr: 0.1}}\n");
    expect_same_bits("--devices opencl:0", choices, COUNT_OF(choices));
}

/* It keeps 64 MiB of activations, and has hardly any weights. */
static void write_long_net(void)
{
    scratch_text("model.yaml", "inputs: {x: {shape: [8]}, y: {shape: [8]}}\n"
                               "data: {train: {synthetic: 32768}}\n"
                               "blocks: {unit: {net: [{op: linear, out_features: 8}, silu]}}\n"
                               "net: [{op: unit, name: h, in: x, repeat: 32}, {op: mse_loss, in: [h, y]}]\n"
                               "train: {batch_size: 32768, microbatches: 1, steps: 1}\n");
}

static const Json *first_device(const char *flags)
{
    const Json *report = parse_json(dfrun_ok("check model.yaml --no-data --json %s", flags).out);
    return json_item(json_member(report, "devices"), 0);
}

Test(memory, a_limit_is_met_by_recomputing_or_else_refused)
{
    write_long_net();
    const Json *device = first_device("");
    double bytes = number_at(device, "memory_bytes");
    cr_expect_float_eq(bytes,
                       number_at(device, "weights_bytes") + number_at(device, "optimizer_bytes") +
                           number_at(device, "working_bytes") + number_at(device, "overhead_bytes"),
                       4);
    cr_expect_float_eq(number_at(device, "activations_bytes"), 64 << 20, 4 << 20);
    Label limit = label_printf("--memory-limit %dM", (int)(bytes / (1 << 20)) - 20);

    cr_expect_null(strstr(dfrun_ok("train model.yaml --out free").err, "recomputes"));
    assert_contains(dfrun_ok("train model.yaml --out tight %s", limit.text).err, "(silu)");
    assert_same_weights("free", "tight", 0);
    assert_contains(dfrun_ok("check model.yaml %s --dump-graph=recomputed", limit.text).out, "# recomputed");
    dfrun_fails(4, "with --recompute auto, cpu:0 alone would fit", "train model.yaml --recompute none %s",
                limit.text);
    dfrun_fails(4, "with activations recomputed, it would still lack", "train model.yaml --memory-limit 20M");
}

Test(memory, the_data_counts_too)
{
    if (machine_heap_bytes() < 100 << 10)
        cr_skip_test("a sanitizer has replaced malloc");
    enum { ROWS = 3072, COLUMNS = 1024 };
    Text table = {0};
    for (int column = 0; column < COLUMNS; column++)
        text_printf(&table, "c%d,", column);
    text_printf(&table, "y\n");
    char row[2 * COLUMNS + 1] = "";
    for (int k = 0; k < 2 * COLUMNS; k++)
        row[k] = k % 2 ? ',' : '1';
    for (int k = 0; k < ROWS; k++)
        text_printf(&table, "%s%d\n", row, k % 2);
    scratch_text("table.csv", text_string(&table));
    text_free(&table);
    scratch_text("model.yaml",
                 "inputs: {x: {shape: [1024], columns: ['c*']}, y: {shape: [1], columns: [y]}}\n"
                 "data: {train: {csv: table.csv}}\n"
                 "net: [{op: linear, name: out, in: x, out_features: 1}, {op: mse_loss, in: [out, y]}]\n"
                 "train: {batch_size: 4, steps: 1}\n");
    int mebibytes = (int)(number_at(first_device(""), "memory_bytes") / (1 << 20));
    dfrun_fails(4, "past its limit", "check model.yaml --memory-limit %dM", mebibytes + 1);
    dfrun_fails(4, "the data takes", "train model.yaml --memory-limit %dM", mebibytes + 1);
    dfrun_ok("train model.yaml --memory-limit %dM", mebibytes + 64);
}

Test(memory, check_refuses_a_net_that_is_past_a_gpu_of_this_machine)
{
    offer_devices();
    write_long_net();
    dfrun_ok("check model.yaml --no-data --devices opencl:0");
    dfrun_fails(4, "of memory, but has",
                "check model.yaml --no-data --devices opencl:0 --set 'inputs.x.shape=[4096, 8]' "
                "--set 'inputs.y.shape=[4096, 8]' --batch-size 4000000");
}
