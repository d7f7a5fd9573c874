/* Collectives by NCCL, on the test double in tests/cuda/. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/cli/devices/gpu_plugins.h"
#include "tests/cli/plugin_paths.h"
#include "tests/cli/ranks_workers.h"

#define ROUNDING 1e-4
#define TWO "--devices cuda:0,cuda:1"
#define FOUR "--devices cuda:0,cuda:1,cuda:2,cuda:3"
#define TWO_RANKS "--devices 0/cuda:0,1/cuda:1"

static void prepare(void)
{
    prepare_ranks();
    use_cuda_double();
    unsetenv("DFRUN_NCCL");
    setenv("DOUBLE_FOUR_DEVICES", "1", 1);
    scratch_text(
        "model.yaml",
        "inputs: {x: {shape: [9]}, y: {classes: 9}}\n"
        "data: {train: {synthetic: 28}, eval: {synthetic: 7}}\n"
        "net:\n"
        "  - {op: linear, name: up, out_features: 18}\n"
        "  - relu\n"
        "  - {op: linear, name: down, out_features: 9}\n"
        "  - {op: linear, name: logits, out_features: 9}\n"
        "  - {op: cross_entropy, in: [logits, y]}\n"
        "train: {batch_size: 14, epochs: 2, ema: 0.5, optimizer: {type: sgd, lr: 0.1, momentum: 0.9}}\n"
        "placement: {strategy: data}\n");
}

TestSuite(nccl, .init = prepare, .timeout = 600);

/* Returns the double's log. */
static const char *train_like(const char *other, double tolerance, const char *flags)
{
    unlink(scratch_path("calls"));
    assert_status(dfrun_under((Conditions){{"DFRUN_DOUBLE_LOG=calls"}}, TRAIN "--force --out run %s", flags),
                  0);
    assert_same_run(other, "run", tolerance);
    return scratch_read("calls");
}

/* One test, since the runs share most of their kernels. */
Test(nccl, every_strategy_gives_the_cpus_numbers)
{
    dfrun_ok(TRAIN "--out alone");
    const char *calls = train_like("alone", ROUNDING, TWO);
    assert_contains(calls, "nccl 1 3 ncclReduce ");
    assert_contains(calls, "nccl 1 3 ncclBroadcast ");
    dfrun_ok(TRAIN "--out again " TWO);
    assert_same_run("again", "run", 0);
    train_like("again", 0, TWO_RANKS);

    assert_contains(train_like("alone", ROUNDING, TWO_RANKS " --strategy sharded --set train.microbatches=7"),
                    "ncclReduce");
    calls = train_like("alone", ROUNDING, FOUR " --tensor-parallel 2");
    assert_contains(calls, "ncclAllReduce");
    cr_assert(strstr(strstr(calls, "join 3 2") + 1, "join 3 2"), "a device is in two groups");

    const char *rounded = TWO " --tensor-parallel 2 --set train.precision=bf16";
    assert_status(dfrun_under((Conditions){{"DFRUN_NCCL=0"}}, TRAIN "--out trees %s", rounded), 0);
    assert_same_run("alone", "trees", 2e-2);
    assert_contains(train_like("trees", 2e-2, rounded), "ncclAllReduce bf16");
}

Test(nccl, one_even_tensor_takes_the_native_calls_and_travels_rounded)
{
    scratch_text(
        "model.yaml",
        "inputs: {x: {shape: [16]}, y: {classes: 16}}\n"
        "data: {train: {synthetic: 8}}\n"
        "net: [{op: linear, name: w, out_features: 16, bias: false}, {op: cross_entropy, in: [w, y]}]\n"
        "train: {batch_size: 4, precision: bf16, optimizer: {type: sgd, lr: 0.1}}\n"
        "placement: {strategy: sharded}\n");
    assert_status(dfrun_under((Conditions){{"DFRUN_NCCL=0"}}, TRAIN "--out trees " TWO), 0);
    const char *calls = train_like("trees", 0, TWO);
    assert_contains(calls, "ncclAllGather bf16 128\n");
    assert_contains(calls, "ncclReduceScatter wide 128\n");
}

Test(nccl, an_error_in_mid_collective_ends_the_run)
{
    setenv("DOUBLE_PRETENDS", "1", 1);
    setenv("XDG_CACHE_HOME", scratch_path("cache"), 1);
    setenv("DOUBLE_NCCL_FAILS_AT", "6", 1);
    Ran ran = dfrun_fails(4, "NCCL error 2", ENDLESS "--out failed --tensor-parallel 2 " FOUR);
    assert_contains(ran.err, "DFRUN_NCCL=0");
    unsetenv("DOUBLE_NCCL_FAILS_AT");

    setenv("DOUBLE_NCCL_DIES_AT", "2", 1);
    dfrun_fails(4, "lost rank 1", ENDLESS "--out killed " TWO_RANKS);
    unsetenv("DOUBLE_NCCL_DIES_AT");

    setenv("DOUBLE_NCCL_NEVER_JOINS", "1", 1);
    dfrun_fails(4, "NCCL has not connected the GPUs within 0.1 s", ENDLESS "--out late --peer-wait 0.1 " TWO);
    Program *run = program_start((Conditions){{"DFRUN_DOUBLE_LOG=calls"}}, ENDLESS "--out stopped " TWO);
    program_await_file(run, "calls", "join 1 2");
    program_signal(run, SIGINT);
    assert_status(program_wait(run), -SIGINT);
}

static bool plans_for_nccl(Ran ran)
{
    return strstr(assert_status(ran, 0).out, "= reduce_scatter(") != NULL;
}

#define DUMP "train model.yaml --dump-graph "

Test(nccl, the_trees_run_where_it_cannot)
{
    cr_assert(plans_for_nccl(dfrun(DUMP TWO)));
    cr_assert(plans_for_nccl(dfrun(DUMP TWO_RANKS)));
    cr_assert_not(plans_for_nccl(dfrun(DUMP "--devices cuda:0,cuda:1,cpu:0")));
    Ran ran = dfrun_under((Conditions){{"DFRUN_NCCL=0"}}, DUMP TWO);
    cr_assert(!plans_for_nccl(ran) && !strstr(ran.err, "NCCL"), "%s", ran.err);

    ran = dfrun(DUMP "--devices 0/cuda:0,1/cuda:0");
    cr_assert_not(plans_for_nccl(ran));
    assert_contains(ran.err, "ranks 0 and 1 share a GPU");

    setenv("DOUBLE_NCCL_VERSION", "21304", 1);
    ran = dfrun(DUMP TWO);
    cr_assert_not(plans_for_nccl(ran));
    assert_contains(ran.err, "older than version 2.14");
    scratch_text("cluster.yaml", "machines: [{count: 2, devices: [{kind: cuda, count: 2, memory: 8GB}]}]\n");
    cr_assert(plans_for_nccl(dfrun(DUMP "--cluster cluster.yaml")));
    unsetenv("DOUBLE_NCCL_VERSION");

    ran = dfrun(DUMP TWO_RANKS " --peers %s", new_worker().address);
    cr_assert_not(plans_for_nccl(ran));
    assert_contains(ran.err, "add --no-seal");
    cr_assert(plans_for_nccl(dfrun(DUMP TWO_RANKS " --no-seal --peers %s", new_worker().address)));
}

Test(nccl, workers_are_asked_what_they_have)
{
    setenv("DOUBLE_PRETENDS", "1", 1);
    setenv("XDG_CACHE_HOME", scratch_path("cache"), 1);
    setenv("DFRUN_DOUBLE_LOG", "calls", 1);
    Worker worker = start_worker();
    const char *bench = "bench model.yaml --steps 1 " TWO_RANKS;
    Ran ran = assert_status(
        dfrun_under((Conditions){{"DOUBLE_NCCL_VERSION=22000"}}, "%s --peers %s", bench, worker.address), 0);
    assert_contains(ran.err, "ranks 0 and 1 have different versions");
    cr_assert_null(strstr(scratch_read("calls"), "nccl"));
    dfrun_ok("%s --trace trace.json --peers %s", bench, worker.address);
    assert_contains(scratch_read("trace.json"), "reduce_scatter");
    assert_contains(scratch_read("calls"), "nccl 1 3");
}
