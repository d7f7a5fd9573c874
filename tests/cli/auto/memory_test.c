/* `strategy: auto` where memory is short: what it divides, its microbatches, and its advice. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/cli/models.h"
#include "tests/cli/program.h"

TestSuite(auto_memory, .timeout = 600);

#define GPUS                                                                                                 \
    "machines: [{devices: [{kind: cuda, count: 8, memory: 80GB, flops: 400T, bandwidth: 3TB/s, "             \
    "link: {latency: 5us, rate: 450GB/s}}]}]"

/* 128 MiB for each activation, and next to no weights. `norm` is layer_norm or batch_norm. */
static void write_wide_model(const char *norm)
{
    scratch_text("model.yaml",
                 arena_printf(test_arena(),
                              "inputs: {x: {shape: [4]}, y: {shape: [4]}}\n"
                              "data: {train: {synthetic: 8192}}\n"
                              "net: [{op: linear, in: x, out_features: 4096}, {op: %s, name: norm},"
                              " {op: linear, name: out, out_features: 4},"
                              " {op: mse_loss, in: [out, y]}]\n"
                              "train: {batch_size: 8192, steps: 2}\n",
                              norm));
}

static const Json *checked(const char *flags)
{
    return parse_json(dfrun_ok("check model.yaml --no-data --json %s", flags).out);
}

static const Json *chosen_in(const Json *report)
{
    return json_member(json_member(report, "auto"), "chosen");
}

/* The word after `before` in the message of a run that is refused. */
static const char *advised(const char *flags, const char *before)
{
    const char *message = dfrun_fails(4, before, "check model.yaml --no-data %s", flags).err;
    const char *word = strstr(message, before) + strlen(before);
    return arena_copy(test_arena(), word, strcspn(word, ", "));
}

Test(auto_memory, one_device_gets_microbatches_only_if_it_must_and_keeps_them)
{
    write_wide_model("layer_norm");
    cr_assert_null(chosen_in(checked("--memory-limit 2G")));
    const char *train = "train model.yaml --resume --log-every 1";
    assert_contains(dfrun_ok("%s --out whole --memory-limit 100M", train).err, "with fewer it would not fit");
    dfrun_ok("%s --out run --memory-limit 100M --stop-after 1", train);
    assert_contains(scratch_read("run/model.yaml"), "chosen_microbatches");
    assert_contains(dfrun_ok("%s --out run --memory-limit 100M", train).err, "keeps this run's placement");
    assert_same_run("whole", "run", 0);
    /* They are no part of the run's identity. */
    dfrun_ok("%s --out moved --memory-limit 100M --stop-after 1", train);
    dfrun_ok("%s --out moved", train);
    cr_assert_null(strstr(scratch_read("moved/model.yaml"), "chosen_microbatches"));
    assert_same_records("whole", "moved", 1e-4);
}

Test(auto_memory, leaves_microbatches_that_are_given_or_that_batch_norm_would_feel)
{
    write_wide_model("layer_norm");
    const char *count =
        advised("--memory-limit 100M --set train.microbatches=1", "with train.microbatches: ");
    dfrun_ok("check model.yaml --no-data --memory-limit 100M --set train.microbatches=%s", count);

    write_wide_model("batch_norm");
    dfrun_fails(4, "batch norm then sees", "check model.yaml --no-data --memory-limit 100M");
    dfrun_ok("train model.yaml --out run --memory-limit 100M --set train.freeze=norm --stop-after 1");
    assert_contains(dfrun_ok("check run/model.yaml --no-data --set train.freeze=null --memory-limit 2G").err,
                    "batch norm would see only part of the batch");
}

Test(auto_memory, what_it_advises_for_a_named_strategy_fits)
{
    write_wide_model("layer_norm");
    const char *flags = "--strategy data --devices cpu:0,cpu:1 --recompute none --memory-limit 100M";
    dfrun_ok("check model.yaml --no-data %s --set train.microbatches=%s", flags,
             advised(flags, "with train.microbatches: "));
    dfrun_ok("check model.yaml --no-data %s --memory-limit %s", flags,
             advised(flags, "with --memory-limit "));
    dfrun_fails(4, "with --strategy auto, ", "check model.yaml --no-data %s", flags);
}

Test(auto_memory, advises_nothing_that_would_not_help)
{
    scratch_text("model.yaml", "inputs: {x: {shape: [32768]}}\n"
                               "net: [{op: linear, out_features: 32768}, mean_loss]\n"
                               "train: {batch_size: 64, optimizer: {type: adamw}}\n");
    const char *check = "check model.yaml --no-data";
    assert_contains(dfrun_fails(4, "no net fits in 30.0 MiB", "%s --memory-limit 30M", check).err,
                    "the program");
    /* The second device is the fullest under the limit, but the first lacks memory of its own. */
    scratch_text("two.yaml", "machines: [{devices: [{kind: cuda, memory: 11G}, {kind: cuda, memory: 40G}]}]");
    Ran ran =
        dfrun_fails(4, "cuda:1 needs", "%s --cluster two.yaml --strategy data --memory-limit 10G", check);
    cr_expect_null(strstr(ran.err, "--memory-limit"), "%s", ran.err);
    dfrun_fails(4, "and no weights on the devices, tensor parallel",
                "%s --cluster two.yaml --devices 'cuda:0*2,cuda:1' --memory-limit 10G", check);
}

Test(auto_memory, refuses_a_part_of_its_choice_that_would_go_unheeded)
{
    write_wide_model("layer_norm");
    dfrun_fails(
        2, "holds only beside 'chosen_among'",
        "check model.yaml --set 'placement.stages={linear: cpu}' --set placement.chosen_microbatches=4");
}

Test(auto_memory, advises_a_large_plan_without_building_it)
{
    scratch_text("model.yaml", read_whole("examples/cluster/large_llama.yaml", NULL));
    scratch_text("gpus.yaml", read_whole("examples/cluster/large_gpus.yaml", NULL));
    dfrun_fails(4, "would fit, by the rough estimate",
                "check model.yaml --no-data --cluster gpus.yaml --set width=8192 --set layers=80 "
                "--batch-size 1024 --set train.microbatches=16 --strategy pipeline --set "
                "'placement.stages={model: 0/cuda:0}'");
}

Test(auto_memory, splits_a_table_that_fits_no_device_or_says_how_many_it_takes)
{
    scratch_text("gpus.yaml", GPUS);
    scratch_text("model.yaml", "inputs: {id: {shape: [4], classes: 50_000_000}}\n"
                               "net: [{op: embedding, name: items, embedding_dim: 256}, mean_loss]\n");
    cr_assert_geq(number_at(chosen_in(checked("--cluster gpus.yaml")), "tensor_parallel"), 4);
    Ran ran = dfrun_fails(4, "with 4 such devices",
                          "check model.yaml --no-data --json --cluster gpus.yaml "
                          "--devices cuda:0,cuda:1");
    assert_contains(ran.err, "the largest tensor is 'items.weight");
    const Json *nearest = json_member(json_member(parse_json(ran.out), "auto"), "nearest");
    cr_assert_eq(number_at(nearest, "tensor_parallel"), 2);
    dfrun_ok("check model.yaml --no-data --cluster gpus.yaml --devices cuda:0,cuda:1,cuda:2,cuda:3");
}

Test(auto_memory, is_no_slower_than_the_usual_layouts_and_keeps_what_is_given)
{
    static const char *const rivals[] = {"--strategy sharded --set train.microbatches=4",
                                         "--strategy sharded --recompute all --set train.microbatches=2",
                                         "--strategy pipeline --set train.microbatches=32",
                                         "--strategy data --tensor-parallel 4 --set train.microbatches=8"};
    scratch_text("gpus.yaml", GPUS);
    scratch_text("model.yaml",
                 "include: llama\n"
                 "inputs: {ids: {shape: [8192], classes: 32000}, next: {shape: [8192], classes: 32000}}\n"
                 "net: [{op: embedding, in: ids, embedding_dim: 8192},"
                 " {op: llama_layer, repeat: 8, width: 8192, hidden: 28672, heads: 64, kv_heads: 8},"
                 " {op: linear, name: head, out_features: 32000}, {op: cross_entropy, in: [head, next]}]\n"
                 "train: {batch_size: 32, precision: bf16}\n");
    const Json *report = checked("--cluster gpus.yaml");
    cr_assert_eq(number_at(chosen_in(report), "devices"), 8);
    for (int k = 0; k < COUNT_OF(rivals); k++)
        cr_expect_leq(number_at(report, "predicted_step_ms"),
                      1.02 * number_at(checked(label_printf("--cluster gpus.yaml %s", rivals[k]).text),
                                       "predicted_step_ms"),
                      "%s", rivals[k]);
    const Json *kept =
        chosen_in(checked("--cluster gpus.yaml --tensor-parallel 4 --set train.microbatches=16"));
    cr_expect(number_at(kept, "tensor_parallel") == 4 && number_at(kept, "microbatches") == 16);
}

Test(auto_memory, shards_the_example_of_eight_billion_parameters)
{
    scratch_text("model.yaml", read_whole("examples/cluster/large_llama.yaml", NULL));
    scratch_text("gpus.yaml", read_whole("examples/cluster/large_gpus.yaml", NULL));
    const Json *report = checked("--cluster gpus.yaml --ranks 1");
    cr_expect_float_eq(number_at(report, "parameters"), 8.03e9, 1e7);
    cr_expect_str_eq(json_as_text(json_member(chosen_in(report), "placement")), "sharded");
}

Test(auto_memory, simulates_gathers_no_earlier_than_their_memory_is_free)
{
    /* The first layers take long and weigh nothing; the last are the reverse. Gathered from the step's start,
     * their weights would all arrive in time. */
    scratch_text("model.yaml", "inputs: {x: {shape: [65536, 64]}}\n"
                               "net: [{op: linear, out_features: 64, repeat: 40}, {op: mean, dim: 1},"
                               " {op: linear, name: big, out_features: 65536}, mean_metric]\n"
                               "train: {batch_size: 2}\n");
    double steps[2];
    for (int k = 0; k < 2; k++) {
        scratch_text("two.yaml", label_printf("machines: [{devices: [{kind: cuda, count: 2, flops: 100G, "
                                              "link: {latency: 1us, rate: %s}}]}]",
                                              k ? "50M" : "1T")
                                     .text);
        steps[k] = number_at(checked("--cluster two.yaml --strategy sharded"), "predicted_step_ms");
    }
    /* Half of 17 MB at 50 MB/s is 170 ms, and the first layers take 215. */
    cr_assert_gt(steps[1] - steps[0], 60);
}
