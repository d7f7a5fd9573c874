/* Whole runs with loops, against the same runs unrolled. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cli/devices/gpu_plugins.h"
#include "tests/cli/plugin_paths.h"
#include "tests/cli/ranks_workers.h"

/* 29 rows in 19 microbatches make a loop for each of two sizes. */
#define MANY "--batch-size 29 --set train.microbatches=19 --set data.train.synthetic=200 --steps 3 "

static const Conditions UNROLLED = {.environment = {"DFRUN_UNROLL=1"}};

static void prepare(void)
{
    offer_devices();
    write_stateful_model();
}

TestSuite(loops, .init = prepare, .timeout = 600);

static void assert_same_bits(const char *flags)
{
    static int runs;
    Label looped = label_printf("looped%d", runs), unrolled = label_printf("unrolled%d", runs++);
    assert_contains(dfrun_ok("check model.yaml " MANY "--dump-graph=final %s", flags).out, "# loop: ");
    dfrun_ok(TRAIN MANY "--out %s %s", looped.text, flags);
    assert_status(dfrun_under(UNROLLED, TRAIN MANY "--out %s %s", unrolled.text, flags), 0);
    assert_same_run(looped.text, unrolled.text, 0);
}

Test(loops, ranks_give_the_same_bits)
{
    assert_same_bits("--ranks 2 --strategy pipeline");
    assert_same_bits("--ranks 2 --strategy sharded");
}

Test(loops, opencl_gives_the_same_bits)
{
    assert_same_bits("--devices opencl:0,opencl:1 --strategy pipeline");
}

Test(loops, cuda_gives_the_same_bits_in_its_graphs)
{
    use_cuda_double();
    assert_same_bits("--devices cuda:0,cuda:1 --strategy sharded");
}

/* The faulty plugin `idle` works in place nowhere, so its running sums are moved back. */
Test(loops, a_plugin_loops_unless_it_draws_random_numbers)
{
    cr_assert_null(
        strstr(dfrun_ok("check model.yaml " MANY "--dump-graph=final --devices idle").out, "# loop: "));
    write_small_model();
    assert_same_bits("--devices idle");
    assert_same_bits("--devices fpga");
}

Test(loops, predictions_land_in_their_rows)
{
    dfrun_ok(TRAIN MANY "--out run");
    const char *predict = "predict run --ranks 2 --strategy pipeline";
    const char *looped = dfrun_ok("%s", predict).out;
    cr_assert_gt(strlen(looped), 400);
    cr_assert_str_eq(looped, assert_status(dfrun_under(UNROLLED, "%s", predict), 0).out);
}

Test(loops, a_trace_has_every_microbatch)
{
    enum { MICROBATCHES = 19 };
    dfrun_ok("bench model.yaml " MANY "--devices 0/opencl:0,1/cpu --strategy pipeline --trace trace.json");
    const Json *events = json_member(parse_json(scratch_read("trace.json")), "traceEvents");
    double began[2][MICROBATCHES] = {0};
    for (int k = 0; k < json_length(events); k++) {
        const Json *event = json_item(events, k), *details = json_member(event, "args");
        if (json_member(event, "dur") && json_member(details, "microbatch") &&
            strcmp(json_as_text(json_member(event, "cat")), "backward") == 0)
            began[(int)number_at(event, "pid")][(int)number_at(details, "microbatch")] =
                number_at(event, "ts");
    }
    for (int rank = 0; rank < 2; rank++)
        for (int microbatch = 1; microbatch < MICROBATCHES; microbatch++)
            cr_expect_gt(began[rank][microbatch], began[rank][microbatch - 1], "rank %d, microbatch %d", rank,
                         microbatch);
}
