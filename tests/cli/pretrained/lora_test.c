/* Low-rank adaptation, against a net that spells it out. */
#include <criterion/criterion.h>
#include <math.h>

#include "tests/cli/program.h"

#define TRAIN "--threads 1 --log-every 1 --init base "
#define DATA                                                                                                 \
    "inputs: {x: {shape: [3, 7]}, y: {shape: [3], classes: 4}}\n"                                            \
    "data: {train: {synthetic: 24}, eval: {synthetic: 10}}\n"
#define RECIPE "batch_size: 6, steps: 4, optimizer: {type: sgd, lr: 0.3, momentum: 0.5}"

static const double ROUNDING = 1e-5;

static void write_base(void)
{
    scratch_text("model.yaml", DATA "vars: {p: 0.25}\n"
                                    "net:\n"
                                    "  - {op: linear, name: wide, out_features: 9}\n"
                                    "  - layer_norm\n"
                                    "  - tanh\n"
                                    "  - {op: linear, name: turned, out_features: 5, transposed: true}\n"
                                    "  - {op: linear, name: head, out_features: 4}\n"
                                    "  - {op: cross_entropy, in: [head, y]}\n"
                                    "train: {" RECIPE
                                    ", lora: {rank: 2, alpha: 6, dropout: $p, targets: [wide, \"t*d\"]}}\n");
    dfrun_ok("train model.yaml --out base --steps 1 --set train.lora=null");
}

TestSuite(lora, .init = write_base, .timeout = 600);

Test(lora, equals_a_net_that_spells_it_out)
{
    scratch_text("plain.yaml", DATA
                 "net:\n"
                 "  - {op: linear, name: wide, out_features: 9}\n"
                 "  - {op: dropout, name: wide.lora_dropout, in: x, p: 0.25}\n"
                 "  - {op: linear, name: wide.lora_A, out_features: 2, bias: false}\n"
                 "  - {op: linear, name: wide.lora_B, out_features: 9, bias: false, init: zeros}\n"
                 "  - {op: scale, name: first, factor: 3}\n"
                 "  - {op: add, in: [wide, first]}\n"
                 "  - layer_norm\n"
                 "  - {op: tanh, name: hidden}\n"
                 "  - {op: linear, name: turned, out_features: 5, transposed: true}\n"
                 "  - {op: dropout, name: turned.lora_dropout, in: hidden, p: 0.25}\n"
                 "  - {op: linear, name: turned.lora_A, out_features: 2, bias: false}\n"
                 "  - {op: linear, name: turned.lora_B, out_features: 5, bias: false, init: zeros}\n"
                 "  - {op: scale, name: second, factor: 3}\n"
                 "  - {op: add, in: [turned, second]}\n"
                 "  - {op: linear, name: head, out_features: 4}\n"
                 "  - {op: cross_entropy, in: [head, y]}\n"
                 "train: {" RECIPE ", freeze: [wide.weight, turned.weight, \"*.bias\", layer_norm, head]}\n");
    dfrun_ok("train plain.yaml " TRAIN "--out plain --reinit '*.lora_A,*.lora_B'");
    Ran ran = dfrun_ok("train model.yaml " TRAIN "--out adapted");
    assert_contains(ran.err, "224 parameters, 60 of them trained and 164 frozen; LoRA adapts 2 layers");
    assert_contains(dfrun_ok("check model.yaml --set train.freeze=[wide]").out, "60 of them trained");
    assert_same_run("plain", "adapted", ROUNDING);
    cr_expect_neq(*read_weight("adapted", "turned.lora_B.weight", NULL), 0);
    cr_expect_not(weight_differs("base", "adapted", "wide.weight"));
    cr_expect_not(weight_differs("base", "adapted", "layer_norm.weight"));
}

Test(lora, gives_the_same_numbers_on_any_placement)
{
    static const char *const placements[] = {"--ranks 2 --strategy data", "--devices opencl:0",
                                             "--devices cpu:0,cpu:1,cpu:2 --strategy pipeline"};
    dfrun_ok("train model.yaml " TRAIN "--out alone");
    for (int k = 0; k < COUNT_OF(placements); k++) {
        dfrun_ok("train model.yaml " TRAIN "--out spread --force --set train.microbatches=2 %s",
                 placements[k]);
        assert_same_run("alone", "spread", ROUNDING);
    }
}

Test(lora, trains_whole_what_is_drawn_afresh_or_listed_and_resumes_so)
{
    static const char *const flags = "--reinit head --set train.lora.modules_to_save=[layer_norm.bias]";
    dfrun_ok("train model.yaml " TRAIN "--out whole %s", flags);
    dfrun_ok("train model.yaml " TRAIN "--out parts --stop-after 1 %s", flags);
    dfrun_ok("train parts/model.yaml --threads 1 --log-every 1 --out parts --resume");
    assert_same_run("whole", "parts", 0);
    dfrun_ok("train model.yaml " TRAIN "--out early --steps 1 %s", flags);
    cr_expect(weight_differs("whole", "early", "head.weight"));
    cr_expect(weight_differs("whole", "base", "layer_norm.bias"));
    cr_expect_not(weight_differs("whole", "base", "layer_norm.weight"));
}

Test(lora, refuses_what_would_adapt_nothing)
{
    dfrun_fails(2, "'lora' adapts weights that are loaded", "train model.yaml --out run");
    dfrun_fails(2, "'lora' needs 'targets'", "check model.yaml --set 'train.lora={rank: 4}'");
    dfrun_fails(2, "matches no linear layer; did you mean 'head'",
                "check model.yaml --set train.lora.targets=[haed]");
    dfrun_fails(2, "matches no linear layer", "check model.yaml --set train.lora.targets=[layer_norm]");
}
