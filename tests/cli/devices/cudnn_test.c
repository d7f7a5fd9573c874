/* How the CUDA driver uses cuDNN: against the test double, and as far as the real one goes without a device.
 */
#include <criterion/criterion.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "tests/cli/devices/gpu_plugins.h"
#include "tests/cli/plugin_paths.h"
#include "tests/cli/program.h"

#define IN_BF16 "--set train.precision=bf16"

/* In bf16, the first layer's channels are padded, and the last one's result is fp32. */
static void write_model(void)
{
    scratch_text("model.yaml",

                 "inputs: {x: {shape: [3, 7, 6]}, target: {shape: [2, 4, 3]}}\n"
                 "data: {train: {synthetic: 12}}\n"
                 "net:\n"
                 "  - {op: conv2d, name: first, in: x, out_channels: 8, kernel_size: 3,\n"
                 "     padding: [1, 2], dilation: [1, 2]}\n"
                 "  - {op: conv2d, name: grouped, out_channels: 6, kernel_size: [3, 1], stride: 2,\n"
                 "     padding: [1, 0], groups: 2, bias: false}\n"
                 "  - {op: conv2d, name: last, out_channels: 2, kernel_size: 1}\n"
                 "  - {op: mse_loss, in: [last, target]}\n"
                 "train: {batch_size: 4, steps: 3, optimizer: {type: sgd, lr: 0.3, momentum: 0.5}}\n");
}

TestSuite(cudnn, .init = write_model, .timeout = 600);

static void use_doubles_cudnn(void)
{
    use_cuda_double();
    if (!path_exists(built_path("tests/cuda/double_dnn.o")))
        cr_skip_test("the CUDA back end is built without cuDNN");
}

/* How often a step calls kernels whose name begins so, with a method that has this part. */
static int count_calls(const char *profile, const char *kernel, const char *method)
{
    int calls = 0;
    const char *start = arena_printf(test_arena(), "\n%s", kernel), *table = strstr(profile, "\nkernel ");
    cr_assert(table, "%s", profile);
    for (const char *line = strstr(table, start); line; line = strstr(line + 1, start)) {
        const char *found = strstr(line, method);
        if (found && found <= strchr(line + 1, '\n'))
            calls += (int)strtol(strchr(line, ' '), NULL, 10);
    }
    return calls;
}

#define EXPECT_CALLS(profile, kernel, method, count)                                                         \
    cr_expect_eq(count_calls(profile, kernel, method), count, "not %d %s by %s in %s", count, kernel,        \
                 method, profile)

/* Gives a profile, once a run has given the numbers of the CPU in fp32. */
static const char *check_and_profile(const char *flags, double tolerance)
{
    dfrun_ok("train model.yaml --threads 1 --force --out cpu");
    dfrun_ok("train model.yaml --devices cuda:0 --force --out gpu %s", flags);
    assert_same_run("cpu", "gpu", tolerance);
    return dfrun_ok("bench model.yaml --devices cuda:0 --profile --steps 1 %s", flags).out;
}

/* The tolerance is too fine for TF32. */
Test(cudnn, convolutions_in_fp32_keep_off_tensor_cores_unless_asked)
{
    use_doubles_cudnn();
    EXPECT_CALLS(check_and_profile("", 3e-6), "conv2d", "  cudnn\n", 8);
    setenv("DFRUN_TF32", "1", 1);
    dfrun_ok("train model.yaml --devices cuda:0 --out rough");
    cr_expect(weight_differs("gpu", "rough", "grouped.weight"));
}

Test(cudnn, convolutions_in_bf16_have_one_type_for_all_their_tensors)
{
    use_doubles_cudnn();
    EXPECT_CALLS(check_and_profile(IN_BF16, 3e-3), "conv2d", "  cudnn\n", 8);
}

Test(cudnn, a_declined_convolution_gives_the_same_numbers_and_says_why)
{
    use_doubles_cudnn();
    setenv("DOUBLE_DNN_LACKS_ENGINES", "none fits", 1);
    EXPECT_CALLS(check_and_profile(IN_BF16, 3e-3), "conv2d", " (no cudnn: it has no engine: none fits)\n", 8);
    unsetenv("DOUBLE_DNN_LACKS_ENGINES");

    setenv("DOUBLE_PRETENDS", "1", 1);
    const char *bench = "bench model.yaml --devices cuda:0 --profile --steps 1";
    setenv("DOUBLE_DNN_REFUSAL", "not today", 1);
    EXPECT_CALLS(dfrun_ok("%s", bench).out, "conv2d", " (no cudnn: CUDNN_STATUS_NOT_SUPPORTED: not today)\n",
                 8);
    setenv("DFRUN_CUDNN", "0", 1);
    EXPECT_CALLS(dfrun_ok("%s", bench).out, "conv2d", " (no cudnn: DFRUN_CUDNN=0)\n", 8);
    EXPECT_CALLS(dfrun_ok("%s", bench).out, "conv2d", " im2col+cublaslt", 8);
}

typedef struct {
    const char *profile;
    int plans;
    int64_t largest_workspace;
} Planned;

/* Profiles a step in bf16 that computes nothing, with the real cuDNN planning for an H100. It must decline
 * nothing, and every plan must use tensor cores. The scratch folder `other` is on the library path. */
static Planned plan_for_h100(const char *model, const char *flags)
{
    use_cuda_double();
    if (!path_exists(built_path("tests/cudnn/libcudnn.so.9")))
        cr_skip_test("the real cuDNN was not found");
    setenv("DOUBLE_PRETENDS", "1", 1);
    setenv("LD_LIBRARY_PATH",
           arena_printf(test_arena(), "%s:%s", built_path("tests/cuda"), scratch_path("other")), 1);
    setenv("DFRUN_CUDA_LIBRARY_PATH",
           arena_printf(test_arena(), "%s:%s", built_path("tests/cudnn"), built_path("tests/cuda")), 1);
    char path[PATH_MAX];
    cr_assert(realpath(model, path), "%s", model);
    Ran ran = dfrun_ok("bench '%s' --devices cuda:0 --profile --steps 1 " IN_BF16 " %s", path, flags);
    cr_expect(!strstr(ran.out, "no cudnn"), "%s", ran.out);
    Planned planned = {ran.out};
    for (const char *line = strstr(ran.err, "cudnn plan:"); line; line = strstr(line + 1, "cudnn plan:")) {
        const char *size = strstr(line, "workspace "), *note = strstr(line, "tensor cores");
        cr_expect(note && note < size, "%s", ran.err);
        planned.plans++;
        planned.largest_workspace = max_i64(planned.largest_workspace, strtoll(strchr(size, ' '), NULL, 10));
    }
    return planned;
}

/* Its 53 convolutions have 23 shapes, and the pictures have no gradient. A copy of any image in another
 * layout would need more workspace. */
Test(cudnn, the_real_library_plans_all_of_resnet50_for_an_h100)
{
    Planned planned = plan_for_h100("configs/resnet50.yaml", "--batch-size 256");
    EXPECT_CALLS(planned.profile, "conv2d", "  cudnn\n", 3 * 53 - 1);
    cr_expect_eq(planned.plans, 3 * 23 - 1);
    cr_expect_lt(planned.largest_workspace, 12 << 20);
}

Test(cudnn, the_real_library_keeps_its_own_parts_where_another_is_on_the_library_path)
{
    size_t size;
    const char *decoy = read_whole(built_path("example-plugin/libdfrun-fpga.so"), &size);
    scratch_bytes("other/libcudnn_graph.so.9", decoy, size);
    scratch_bytes("other/libcudnn_heuristic.so.9", decoy, size);
    Planned planned = plan_for_h100("configs/resnet50.yaml", "--batch-size 32 --set 'units=[1, 1, 1, 1]'");
    EXPECT_CALLS(planned.profile, "conv2d", "  cudnn\n", 3 * 17 - 1);
}

/* Its one step is so long that the weights show their gradients. The last two layers share a mask. */
static void write_attention_model(void)
{
    scratch_text(
        "model.yaml",
        "vars: {depth: 8}\n"
        "x-linear: &linear {op: linear, bias: false, init: {normal: 0.7}}\n"
        "inputs: {x: {shape: [21, 8]}, memory: {shape: [10, 8]}, ids: {shape: [21], classes: 3},\n"
        "         target: {shape: [21, 4 * $depth]}}\n"
        "data: {train: {synthetic: 3}}\n"
        "net:\n"
        "  - {<<: *linear, name: packed, in: x, out_features: 12 * $depth}\n"
        "  - {<<: *linear, name: grouped, in: x, out_features: 8 * $depth}\n"
        "  - {<<: *linear, name: q, in: x, out_features: 4 * $depth}\n"
        "  - {<<: *linear, name: k, in: memory, out_features: 2 * $depth}\n"
        "  - {<<: *linear, name: v, in: memory, out_features: 2 * $depth}\n"
        "  - {op: attention, name: a, in: packed, num_heads: 4, causal: true}\n"
        "  - {op: attention, name: b, in: [q, k, v], num_heads: 4, num_kv_heads: 2}\n"
        "  - {op: attention, name: c, in: [q, v, k], num_heads: 4, num_kv_heads: 2, causal: true}\n"
        "  - {op: attention, name: d, in: [packed, ids], num_heads: 4}\n"
        "  - {op: attention, name: e, in: [grouped, ids], num_heads: 4, num_kv_heads: 2, causal: true}\n"
        "  - {op: formula, name: sum, value: a + b + c + d + e}\n"
        "  - {op: mse_loss, in: [sum, target]}\n"
        "train: {batch_size: 3, steps: 1, optimizer: {type: sgd, lr: 10}}\n");
}

#define EXPECT_ATTENTION(profile, method, count)                                                             \
    cr_expect_eq(count_calls(profile, "attention", method) +                                                 \
                     count_calls(profile, "grouped_attention", method),                                      \
                 count, "not %d by %s in %s", count, method, profile)

/* How often the part is in the file. */
static int count_in(const char *name, const char *part)
{
    int count = 0;
    for (const char *at = strstr(scratch_read(name), part); at; at = strstr(at + 1, part))
        count++;
    return count;
}

/* Gives the CPU's weights, and leaves the double's log. */
static void check_attention(const char *flags)
{
    dfrun_ok("train model.yaml --threads 1 --force --out cpu %s", flags);
    scratch_text("log", "");
    Conditions logged = {{"DFRUN_DOUBLE_LOG=log"}};
    assert_status(
        dfrun_under(logged, "train model.yaml --devices cuda:0 --force --out gpu " IN_BF16 " %s", flags), 0);
    assert_same_run("cpu", "gpu", 2e-2);
}

static const char *pretended_profile(const char *flags)
{
    Conditions pretending = {{"DOUBLE_PRETENDS=1"}};
    return assert_status(
               dfrun_under(pretending, "bench model.yaml --devices cuda:0 --profile --steps 1 %s", flags), 0)
        .out;
}

Test(cudnn, attention_in_bf16_is_fused_in_all_its_forms)
{
    use_doubles_cudnn();
    write_attention_model();
    check_attention("");
    cr_expect_eq(count_in("log", "queue_attention"), 10);
    cr_expect_eq(count_in("log", "kernel_segment_spans"), 1);
    cr_expect_eq(count_in("log", "kernel_segment_mask"), 1);
    EXPECT_ATTENTION(pretended_profile(IN_BF16), "  cudnn\n", 10);
    EXPECT_ATTENTION(pretended_profile(""), "  kernel\n", 10);
}

Test(cudnn, early_versions_get_a_zeroed_workspace_for_the_gradient_of_attention)
{
    use_doubles_cudnn();
    write_attention_model();
    setenv("DOUBLE_DNN_VERSION", "91701", 1);
    check_attention("");
    cr_expect_eq(count_in("log", "fill "), 5);
    setenv("DOUBLE_DNN_VERSION", "91800", 1);
    check_attention("");
    cr_expect_eq(count_in("log", "fill "), 0);
}

/* As on an A100, only the gradient is declined at this depth, so it needs spans after the mask was made. */
Test(cudnn, declined_attention_gives_the_same_numbers_and_says_why)
{
    use_doubles_cudnn();
    write_attention_model();
    check_attention("--set depth=136");
    const char *profile = pretended_profile(IN_BF16 " --set depth=136");
    EXPECT_ATTENTION(profile, "  cudnn\n", 5);
    EXPECT_ATTENTION(profile, " (no cudnn: it has no engine: the depth is more than 128)\n", 5);
    EXPECT_ATTENTION(pretended_profile(IN_BF16 " --set depth=12"),
                     " (no cudnn: heads must start at multiples of 8 features)\n", 10);
}

Test(cudnn, attention_that_a_version_is_known_to_get_wrong_is_declined)
{
    use_doubles_cudnn();
    scratch_text("model.yaml", "vars: {queries: 1, keys: 1, causal: false}\n"
                               "inputs: {x: {shape: [$queries, 8]}, memory: {shape: [$keys, 8]}}\n"
                               "net:\n"
                               "  - {op: linear, name: q, in: x, out_features: 8}\n"
                               "  - {op: linear, name: k, in: memory, out_features: 8}\n"
                               "  - {op: attention, name: y, in: [q, k, k], num_heads: 1, causal: $causal}\n"
                               "  - {op: mse_loss, in: [y, x]}\n"
                               "train: {batch_size: 2, steps: 1, optimizer: {type: sgd, lr: 1}}\n");
    static const struct {
        const char *version, *causal;
        int queries, keys, declined; /* of the op and its gradient */
    } cases[] = {
        {"91001", "false", 128, 128, 2}, {"91002", "false", 128, 128, 0}, {"91500", "true", 100, 100, 1},
        {"91501", "false", 100, 100, 0}, {"92501", "false", 128, 192, 1}, {"92501", "true", 192, 192, 0},
        {"92600", "false", 128, 192, 0}, {"92600", "false", 1, 128, 2},   {"92600", "false", 128, 1, 2},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        setenv("DOUBLE_DNN_VERSION", cases[k].version, 1);
        const char *profile = pretended_profile(
            arena_printf(test_arena(), IN_BF16 " --set queries=%d --set keys=%d --set causal=%s",
                         cases[k].queries, cases[k].keys, cases[k].causal));
        EXPECT_ATTENTION(profile, " (no cudnn: ", cases[k].declined);
        EXPECT_ATTENTION(profile, "  cudnn\n", 2 - cases[k].declined);
    }
}

/* A call's scores count in tiles of 128 by 128, so it takes at most 32,768 heads, even of three positions. */
Test(cudnn, a_large_gradient_of_attention_is_cut_by_rows_or_by_heads)
{
    use_doubles_cudnn();
    scratch_text(
        "model.yaml",
        "vars: {kv_heads: 1, rows: 1}\n"
        "inputs: {x: {shape: [3, 8]}, ids: {shape: [3], classes: 3}, target: {shape: [3, 16 * $kv_heads]}}\n"
        "data: {train: {synthetic: $rows}}\n"
        "net:\n"
        "  - {op: linear, name: qkv, in: x, bias: false, out_features: 32 * $kv_heads, init: {normal: 0.7}}\n"
        "  - {op: attention, name: y, in: [qkv, ids], num_heads: 2 * $kv_heads, num_kv_heads: $kv_heads}\n"
        "  - {op: mse_loss, in: [y, target]}\n"
        "train: {batch_size: $rows, steps: 1, optimizer: {type: sgd, lr: 2 * $kv_heads}}\n");
    static const char *const sizes[] = {"--set rows=3 --set kv_heads=5462", "--set kv_heads=16385"};
    for (int k = 0; k < COUNT_OF(sizes); k++) {
        check_attention(sizes[k]);
        cr_expect_eq(count_in("log", "queue_attention"), 1 + 2);
    }
}

/* The gradient's workspace is a bf16 for each score, which shows that it is the deterministic algorithm. */
Test(cudnn, the_real_library_plans_gpt2s_attention_for_an_h100)
{
    Planned planned =
        plan_for_h100("configs/gpt2.yaml", "--batch-size 16 --set context=1024 --set train.microbatches=1");
    EXPECT_ATTENTION(planned.profile, "  cudnn\n", 2 * 12);
    cr_expect_eq(planned.plans, 2);
    cr_expect_eq(planned.largest_workspace >> 20, INT64_C(16) * 12 * 2);
}

Test(cudnn, the_real_library_plans_grouped_heads_with_segments_for_an_h100)
{
    scratch_text(
        "model.yaml",
        "inputs: {x: {shape: [1001, 8]}, ids: {shape: [1001], classes: 9}, target: {shape: [1001, 8]}}\n"
        "net:\n"
        "  - {op: linear, name: qkv, in: x, out_features: (32 + 2 * 8) * 128}\n"
        "  - {op: attention, in: [qkv, ids], num_heads: 32, num_kv_heads: 8, causal: true}\n"
        "  - {op: linear, name: last, out_features: 8}\n"
        "  - {op: mse_loss, in: [last, target]}\n"
        "train: {batch_size: 32, steps: 1, optimizer: {type: sgd, lr: 1}}\n");
    Planned planned = plan_for_h100(scratch_path("model.yaml"), "");
    EXPECT_ATTENTION(planned.profile, "  cudnn\n", 2);
    cr_expect_lt(planned.largest_workspace, INT64_C(3) << 29);
}
