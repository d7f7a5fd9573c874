/* The CUDA back end without a GPU: how it fails, and how it drives the test double in tests/cuda/. */
#include <criterion/criterion.h>
#include <dfrun/backend.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/cli/devices/gpu_plugins.h"
#include "tests/cli/models.h"
#include "tests/cli/plugin_paths.h"
#include "tests/cli/program.h"

#define ROUNDING 1e-4

TestSuite(cuda, .init = write_small_model, .timeout = 600);

static const char *reason_or_no_plugin(const char *reason)
{
    return path_exists(built_path("libdfrun-cuda.so")) ? reason : "there is no libdfrun-cuda.so";
}

/* Hiding the GPUs makes a machine that has some fail too, though for another reason. */
Test(cuda, without_a_gpu_a_run_ends_with_status_4_and_the_reason)
{
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    char *model = realpath("configs/mlp.yaml", NULL);
    static const char *const devices[][2] = {
        {"cuda:0", "cuda:0"}, {"gpu:0", "cuda:0"}, {"cuda:63", "cuda:63"}};
    for (int k = 0; k < COUNT_OF(devices); k++) {
        Ran ran = dfrun_fails(4, devices[k][1],
                              "train '%s' --devices %s --set 'data.train={synthetic: 256}' "
                              "--set 'data.eval={synthetic: 8}'",
                              model, devices[k][0]);
        assert_contains(ran.err, reason_or_no_plugin("CUDA"));
        cr_assert(!strstr(ran.err, "cannot be loaded"), "%s", ran.err);
    }
    free(model);
}

static void use_test_double(void)
{
    use_cuda_double();
    write_stateful_model();
}

/* It is built without cuDNN where the plugin is. */
static bool double_has_cudnn(void)
{
    return path_exists(built_path("tests/cuda/double_dnn.o"));
}

TestSuite(cuda_test_double, .timeout = 600);

Test(cuda_test_double, passes_the_self_test_with_the_libraries)
{
    use_test_double();
    Ran ran = dfrun_ok("devices --test cuda:1");
    assert_contains(ran.out, "cublaslt");
    cr_assert_eq(strstr(ran.out, "cudnn") != NULL, double_has_cudnn(), "%s", ran.out);
}

Test(cuda_test_double, passes_the_self_test_with_the_driver_alone)
{
    use_test_double();
    setenv("DFRUN_CUBLAS", "0", 1);
    Ran ran = dfrun_ok("devices --test cuda:0");
    assert_contains(ran.out, "tiled");
    cr_assert(!strstr(ran.out, "cublaslt") && !strstr(ran.out, "cudnn"), "%s", ran.out);
}

Test(cuda_test_double, two_devices_and_the_cpu_give_the_cpus_numbers)
{
    use_test_double();
    const char *train = "train model.yaml --threads 1 --set 'inputs.x.shape=[3, 5, 5]' --batch-size 9 "
                        "--set train.microbatches=3";
    dfrun_ok("%s --out alone", train);
    dfrun_ok("%s --out rows --strategy data --devices cuda:0,cuda:1,cpu:0", train);
    assert_same_run("alone", "rows", ROUNDING);
    dfrun_ok("%s --out stages --place conv=cuda:1 --place norm=cuda:0 --place logits=cuda:1", train);
    assert_same_run("alone", "stages", ROUNDING);
}

Test(cuda_test_double, bf16_lets_gemms_round_their_inputs)
{
    use_test_double();
    setenv("DFRUN_CUDNN", "0", 1);
    double losses[2];
    for (int k = 0; k < 2; k++) {
        Ran ran = dfrun_ok("train model.yaml --devices cuda:0 --steps 1 --json --set train.precision=%s",
                           k ? "bf16" : "fp32");
        losses[k] = strtod(strstr(ran.out, "\"loss\":") + strlen("\"loss\":"), NULL);
    }
    cr_assert_neq(losses[0], losses[1]);
    cr_assert_float_eq(losses[0], losses[1], 0.02);
}

/* Runs an op that takes the dot product of two 4-vectors, each 4 bytes past an aligned address. */
static float multiply_unaligned(const DfrunBackend *backend, DfrunNode node, const char *method)
{
    float numbers[16] = {[1] = 1, 2, 3, 4, [9] = 1, 10, 100, 1000}, result;
    DfrunError error = {""};
    DfrunKernel kernel = {0};
    DfrunEvent *event = NULL;
    DfrunDevice *device = backend->open(0, &error);
    cr_assert(device && backend->prepare(device, &node, &kernel, &error), "%s", error.text);
    cr_assert_str_eq(kernel.method, method);
    DfrunMemory *memory = backend->allocate(device, sizeof numbers + kernel.scratch_bytes + 1, &error);
    DfrunRegion regions[] = {{memory, 4}, {memory, 36}, {memory, 60}};
    DfrunOperands operands = {regions, regions + 2, {memory, sizeof numbers}};
    cr_assert(memory && backend->write(device, (DfrunRegion){memory, 0}, numbers, sizeof numbers, &error) &&
                  backend->launch(device, kernel.code, &operands, &error) &&
                  backend->record(device, &event, &error) && backend->wait(device, event, &error) &&
                  backend->read(device, &result, regions[2], sizeof result, &error),
              "%s", error.text);
    backend->discard(device, kernel.code);
    backend->release_event(device, event);
    backend->release(device, memory);
    backend->close(device);
    return result;
}

/* Binding aligns most tensors better than the interface promises, so this calls the plugin itself. */
Test(cuda_test_double, the_libraries_take_operands_that_are_aligned_to_only_4_bytes)
{
    const DfrunBackend *backend = load_cuda_with_double();

    const DfrunTensor lines[] = {{DFRUN_F32, 2, {1, 4}}, {DFRUN_F32, 2, {1, 4}}, {DFRUN_F32, 2, {1, 1}}};
    DfrunNode linear = {"linear", lines, lines + 2, .input_count = 2, .output_count = 1};
    cr_assert_eq(multiply_unaligned(backend, linear, "cublaslt"), 4321);

    const DfrunTensor images[] = {
        {DFRUN_F32, 4, {1, 4, 1, 1}}, {DFRUN_F32, 4, {1, 4, 1, 1}}, {DFRUN_F32, 4, {1, 1, 1, 1}}};
    static const double ones[] = {1, 1};
    const DfrunAttribute window[] = {{"kernel_size", 2, ones}, {"stride", 2, ones}, {"groups", 1, ones}};
    DfrunNode convolution = {"conv2d", images, images + 2, window, 2, 1, .attribute_count = COUNT_OF(window)};
    cr_assert_eq(multiply_unaligned(backend, convolution, double_has_cudnn() ? "cudnn" : "cublaslt"), 4321);
}

/* The hidden layer's weight fills both staging buffers and a part of a third. */
Test(cuda_test_double, large_transfers_keep_every_bit)
{
    use_test_double();
    write_small_model();
    const char *train = "train model.yaml --steps 1 --batch-size 2 --set train.optimizer.lr=0 "
                        "--set 'inputs.x.shape=[1100]' --set width=1100";
    dfrun_ok("%s --out alone", train);
    dfrun_ok("%s --out moved --devices cuda:0", train);
    assert_same_weights("alone", "moved", 0);
}

Test(cuda_test_double, variables_turn_tf32_on_and_cudnn_off)
{
    use_test_double();
    const char *train = "train model.yaml --steps 2 --devices cuda:0";
    dfrun_ok("%s --out exact", train);
    assert_status(dfrun_under((Conditions){.environment = {"DFRUN_TF32=1"}}, "%s --out rough", train), 0);
    cr_assert(weight_differs("exact", "rough", "logits.weight"));

    const char *profile = "bench model.yaml --steps 1 --profile --devices cuda:0";
    cr_assert_eq(strstr(dfrun_ok("%s", profile).out, "cudnn") != NULL, double_has_cudnn());
    setenv("DFRUN_CUDNN", "0", 1);
    Ran ran = dfrun_ok("%s", profile);
    cr_assert(strstr(ran.out, "cublaslt") && !strstr(ran.out, "cudnn"), "%s", ran.out);
}

#define ONE_STEP "train formula.yaml --devices cuda:0 --steps 1 --force "
#define CACHE "cache/dfrun/kernels"

static const Conditions no_compiler = {.environment = {"DOUBLE_REFUSES_TO_COMPILE=1"}};

static void start_with_empty_cache(void)
{
    use_cuda_double();
    setenv("XDG_CACHE_HOME", scratch_path("cache"), 1);
    scratch_text("formula.yaml", "vars: {width: 5, slope: 0.3}\n"
                                 "inputs: {x: {shape: [4]}, label: {classes: 3}}\n"
                                 "net:\n"
                                 "  - {op: linear, in: x, out_features: $width}\n"
                                 "  - {op: leaky_relu, negative_slope: $slope}\n"
                                 "  - {op: linear, name: logits, out_features: 3}\n"
                                 "  - {op: cross_entropy, in: [logits, label]}\n"
                                 "data: {train: {synthetic: 16}}\n"
                                 "train: {batch_size: 4, optimizer: {type: sgd, lr: 0.1}}\n");
}

Test(cuda_test_double, cached_kernels_serve_other_sizes_and_constants)
{
    start_with_empty_cache();
    Ran ran = assert_status(dfrun_under(no_compiler, ONE_STEP), 4);
    assert_contains(ran.err, "NVRTC cannot compile a formula");
    assert_contains(ran.err, "the test double's log");
    dfrun_ok(ONE_STEP "--out first");
    const char *changes = "--batch-size 7 --set width=9 --set slope=0.7";
    assert_status(dfrun_under(no_compiler, ONE_STEP "--out cached %s", changes), 0);
    dfrun_ok(ONE_STEP "--out alone --devices cpu:0 %s", changes);
    assert_same_run("alone", "cached", ROUNDING);
}

Test(cuda_test_double, a_damaged_or_unwritable_cache_only_costs_time)
{
    start_with_empty_cache();
    dfrun_ok(ONE_STEP "--out first");
    StringVec names = list_folder(test_arena(), scratch_path(CACHE));
    cr_assert_geq(names.count, 2);
    for (int k = 0; k < names.count; k++) {
        const char *name = path_join(test_arena(), CACHE, names.items[k]);
        size_t size;
        char *bytes = (char *)read_whole(scratch_path(name), &size);
        bytes[0] ^= 1;
        scratch_bytes(name, bytes, k % 2 ? size / 2 : size);
    }
    dfrun_ok(ONE_STEP "--out damaged");
    assert_same_run("first", "damaged", 0);
    assert_status(dfrun_under(no_compiler, ONE_STEP "--out mended"), 0);
    setenv("XDG_CACHE_HOME", scratch_path("formula.yaml"), 1);
    dfrun_ok(ONE_STEP "--out uncached");
    assert_same_run("first", "uncached", 0);
}

Test(cuda_test_double, the_cache_drops_its_least_recently_used_files)
{
    start_with_empty_cache();
    static const char *const names[] = {CACHE "/notes", CACHE "/0123456789abcdef", CACHE "/fedcba9876543210"};
    for (int k = 0; k < COUNT_OF(names); k++) {
        const char *path = scratch_text(names[k], "");
        const struct timeval times[] = {{k + 1}, {k + 1}};
        cr_assert(truncate(path, 100 << 20) == 0 && utimes(path, times) == 0);
    }
    dfrun_ok(ONE_STEP);
    cr_assert(scratch_exists(names[0]) && !scratch_exists(names[1]) && scratch_exists(names[2]));
}

Test(cuda_test_double, only_formulas_need_nvrtc)
{
    start_with_empty_cache();
    /* A library that lacks NVRTC's functions hides those that the machine has. */
    cr_assert(symlink(built_path("libdfrun-cuda.so"), scratch_path("libnvrtc.so.13")) == 0);
    cr_assert(symlink(built_path("libdfrun-cuda.so"), scratch_path("libnvrtc.so.12")) == 0);
    setenv("DFRUN_CUDA_LIBRARY_PATH", scratch_path("."), 1);
    dfrun_fails(4, "install the toolkit's package cuda-nvrtc", ONE_STEP);
    scratch_text("plain.yaml", "inputs: {x: {shape: [4]}, label: {classes: 3}}\n"
                               "net:\n"
                               "  - {op: linear, name: logits, in: x, out_features: 3}\n"
                               "  - {op: cross_entropy, in: [logits, label]}\n"
                               "data: {train: {synthetic: 16}}\n"
                               "train: {batch_size: 4, optimizer: {type: sgd, lr: 0.1}}\n");
    dfrun_ok("train plain.yaml --devices cuda:0 --steps 1");
}

Test(cuda_test_double, failures_say_what_to_do)
{
    use_test_double();
    write_small_model();
    dfrun_fails(4, "CUDA has only 2 devices here", "train model.yaml --out far --devices cuda:63");
    dfrun_fails(4, "what else is using the GPU",
                "bench model.yaml --devices cuda:0 --batch-size 20000 --set width=20000");
    setenv("DOUBLE_ARCHITECTURE", "61", 1);
    dfrun_fails(4, "cannot compile for compute capability 6.1",
                "train model.yaml --out early --devices cuda:0");
    setenv("DOUBLE_DRIVER_VERSION", "11040", 1);
    dfrun_fails(4, "driver is for CUDA 11", "train model.yaml --out old --devices cuda:0");
}
