#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/devices/reference.h"
#include "tests/devices/runner.h"
#include "tests/support/scratch.h"

#define USUAL_TOLERANCE 2e-5

static Outcome run_on_cpu(Arena *arena, const Trial *trial, int threads, bool fuses)
{
    setenv("DFRUN_FUSE", fuses ? "1" : "0", true);
    Device device = open_cpu(threads, false);
    Outcome outcome = run_trial(arena, &device, trial);
    device_close(&device);
    return outcome;
}

static void check_case(const Case *source, Form form)
{
    static const struct {
        int threads;
        bool fuses;
    } ways[] = {{1, true}, {2, true}, {3, true}, {1, false}};
    Arena arena = {0};
    Trial trial = make_trial(&arena, source, form);
    double **expected = run_reference(&arena, &trial);
    for (int k = 0; k < COUNT_OF(ways); k++) {
        if (ways[k].threads == 3 && form != FORM_TRAINING)
            continue;
        const char *title = arena_printf(&arena, "%s (form %d, %d threads, %s)", source->net, form,
                                         ways[k].threads, ways[k].fuses ? "fused" : "unfused");
        Outcome outcome = run_on_cpu(&arena, &trial, ways[k].threads, ways[k].fuses);
        cr_assert_not_null(outcome.values[trial.result]);
        expect_close(&trial, outcome.values, expected, fmax(source->tolerance, USUAL_TOLERANCE), title);
    }
    arena_free(&arena);
}

static void check_every_case(Isa isa)
{
    require_cpu_loops(isa);
    for (const Case *source = cases; source < cases + case_count; source++)
        for (Form form = 0; form < FORM_COUNT; form++)
            if (form != FORM_SHARED || strstr(source->net, "batch_norm"))
                check_case(source, form);
}

Test(cpu, baseline_matches_the_references)
{
    check_every_case(ISA_BASELINE);
}

Test(cpu, avx2_matches_the_references)
{
    check_every_case(ISA_AVX2);
}

Test(cpu, avx512_matches_the_references)
{
    check_every_case(ISA_AVX512);
}

Test(cpu, the_same_threads_give_the_same_bits)
{
    for (const Case *source = cases; source < cases + case_count; source++) {
        Arena arena = {0};
        Trial trial = make_trial(&arena, source, FORM_TRAINING);
        Outcome first = run_on_cpu(&arena, &trial, 2, true), second = run_on_cpu(&arena, &trial, 2, true);
        cr_assert_not_null(first.values[trial.result]);
        expect_close(&trial, first.values, second.values, 0, source->net);
        arena_free(&arena);
    }
}

Test(cpu, a_nan_stays_a_nan)
{
    static const char *const nets[] = {
        "relu",
        "leaky_relu",
        "silu",
        "gelu",
        "gelu approximate=1",
        "sigmoid",
        "tanh",
        "softplus",
        "mish",
        "relu6",
        "hardsigmoid",
        "hardswish",
        "elu",
        "max dim=3",
        "max dim=1",
        "min dim=1,2,3",
        "logsumexp dim=2",
        "softmax",
        "log_softmax",
        "max_pool2d kernel_size=2",
        "linear out_features=3; relu",
        "batch_norm; relu; max_pool2d kernel_size=2",
    };
    for (int k = 0; k < COUNT_OF(nets); k++) {
        Case source = {.net = arena_printf(test_arena(), "input shape=2,3,4,4; %s", nets[k])};
        Trial trial = make_trial(test_arena(), &source, FORM_EVALUATION);
        trial.start[0][0] = NAN;
        Outcome outcome = run_on_cpu(test_arena(), &trial, 1, true);
        cr_expect(isnan(outcome.values[trial.result][0]), "%s", nets[k]);
        expect_close(&trial, outcome.values, run_reference(test_arena(), &trial), USUAL_TOLERANCE, nets[k]);
    }
}

Test(cpu, rows_past_the_valid_ones_may_hold_anything)
{
    Case source = {"x: input shape=3,5; t: input shape=3,5; mse_loss x t", .valid_rows = 2};
    Trial trial = make_trial(test_arena(), &source, FORM_EVALUATION);
    trial.start[0][10] = NAN;
    const double *total = run_on_cpu(test_arena(), &trial, 1, true).values[trial.result];
    cr_assert(isfinite(total[0]));
    cr_assert_eq(total[1], 10);
}

static const char *kernels_of(const char *net, Form form, bool fuses)
{
    Trial trial = make_trial(test_arena(), &(Case){.net = net}, form);
    return run_on_cpu(test_arena(), &trial, 1, fuses).kernels;
}

static const char conv_block_tail[] = "input shape=4,16,8,8; batch_norm; relu; max_pool2d kernel_size=2";

Test(cpu, fuses_batch_norm_with_its_neighbours)
{
    const char *kernels = kernels_of(conv_block_tail, FORM_TRAINING, true);
    assert_contains(kernels, " batch_norm_sums+batch_norm_apply+batch_norm_track+relu+max_pool2d ");
    assert_contains(kernels, " max_pool2d_grad+relu_grad+batch_norm_grad_sums+batch_norm_grad_input ");
}

Test(cpu, fuses_on_both_sides_of_sums_that_cross_devices)
{
    const char *kernels = kernels_of(conv_block_tail, FORM_SHARED, true);
    assert_contains(kernels, " batch_norm_apply+relu+max_pool2d ");
    assert_contains(kernels, " max_pool2d_grad+relu_grad+batch_norm_grad_sums");
}

Test(cpu, fuses_nothing_when_told_not_to)
{
    cr_assert_null(strchr(kernels_of(conv_block_tail, FORM_TRAINING, false), '+'));
}

Test(cpu, refuses_an_unknown_instruction_set)
{
    setenv("DFRUN_MAX_ISA", "mmx", true);
    Error error;
    cr_assert_null(cpu_backend.open(&(DeviceOptions){0}, &error));
    cr_assert_eq(error.status, STATUS_USAGE);
    assert_contains(error.message, "baseline, avx2 or avx512");
}

Test(cpu, reports_memory_that_it_cannot_have)
{
    Device device = open_cpu(1, false);
    Error error;
    cr_assert_null(cpu_backend.allocate(device.context, (size_t)1 << 60, &error));
    cr_assert_eq(error.status, STATUS_DEVICE);
    assert_contains(error.message, "cannot allocate");
    device_close(&device);
}
