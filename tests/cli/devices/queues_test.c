/* What a step asks of a GPU: its tasks, graphs, transfers and waits, and how its memory is cut up. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/cli/data_files.h"
#include "tests/cli/devices/gpu_plugins.h"
#include "tests/cli/plugin_paths.h"
#include "tests/cli/ranks_workers.h"

#define ROUNDING 1e-4

TestSuite(queues, .init = offer_devices, .timeout = 600);

static void use_logging_double(bool computes)
{
    use_cuda_double();
    setenv("DFRUN_DOUBLE_LOG", scratch_path("calls"), 1);
    if (!computes)
        setenv("DOUBLE_PRETENDS", "1", 1);
}

/* The double's log of what has run since the last call. */
static const char *take_calls(void)
{
    const char *calls = scratch_read("calls");
    unlink(scratch_path("calls"));
    return calls;
}

static int count_lines(const char *text, const char *start)
{
    int count = 0;
    for (const char *line = text; *line; line = strchr(line, '\n') + 1)
        count += strncmp(line, start, strlen(start)) == 0;
    return count;
}

static const char *last_line(const char *text, const char *start)
{
    const char *last = NULL;
    for (const char *at = strstr(text, start); at; at = strstr(at + 1, start))
        last = at;
    cr_assert_not_null(last, "no '%s'", start);
    return last;
}

/* Of two runs that differ by one step. */
typedef struct {
    const char *shorter, *longer;
} Logs;

static Logs bench_twice(const char *arguments)
{
    dfrun_ok("bench %s --steps 2", arguments);
    const char *shorter = take_calls();
    dfrun_ok("bench %s --steps 3", arguments);
    return (Logs){shorter, take_calls()};
}

static int in_a_step(Logs logs, const char *call)
{
    return count_lines(logs.longer, call) - count_lines(logs.shorter, call);
}

static const char *shipped_model(const char *name, const char *flags)
{
    char *path = realpath(label_printf("configs/%s.yaml", name).text, NULL);
    const char *arguments = arena_printf(test_arena(), "'%s' %s", path, flags);
    free(path);
    return arguments;
}

/* Returns the calls in the graph. */
static int expect_one_graph_and_one_wait(const char *arguments)
{
    Logs logs = bench_twice(arguments);
    static const struct {
        const char *call;
        int count;
    } expected[] = {{"graph ", 1},       {"wait ", 1},    {"download ", 1}, {"upload 0 0 ", 1},
                    {"upload 0 1 ", 1},  {"launch ", 0},  {"library ", 0},  {"captured ", 0},
                    {"synchronize ", 0}, {"allocate ", 0}};
    for (int k = 0; k < COUNT_OF(expected); k++)
        cr_expect_eq(in_a_step(logs, expected[k].call), expected[k].count, "%s: %d of '%s'", arguments,
                     in_a_step(logs, expected[k].call), expected[k].call);
    cr_expect_null(strstr(strstr(logs.longer, "\ngraph "), "pageable"), "%s", arguments);
    return count_lines(logs.longer, "captured ");
}

#define TINY_GPT2 "--devices cuda:0 --set train.precision=bf16 --set width=64 --set heads=1 --set context=16 "

Test(queues, a_step_of_gpt2_is_one_graph_and_one_wait)
{
    use_logging_double(false);
    int launches =
        expect_one_graph_and_one_wait(shipped_model("gpt2", TINY_GPT2 "--set train.microbatches=1"));
    cr_expect(launches > 12 && launches <= 450, "%d launches", launches);
    cr_expect_gt(expect_one_graph_and_one_wait(shipped_model("gpt2", TINY_GPT2 "--set train.microbatches=4")),
                 launches);
}

Test(queues, a_step_of_resnet50_is_too_and_its_pictures_go_up_as_bytes)
{
    use_logging_double(false);
    const char *arguments =
        shipped_model("resnet50", "--devices cuda:0 --set train.precision=bf16 --set size=32 --batch-size 4");
    expect_one_graph_and_one_wait(arguments);
    dfrun_ok("bench %s --steps 1", arguments);
    const char *prefetch = last_line(take_calls(), "upload 0 1 ");
    long bytes = strtol(prefetch + strlen("upload 0 1 "), NULL, 10), pictures = 4L * 3 * 32 * 32;
    cr_expect(bytes > pictures && bytes < pictures + 1024, "%ld bytes", bytes);
}

static const Json *bench_report(const char *arguments)
{
    return parse_json(dfrun_ok("bench %s --steps 1 --profile --json", arguments).out);
}

static const Json *profile_row(const Json *report, const char *kernel)
{
    const Json *rows = json_member(report, "profile");
    for (int k = 0; k < json_length(rows); k++)
        if (!strcmp(json_as_text(json_member(json_item(rows, k), "kernel")), kernel))
            return json_item(rows, k);
    cr_assert_fail("the profile has no %s", kernel);
    return NULL;
}

static const char *method_of(const Json *report, const char *kernel)
{
    return json_as_text(json_member(profile_row(report, kernel), "method"));
}

/* By the double's clock, each call takes a millisecond. */
Test(queues, a_profile_has_the_devices_times_and_no_wait)
{
    use_logging_double(false);
    write_small_model();
    const Json *report = bench_report("model.yaml --devices cuda:0");
    cr_expect_float_eq(number_at(profile_row(report, "linear"), "ms"),
                       number_at(profile_row(report, "linear"), "calls"), 1e-3);
    cr_expect_float_eq(number_at(profile_row(report, "output"), "ms"), 1, 1e-3);
    cr_expect_str_empty(method_of(report, "output"));
}

/* The library's workspace is not among them. */
Test(queues, a_profile_has_the_bytes_of_a_kernels_tensors_on_any_rank)
{
    use_logging_double(false);
    scratch_text("model.yaml", "inputs: {x: {shape: [32]}, y: {shape: [16]}}\n"
                               "net: [{op: linear, name: only, out_features: 16, bias: false}, "
                               "{op: mse_loss, in: [only, y]}]\n"
                               "train: {batch_size: 8}\n");
    const Json *report = bench_report("model.yaml --devices cuda:0");
    cr_expect_float_eq(number_at(profile_row(report, "linear"), "bytes"), 4 * (8 * 32 + 32 * 16 + 8 * 16),
                       1e-3);
    cr_expect_float_eq(number_at(profile_row(report, "copy"), "bytes"), 4 * (8 * 32 + 8 * 16), 1e-3);
    report = bench_report("model.yaml --devices 0/cuda:0,1/cuda:1 --strategy data");
    cr_expect_float_eq(number_at(profile_row(report, "linear"), "bytes"), 4 * (8 * 32 + 2 * 32 * 16 + 8 * 16),
                       1e-3);
}

static const char *text_in(const Json *object, const char *key)
{
    return json_as_text(json_member(object, key));
}

/* How many of the trace's tasks with this name are on the row with this title. */
static int count_on_row(const Json *events, const char *title, const char *task)
{
    int row = NONE, count = 0;
    for (int k = 0; k < json_length(events); k++) {
        const Json *event = json_item(events, k);
        const char *name = text_in(event, "name");
        if (!strcmp(name, "thread_name") && !strcmp(text_in(json_member(event, "args"), "name"), title))
            row = (int)number_at(event, "tid");
        count += !strcmp(name, task) && (int)number_at(event, "tid") == row;
    }
    return count;
}

Test(queues, a_trace_has_a_row_for_each_queue_on_any_rank)
{
    use_logging_double(false);
    write_small_model();
    dfrun_ok("bench model.yaml --steps 1 --devices 0/cuda:0,1/cuda:1 --strategy data --trace trace.json");
    const Json *events = json_member(parse_json(scratch_read("trace.json")), "traceEvents");
    for (int gpu = 0; gpu < 2; gpu++) {
        Label kernels = label_printf("cuda:%d kernels", gpu);
        cr_expect_gt(count_on_row(events, kernels.text, "linear"), 0);
        cr_expect_eq(count_on_row(events, kernels.text, "copy"), 0);
        cr_expect_gt(count_on_row(events, label_printf("cuda:%d uploads", gpu).text, "copy"), 0);
        cr_expect_gt(count_on_row(events, label_printf("cuda:%d downloads", gpu).text, "copy"), 0);
    }
}

Test(queues, without_graphs_the_kernels_are_launched_and_the_profile_says_why)
{
    use_logging_double(true);
    write_small_model();
    dfrun_ok(TRAIN "--out graphs --devices cuda:0");
    cr_expect_gt(count_lines(take_calls(), "graph "), 0);
    setenv("DOUBLE_REFUSES_GRAPHS", "1", 1);
    dfrun_ok(TRAIN "--out plain --devices cuda:0");
    assert_same_run("graphs", "plain", 0);
    assert_contains(method_of(bench_report("model.yaml --devices cuda:0"), "output"),
                    "launches (no graphs: cuGraph");
    unsetenv("DOUBLE_REFUSES_GRAPHS");
    setenv("DFRUN_CUDA_GRAPHS", "0", 1);
    const char *remote =
        dfrun_ok("bench model.yaml --devices 0/cpu,1/cuda:0 --strategy data --steps 1 --profile --json").out;
    assert_contains(remote, "launches (no graphs: DFRUN_CUDA_GRAPHS=0)");
    cr_expect_eq(count_lines(take_calls(), "graph "), 0);
}

/* A stream that waits for a bucket's copy can run nothing else, so the next layer's products go first. */
Test(queues, the_backward_pass_goes_on_while_gradients_are_exchanged)
{
    use_logging_double(false);
    setenv("DFRUN_CUDA_GRAPHS", "0", 1);
    scratch_text("model.yaml", "inputs: {x: {shape: [512]}, y: {shape: [512]}}\n"
                               "net: [{op: linear, name: first, out_features: 512}, {op: linear, name: "
                               "second, out_features: 512}, {op: mse_loss, in: [second, y]}]\n"
                               "train: {batch_size: 4}\n");
    dfrun_ok("bench model.yaml --devices cuda:0,cuda:1 --strategy data --steps 1");
    const char *step = last_line(take_calls(), "upload 0 0 ");
    const char *first_update = strstr(step, "launch 0 0 kernel_update");
    cr_assert_not_null(first_update);
    cr_expect_gt(count_lines(step, "library 0 0 "), 0);
    cr_expect_eq(count_lines(first_update, "library 0 0 "), 0, "%s", step);
}

Test(queues, two_gpus_wait_for_each_other_and_the_host_once_for_each)
{
    use_logging_double(true);
    write_small_model();
    dfrun_ok(TRAIN "--out alone --set train.microbatches=2");
    static const char *const strategies[] = {"data", "pipeline"};
    for (int k = 0; k < COUNT_OF(strategies); k++) {
        Label flags =
            label_printf("--devices cuda:0,cuda:1 --strategy %s --set train.microbatches=2", strategies[k]);
        dfrun_ok(TRAIN "--out %s %s", strategies[k], flags.text);
        assert_same_run("alone", strategies[k], ROUNDING);
        take_calls();
        Logs logs = bench_twice(label_printf("model.yaml %s", flags.text).text);
        cr_expect_eq(in_a_step(logs, "wait "), 2, "%s", strategies[k]);
        cr_expect(in_a_step(logs, "peer 0 1 ") > 0 && in_a_step(logs, "peer 1 1 ") > 0, "%s", strategies[k]);
        cr_expect_eq(in_a_step(logs, "launch "), 0, "%s", strategies[k]);
    }
    dfrun_ok(TRAIN
             "--out mixed --set train.microbatches=2 --strategy data --devices 0/cpu,0/cuda:0,1/cuda:1");
    assert_same_run("alone", "mixed", ROUNDING);
}

static void write_photo_model(int size)
{
    scratch_text(
        "model.yaml",
        arena_printf(test_arena(),
                     "inputs:\n"
                     "  x: {shape: [3, %d, %d], scale: 1/255, mean: [0.1, 0.5, 0.9], std: [1, 2, 3]}\n"
                     "  y: {classes: 2}\n"
                     "data: {train: {images: photos}, eval: {images: others}}\n"
                     "net: [flatten, {op: linear, name: logits, out_features: 2}, {op: cross_entropy, in: "
                     "[logits, y]}]\n"
                     "train: {batch_size: 4, microbatches: 2, epochs: 2, eval_every: 2, optimizer: {type: "
                     "sgd, lr: 0.01}}\n",
                     size, size));
    write_photos("photos", 20);
    write_photos("others", 10);
}

/* Evaluation takes turns with training, and ends in a short batch. The second size allows no wide loads. */
Test(queues, prefetched_bytes_are_the_right_batch)
{
    use_logging_double(true);
    for (int size = 8; size <= 9; size++) {
        write_photo_model(size);
        dfrun_ok(TRAIN "--out cpu%d", size);
        dfrun_ok(TRAIN "--out cuda%d --devices cuda:0", size);
        assert_same_run(label_printf("cpu%d", size).text, label_printf("cuda%d", size).text, ROUNDING);
    }
    assert_contains(take_calls(), "unpack");
    setenv("DOUBLE_UPLOADS_AT_ONCE", "1", 1);
    dfrun_ok(TRAIN "--out early --devices cuda:0");
    assert_same_run("cuda9", "early", 0);
}

Test(queues, a_batch_that_cannot_be_read_fails_its_own_step)
{
    write_photo_model(8);
    size_t size;
    const char *sound = read_whole(scratch_path("photos/cat/9.png"), &size);
    char *damaged = arena_copy(test_arena(), sound, size);
    memset(damaged + size / 2, 0xFF, 16);
    scratch_bytes("photos/cat/9.png", damaged, size);
    dfrun_fails(3, "cat/9.png", TRAIN "--out cpu --set train.shuffle=false");
    dfrun_fails(3, "cat/9.png", TRAIN "--out opencl --set train.shuffle=false --devices opencl:0");
    cr_assert_eq(json_length(read_records("opencl", "train")), 2);
    assert_same_records("cpu", "opencl", ROUNDING);
}

/* Under this limit PoCL allocates at most 256 MiB at once. Two activations of 136 MiB are alive together. */
Test(queues, memory_comes_in_blocks_that_the_device_can_allocate)
{
    setenv("POCL_MEMORY_LIMIT", "1", 1);
    scratch_text("model.yaml", "inputs: {x: {shape: [1024, 1]}, y: {shape: [1, 8704]}}\n"
                               "data: {train: {synthetic: 8}}\n"
                               "net:\n"
                               "  - {op: parameter, name: row, shape: [1, 8704], init: {normal: 1}}\n"
                               "  - {op: mul, name: wide, in: [x, row]}\n"
                               "  - {op: slice, name: early, in: wide, dim: 1, start: 0, end: 1023}\n"
                               "  - {op: slice, name: last, dim: 1, start: 1022, end: 1023}\n"
                               "  - {op: mse_loss, in: [last, y]}\n"
                               "train: {batch_size: 4, steps: 2, optimizer: {type: sgd, lr: 10}}\n");
    dfrun_ok(TRAIN "--out cpu");
    dfrun_ok(TRAIN "--out opencl --devices opencl:0");
    assert_same_run("cpu", "opencl", ROUNDING);
    Ran ran = dfrun_fails(4, "at most 256.0 MiB in one piece", TRAIN "--devices opencl:0 --batch-size 8");
    assert_contains(ran.err, "'wide");
}

static double planned_bytes(const char *flags)
{
    return number_at(
        parse_json(dfrun_ok("bench model.yaml --devices opencl:0 --steps 1 --json %s", flags).out),
        "planned_bytes");
}

/* Under the same limit only the first 8 MiB are prefetched, and each microbatch has 1 MiB. */
Test(queues, later_microbatches_go_up_in_their_turn_through_memory_that_is_reused)
{
    setenv("POCL_MEMORY_LIMIT", "1", 1);
    scratch_text("model.yaml",
                 "inputs: {x: {shape: [65536]}, y: {classes: 2}}\n"
                 "data: {train: {synthetic: 64}}\n"
                 "net:\n"
                 "  - {op: slice, in: x, dim: 1, start: 65528, end: 65536}\n"
                 "  - {op: linear, name: logits, out_features: 2}\n"
                 "  - {op: cross_entropy, in: [logits, y]}\n"
                 "train: {batch_size: 64, microbatches: 16, steps: 3, optimizer: {type: sgd, lr: 0.1}}\n");
    dfrun_ok(TRAIN "--out cpu");
    dfrun_ok(TRAIN "--out opencl --devices opencl:0");
    assert_same_run("cpu", "opencl", ROUNDING);
    cr_expect_leq(planned_bytes("--batch-size 128 --set train.microbatches=32"), 16 << 20, "in a loop");
    setenv("DFRUN_UNROLL", "1", 1);
    double few = planned_bytes("--batch-size 64 --set train.microbatches=16");
    double many = planned_bytes("--batch-size 128 --set train.microbatches=32");
    cr_expect_geq(few, 3 * (7 << 20), "what is prefetched, its landing and its staging");
    cr_expect_leq(many, 1.1 * few);
}

/* The lowerings, and so the count, are those of OpenCL, which would take long to compile them. */
Test(queues, the_small_gpt_takes_at_most_160_tasks)
{
    use_logging_double(false);
    setenv("DFRUN_CUBLAS", "0", 1);
    setenv("DFRUN_CUDNN", "0", 1);
    const Json *report = bench_report(shipped_model("gpt", "--devices cuda:0"));
    double listed = 0;
    for (int k = 0; k < json_length(json_member(report, "profile")); k++)
        listed += number_at(json_item(json_member(report, "profile"), k), "calls");
    cr_expect_leq(round(listed), number_at(report, "tasks"));
    cr_expect_leq(number_at(report, "tasks"), 160);
}
