/* `strategy: sharded` from end to end: every command, what is let go, and what travels in bf16. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/cli/devices/gpu_plugins.h"
#include "tests/cli/plugin_paths.h"
#include "tests/cli/program.h"

#define TRAIN "train model.yaml --threads 1 --log-every 1 "
#define SHARDED "--devices cpu:0,cpu:1,cpu:2 --strategy sharded "

/* A language model with a tied head. */
static void write_model(void)
{
    offer_devices();
    scratch_text("text.txt", "the quick brown fox jumps over the lazy dog, and the dog sleeps on. "
                             "the quick brown fox jumps over the lazy dog, and the dog wakes up.\n");
    scratch_text("model.yaml",
                 "vars: {width: 40, layers: 2, vocabulary: 256}\n"
                 "inputs:\n"
                 "  ids: {shape: [4], classes: $vocabulary}\n"
                 "  next: {shape: [4], classes: $vocabulary}\n"
                 "data: {train: {text: text.txt}, eval: {text: text.txt}}\n"
                 "blocks:\n"
                 "  layer:\n"
                 "    net: [layer_norm, {op: linear, name: mix, out_features: $width}, tanh, {op: add, in: "
                 "[x, tanh]}]\n"
                 "net:\n"
                 "  - {op: embedding, name: table, in: ids, embedding_dim: $width, init: {normal: 0.1}}\n"
                 "  - {op: layer, name: layers, repeat: $layers}\n"
                 "  - {op: linear, name: head, out_features: $vocabulary, bias: false, share: table}\n"
                 "  - {op: cross_entropy, in: [head, next]}\n"
                 "train: {batch_size: 6, steps: 3, clip_grad_norm: 1, optimizer: {type: sgd, lr: 0.1}}\n");
}

TestSuite(sharded, .init = write_model, .timeout = 600);

Test(sharded, every_command_gives_what_data_parallel_gives)
{
    dfrun_ok(TRAIN "--out data --devices cpu:0,cpu:1,cpu:2 --strategy data");
    dfrun_ok(TRAIN "--out run " SHARDED);
    assert_same_run("data", "run", 1e-6);
    static const char *const commands[] = {"eval run --json", "predict run --batch-size 6",
                                           "generate run --prompt the --length 8 --temperature 0"};
    for (int k = 0; k < COUNT_OF(commands); k++)
        cr_expect_str_eq(dfrun_ok("%s " SHARDED, commands[k]).out,
                         dfrun_ok("%s --devices cpu:0,cpu:1,cpu:2 --strategy data", commands[k]).out);
}

Test(sharded, a_resume_may_change_the_placement)
{
    dfrun_ok(TRAIN "--out whole");
    dfrun_ok(TRAIN "--out run --stop-after 1 " SHARDED "--recompute '*.mix'");
    assert_contains(scratch_read("run/model.yaml"), "  strategy: sharded\n  recompute: \"*.mix\"\n");
    dfrun_ok(TRAIN "--out run --resume --devices cpu:0,cpu:1 --strategy data --tensor-parallel 2");
    assert_contains(scratch_read("run/model.yaml"), "  tensor_parallel: 2\n");
    assert_same_run("whole", "run", 1e-5);
}

/* With the first pin both halves of the table have the same holders. With the others, one half has just one.
 */
Test(sharded, the_sets_that_share_a_tensor_may_overlap)
{
    static const char *const pins[] = {"cpu:1,cpu:0", "cpu:0,cpu:2", "cpu:2,cpu:1"};
    dfrun_ok(TRAIN "--out whole");
    for (int k = 0; k < COUNT_OF(pins); k++) {
        dfrun_ok(TRAIN "--out run --force --devices cpu:0,cpu:1 --strategy sharded --tensor-parallel 2 "
                       "--place head=%s",
                 pins[k]);
        assert_same_run("whole", "run", 1e-5);
    }
}

Test(sharded, a_device_without_rows_keeps_its_shard)
{
    const Json *report =
        parse_json(dfrun_ok("check model.yaml --no-data --json --set width=256 --batch-size 1 " SHARDED).out);
    const Json *devices = json_member(report, "devices");
    cr_expect_lt(number_at(json_item(devices, 0), "weights_bytes"),
                 1.1 * number_at(json_item(devices, 2), "weights_bytes"));
    dfrun_ok(TRAIN "--out whole --batch-size 1");
    dfrun_ok(TRAIN "--out run --batch-size 1 " SHARDED);
    assert_same_run("whole", "run", 1e-6);
    const char *generate = "generate run --prompt the --length 1 " SHARDED;
    cr_expect_null(strstr(dfrun_ok("%s", generate).err, "no samples"));
    assert_contains(dfrun_ok("%s --strategy data", generate).err, "use --tensor-parallel");
}

Test(sharded, adding_to_a_tied_tables_gradient_in_place_changes_no_bit)
{
    const char *train = TRAIN "--set train.microbatches=2 " SHARDED;
    dfrun_ok("%s --out fused --trace trace.json", train);
    assert_contains(scratch_read("trace.json"), "embedding_grad+accumulate");
    assert_status(dfrun_under((Conditions){.environment = {"DFRUN_FUSE=0"}}, "%s --out apart", train), 0);
    assert_same_run("apart", "fused", 0);
}

#define LARGE                                                                                                \
    "check model.yaml --no-data --devices cpu:0,cpu:1,cpu:2,cpu:3 --strategy sharded --set width=1024 "

static double working_bytes(int layers, const char *flags)
{
    const Json *report = parse_json(dfrun_ok(LARGE "--json --set layers=%d %s", layers, flags).out);
    return number_at(json_item(json_member(report, "devices"), 1), "working_bytes");
}

/* A further layer costs a quarter of its gradient. Its whole weight or gradient would be four times that. */
Test(sharded, whole_weights_and_gradients_are_let_go)
{
    const double layer_bytes = 4 << 20;
    cr_expect_lt((working_bytes(48, "") - working_bytes(16, "")) / 32, 0.3 * layer_bytes);
    const char *twice = "--batch-size 8 --set train.microbatches=2";
    cr_expect_lt((working_bytes(48, twice) - working_bytes(16, twice)) / 32, 0.35 * layer_bytes);
}

Test(sharded, a_large_table_is_not_gathered_for_its_neighbours)
{
    const char *dump = dfrun_ok(LARGE "--set vocabulary=50000 --set net.head.share=null --set layers=16 "
                                      "--dump-graph=expanded --graph-nodes table.weight --unfold")
                           .out;
    int gathers = 0;
    for (const char *at = dump; (at = strstr(at, " = all_gather(")); at++)
        gathers++;
    cr_expect_eq(gathers, 4, "%s", dump);
}

static void check_bf16(const char *devices)
{
    const char *flags = arena_printf(test_arena(), "--devices %s --set train.precision=bf16", devices);
    const char *dump = dfrun_ok(TRAIN "%s --strategy sharded --dump-graph=expanded", flags).out;
    assert_contains(dump, "layers.1.mix.weight bf16[40, 40]");
    dfrun_ok(TRAIN "%s --strategy data --out data", flags);
    dfrun_ok(TRAIN "%s --strategy sharded --out run --stop-after 1", flags);
    dfrun_ok(TRAIN "%s --strategy sharded --out run --resume", flags);
    assert_same_run("data", "run", 1e-6);
}

Test(sharded, opencl_gathers_weights_in_bf16)
{
    check_bf16("opencl:0,opencl:1");
}

Test(sharded, cuda_gathers_weights_in_bf16)
{
    use_cuda_double();
    check_bf16("cuda:0,cuda:1");
}
