/* `precision: bf16` from end to end. On a processor without bf16, this checks that fp32 takes over. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/cli/program.h"

#define TRAIN "train model.yaml --log-every 1 "
#define BF16 "--set train.precision=bf16 "
#define NOTE "has no bf16 arithmetic"

/* Wide enough for Winograd's method and narrow products, and without kinks for rounding to flip. */
static void write_model(void)
{
    scratch_text("model.yaml", "inputs: {x: {shape: [3, 8, 8]}, y: {classes: 3}}\n"
                               "data: {train: {synthetic: 48}, eval: {synthetic: 20}}\n"
                               "net:\n"
                               "  - {op: conv2d, name: conv, out_channels: 16, kernel_size: 3, bias: false}\n"
                               "  - batch_norm\n"
                               "  - silu\n"
                               "  - {op: conv2d, out_channels: 16, kernel_size: 3}\n"
                               "  - {op: avg_pool2d, kernel_size: 2}\n"
                               "  - flatten\n"
                               "  - {op: linear, name: logits, out_features: 3}\n"
                               "  - {op: cross_entropy, in: [logits, y]}\n"
                               "train: {batch_size: 16, epochs: 3, optimizer: {type: sgd, lr: 0.1}}\n");
}

TestSuite(precision, .init = write_model, .timeout = 600);

Test(precision, bf16_stays_near_fp32_resumes_exactly_and_says_when_it_is_missing)
{
    dfrun_ok(TRAIN "--out wide");
    bool has_bf16 = !strstr(dfrun_ok(TRAIN BF16 "--out narrow").err, NOTE);
    assert_same_weights("wide", "narrow", 5e-3);
    cr_expect_float_eq(number_at(last_record("narrow", "eval"), "loss"),
                       number_at(last_record("wide", "eval"), "loss"), 5e-3);
    cr_expect_eq(weight_differs("wide", "narrow", "conv.weight"), has_bf16);

    dfrun_ok(TRAIN BF16 "--out paused --stop-after 4");
    dfrun_fails(2, "train.precision was bf16", TRAIN "--out paused --resume");
    dfrun_ok(TRAIN BF16 "--out paused --resume");
    assert_same_run("narrow", "paused", 0);

#if defined(__x86_64__)
    Conditions older = {.environment = {"DFRUN_MAX_ISA=avx2"}};
    assert_contains(assert_status(dfrun_under(older, TRAIN BF16 "--out older"), 0).err, NOTE);
    assert_same_run("wide", "older", 1e-4);
#endif
}
