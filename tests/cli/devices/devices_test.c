/* `dfrun devices`, and its self-test. */
#include <criterion/criterion.h>
#include <string.h>

#include "graph/ops/ops.h"
#include "tests/cli/plugin_paths.h"
#include "tests/cli/ranks_workers.h"

TestSuite(devices, .init = offer_devices, .timeout = 600);

static const char *text_at(const Json *object, const char *key)
{
    const char *text = json_as_text(json_member(object, key));
    cr_assert(text, "there is no text '%s'", key);
    return text ? text : "";
}

static const Json *entry_with(const Json *array, const char *key, const char *value)
{
    for (int k = 0; k < json_length(array); k++)
        if (!strcmp(text_at(json_item(array, k), key), value))
            return json_item(array, k);
    cr_assert_fail("no entry has '%s' as its %s", value, key);
    return NULL;
}

static const Json *rows_of(Ran ran, int status)
{
    const Json *rows = json_member(parse_json(assert_status(ran, status).out), "tests");
    cr_assert_gt(json_length(rows), 0);
    return rows;
}

/* A fused kernel has the names of its ops, joined by plus signs. */
static bool any_row_lists(const Json *rows, const char *key, const char *op)
{
    for (int row = 0; row < json_length(rows); row++) {
        const Json *names = json_member(json_item(rows, row), key);
        for (int k = 0; k < json_length(names); k++)
            if (strstr(label_printf("+%s+", json_as_text(json_item(names, k))).text,
                       label_printf("+%s+", op).text))
                return true;
    }
    return false;
}

Test(devices, lists_what_is_there_and_why_the_rest_is_not)
{
    Conditions baseline = {.environment = {"DFRUN_MAX_ISA=baseline"}};
    const Json *report = parse_json(assert_status(dfrun_under(baseline, "devices --json"), 0).out);
    const Json *devices = json_member(report, "devices"), *cpu = entry_with(devices, "device", "cpu:0");
    cr_assert_geq(number_at(cpu, "cores"), 1);
    cr_assert_str_eq(text_at(cpu, "instruction_set"), "baseline");
    cr_assert_gt(number_at(entry_with(devices, "device", "opencl:1"), "memory_bytes"), 0);
    cr_assert_eq(number_at(entry_with(devices, "device", "fpga:1"), "memory_bytes"), 1 << 30);
    assert_contains(text_at(json_member(report, "missing"), "future"), "newer dfrun");

    Ran ran = dfrun_under((Conditions){.environment = {"OCL_ICD_VENDORS=/nowhere"}}, "devices");
    assert_contains(assert_status(ran, 0).out, "1.0 GiB  simulated FPGA card");
    assert_contains(ran.out, "no opencl: OpenCL finds no platform");
}

Test(devices, a_test_of_what_is_not_there_says_why)
{
    dfrun_fails(4, "cannot test fpga:2: there is no such device", "devices --test fpga:2");
    dfrun_fails(4, "newer dfrun", "devices --test future");
    dfrun_fails(2, "did you mean 'opencl'", "devices --test opencll:0");
    dfrun_fails(2, "one device of this machine", "devices --test 1/cpu:0");
    dfrun_fails(2, "too many", "devices --test cpu:0 cpu:1");
    dfrun_fails(2, "add --test", "devices cpu:0");
    Conditions bare = {
        .environment = {"OCL_ICD_VENDORS=/nowhere", "CUDA_VISIBLE_DEVICES=", "DFRUN_PLUGIN_PATH="}};
    assert_contains(assert_status(dfrun_under(bare, "devices --test"), 4).err, "no accelerator");
}

/* Ops that keep their bytes reach no back end. One with a formula or a decomposition needs no kernel of its
 * own, and tests/devices/cases.c checks it. So it does `shift`, which only a set of several devices runs. */
static bool needs_kernel(const Op *op)
{
    return op->role != ROLE_ENGINE && op->role != ROLE_PARAMETER && !op->keeps_bytes && !op->formula &&
           !op->forward_op && (!op->decompose || op->splits_in_parts) && op != &op_shift &&
           !op->is_host_metric;
}

Test(devices, the_self_test_covers_every_kernel_and_opencl_runs_them_all)
{
    /* With a cold cache, the driver may compile for longer than the usual patience. */
    Program *program = program_start((Conditions){0}, "devices --test opencl:0 --json");
    while (program_is_running(program))
        sleep_seconds(0.05);
    const Json *rows = rows_of(program_wait(program), 0);
    for (int k = 0; k < op_count; k++) {
        const char *name = all_ops[k]->name;
        cr_expect(any_row_lists(rows, "kernels", name) || !needs_kernel(all_ops[k]),
                  "no model in run/measure/self_test_models.c runs %s on OpenCL", name);
        cr_expect(!any_row_lists(rows, "on_cpu", name), "%s fell back to the CPU", name);
    }
}

Test(devices, the_self_test_tells_the_devices_work_from_the_cpus)
{
    const Json *rows = rows_of(dfrun("devices --test fpga:1 --json"), 0);
    cr_assert_str_eq(text_at(entry_with(rows, "test", "linear"), "result"), "ok");
    cr_assert_str_eq(text_at(entry_with(rows, "test", "pooling"), "result"), "skipped");
    cr_assert(any_row_lists(rows, "kernels", "relu_grad") && !any_row_lists(rows, "on_cpu", "relu_grad"));
    cr_assert(any_row_lists(rows, "on_cpu", "conv2d") && !any_row_lists(rows, "kernels", "conv2d"));
    cr_assert(any_row_lists(rows, "on_cpu", "adam_update") && !any_row_lists(rows, "kernels", "adam_update"));
    assert_contains(dfrun_ok("devices --test idle").out, "the CPU stood in for everything");
}

Test(devices, the_self_test_catches_one_wrong_element_of_a_gradient)
{
    static const char *const faulty[] = {"wrong:0", "poisoned:0"};
    for (int k = 0; k < COUNT_OF(faulty); k++) {
        const Json *rows = rows_of(dfrun("devices --json --test %s", faulty[k]), 4);
        cr_assert_str_eq(text_at(entry_with(rows, "test", "linear"), "result"), "FAILED");
        cr_assert_str_eq(text_at(entry_with(rows, "test", "activations"), "result"), "FAILED");
        cr_assert_str_eq(text_at(entry_with(rows, "test", "adam"), "result"), "ok");
    }
    assert_contains(dfrun_fails(4, "2 of 11 tests failed", "devices --test wrong").out, "FAILED");
}
