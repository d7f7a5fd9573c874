/* Element-wise nodes that join a product or a norm: the joins happen, and change no bit. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "tests/devices/runner.h"
#include "tests/support/scratch.h"

typedef struct {
    const char *net;
    const char *forward, *backward; /* kernels; the second is optional */
} Join;

/* The sizes give one panel, several, partial ones, several column blocks, and several slices of the depth. */
/* clang-format off */
static const Join joins[] = {
    {"input shape=1,1; linear out_features=1; tanh", "linear+tanh"},
    {"input shape=1,300; linear out_features=333; gelu", "linear+gelu"},
    {"input shape=37,531; linear out_features=203; gelu; linear out_features=5",
     "linear+gelu", "linear_grad_input+gelu_grad"},
    {"input shape=801,9; linear out_features=10; silu; linear out_features=3",
     "linear+silu", "linear_grad_input+silu_grad"},
    {"input shape=197,7; linear out_features=1091; mish; linear out_features=3",
     "linear+mish", "linear_grad_input+mish_grad"},
    {"input shape=101,270; linear out_features=149 transposed=1; relu; tanh", "linear+relu+tanh"},
    {"x: input shape=3,13,200; y: linear out_features=200; add x y", "linear+add"},
    {"input shape=29,17; y: linear out_features=200; mul y y", "linear+mul"},
    /* Several results */
    {"x: input shape=3,9,40; a: linear out_features=201; b: linear x out_features=201; g: silu a; mul g b; linear out_features=7",
     "linear+map", "linear_grad_input+map"},
    /* Inputs for each column, row, sample and position, and one for all */
    {"c: input shape=5,1,210; r: input shape=5,9,1; s: input shape=5,1,1; input shape=5,9,6; y: linear out_features=210; "
     "formula y c r s = y * c + r - s", "linear+map"},
    {"p: parameter shape=210; q: parameter shape=21,210; one: parameter shape=1; input shape=3,21,6; y: linear out_features=210; "
     "formula y p q one = (y * p) % q + one", "linear+map"},
    {"r: input shape=50,1; input shape=50,6; y: linear out_features=210; mul y r", "linear+mul"},
    {"n: input shape=30,210 classes=4; input shape=30,6; y: linear out_features=210; formula y n = y * n", "linear+map"},
    {"input shape=5,9,6; y: linear out_features=210; formula y = y + i0 * i1 - i2", "linear+map"},
    {"w: parameter shape=19,170; x: input shape=3,11,19; matmul x w; sigmoid", "matmul+sigmoid"},
    {"a: input shape=3,21,19; b: input shape=3,19,150; matmul a b; tanh", "matmul+tanh"},
    /* The gradient's first factor is transposed */
    {"a: input shape=2,19,103; input shape=2,103,150; b: tanh; matmul a b", "matmul", "matmul+tanh_grad"},
    {"a: input shape=131,77; b: input shape=131,77; add a b; layer_norm", "add+layer_norm"},
    {"input shape=7,19,128; rms_norm; gelu", "rms_norm+gelu"},
    {"input shape=5,2101; tanh; layer_norm; silu", "tanh+layer_norm+silu"},
    {"x: input shape=131,77; y: rms_norm; mul x y", "rms_norm+mul"},
    {"a: input shape=131,77; b: input shape=131,1; s: add a b; y: layer_norm; formula a s y = a * y + s", "add+layer_norm+map"},
};
/* clang-format on */

/* Each test has a process of its own. */
static bool allows_bf16;

static Outcome run_on_cpu(Arena *arena, const Trial *trial, int threads, bool fuses)
{
    /* A device reads the variable when it is opened. The pass `fused` reads it later, and always runs. */
    setenv("DFRUN_FUSE", fuses ? "1" : "0", true);
    Device device = open_cpu(threads, allows_bf16);
    setenv("DFRUN_FUSE", "1", true);
    Outcome outcome = run_trial(arena, &device, trial);
    device_close(&device);
    return outcome;
}

/* Returns the fused kernels. */
static const char *check_bits(Arena *arena, const char *net, Form form, int threads)
{
    Trial trial = make_trial(arena, &(Case){.net = net, .first_row = 3}, form);
    Outcome fused = run_on_cpu(arena, &trial, threads, true),
            apart = run_on_cpu(arena, &trial, threads, false);
    cr_assert_null(strchr(apart.kernels, '+'));
    cr_assert_not_null(fused.values[trial.result]);
    for (ValueId id = 0; id < trial.block.values.count; id++) {
        const Value *value = &trial.block.values.items[id];
        size_t bytes = (size_t)shape_elements(value->shape) * sizeof(double);
        if (fused.values[id])
            cr_expect(memcmp(fused.values[id], apart.values[id], bytes) == 0,
                      "%s (form %d, %d threads): %s differs", net, form, threads, value->name);
    }
    return fused.kernels;
}

static void check_joins(Isa isa)
{
    require_cpu_loops(isa);
    allows_bf16 = isa == ISA_AVX512_BF16;
    for (const Join *join = joins; join < joins + COUNT_OF(joins); join++) {
        for (int threads = 1; threads <= 3; threads++) {
            Arena arena = {0};
            const char *forward = arena_printf(&arena, " %s ", join->forward);
            assert_contains(check_bits(&arena, join->net, FORM_EVALUATION, threads), forward);
            const char *kernels = check_bits(&arena, join->net, FORM_GRADIENTS, threads);
            assert_contains(kernels, forward);
            if (join->backward)
                assert_contains(kernels, arena_printf(&arena, " %s ", join->backward));
            check_bits(&arena, join->net, FORM_TRAINING, threads);
            arena_free(&arena);
        }
    }
}

Test(epilogues, baseline_joins_and_keeps_the_bits)
{
    check_joins(ISA_BASELINE);
}

Test(epilogues, avx2_joins_and_keeps_the_bits)
{
    check_joins(ISA_AVX2);
}

Test(epilogues, avx512_joins_and_keeps_the_bits)
{
    check_joins(ISA_AVX512);
}

Test(epilogues, bf16_joins_and_keeps_the_bits)
{
    check_joins(ISA_AVX512_BF16);
}

Test(epilogues, a_node_that_broadcasts_the_result_stays_apart)
{
    static const char *const nets[] = {
        "x: input shape=9,20; y: linear out_features=1; mul x y",
        "x: input shape=4,5,20; input shape=4,1,20; y: layer_norm; mul x y",
    };
    for (int k = 0; k < COUNT_OF(nets); k++)
        assert_contains(check_bits(test_arena(), nets[k], FORM_EVALUATION, 2), " mul ");
}

Test(epilogues, a_node_that_reads_a_blocked_image_stays_apart)
{
    static const char *const nets[] = {
        "x: input shape=2,16,5,5; c: conv2d out_channels=16 kernel_size=1; y: linear x out_features=5; mul c "
        "y",
        "x: input shape=2,16,5,5; c: conv2d out_channels=16 kernel_size=1; mul c c; layer_norm",
    };
    for (int k = 0; k < COUNT_OF(nets); k++)
        assert_contains(check_bits(test_arena(), nets[k], FORM_EVALUATION, 2), " mul ");
}
