/* What training gives a language model: logits in pieces, and its own figures. */
#include <criterion/criterion.h>
#include <math.h>

#include "tests/cli/program.h"

TestSuite(language_models, .timeout = 600);

/* 600 positions are three pieces. */
Test(language_models, logits_in_pieces_give_the_numbers_of_whole_ones_on_any_placement)
{
    static const char *const placements[] = {
        "--threads 2", "--ranks 2 --strategy data --set train.microbatches=2",
        "--devices cpu:0,cpu:1 --strategy pipeline --set train.microbatches=3"};
    scratch_text("model.yaml", "inputs: {x: {shape: [100], classes: 2100}, y: {shape: [100], classes: 5}}\n"
                               "data: {train: {synthetic: 12}, eval: {synthetic: 7}}\n"
                               "net:\n"
                               "  - {op: embedding, name: table, embedding_dim: 6}\n"
                               "  - {op: linear, out_features: 6}\n"
                               "  - {op: linear, name: head, out_features: 2100, share: table}\n"
                               "  - {op: cross_entropy, in: [head, y], ignore_index: 0}\n"
                               "train: {batch_size: 6, steps: 2, optimizer: {type: sgd, lr: 0.5}}\n");
    assert_contains(dfrun_ok("train model.yaml --dump-graph").out, "linear_cross_entropy_grad");
    assert_contains(dfrun_ok("eval model.yaml --dump-graph").out, "linear_cross_entropy");
    assert_status(dfrun_under((Conditions){.environment = {"DFRUN_FUSE=0"}}, "train model.yaml --out whole"),
                  0);
    for (int k = 0; k < COUNT_OF(placements); k++) {
        dfrun_ok("train model.yaml --out pieces --force %s", placements[k]);
        assert_same_run("whole", "pieces", 1e-5);
    }

    /* Pieces round the same factors to bf16 as whole logits do. */
    static const char *const in_bf16 = "train model.yaml --force --steps 1 --set train.precision=bf16";
    assert_status(dfrun_under((Conditions){.environment = {"DFRUN_FUSE=0"}}, "%s --out whole", in_bf16), 0);
    dfrun_ok("%s --out pieces", in_bf16);
    assert_same_run("whole", "pieces", 1e-5);
}

Test(language_models, report_tokens_and_perplexity)
{
    scratch_text("words.txt",
                 "It is a truth that a window of eight bytes holds little, but it is enough here.");
    scratch_text("words.yaml", "inputs: {x: {shape: [8], classes: 256}, y: {shape: [8], classes: 256}}\n"
                               "data: {train: {text: words.txt}, eval: {text: words.txt}}\n"
                               "net:\n"
                               "  - {op: embedding, embedding_dim: 4}\n"
                               "  - {op: linear, name: logits, out_features: 256}\n"
                               "  - {op: cross_entropy, name: next, in: [logits, y], weight: 2}\n"
                               "train: {batch_size: 2, steps: 3}\n");
    Ran ran = dfrun_ok("train words.yaml --out run --expect perplexity>1");
    assert_contains(ran.err, "trained on 48 tokens at ");
    const Json *trained = last_record("run", "train"), *evaluated = last_record("run", "eval");
    cr_expect_eq(number_at(trained, "tokens"), 16);
    cr_expect_eq(number_at(evaluated, "tokens"), 8 * number_at(evaluated, "samples"));
    cr_expect_float_eq(log(number_at(trained, "perplexity")), number_at(trained, "next"), 1e-6);
    ran = dfrun_ok("eval run --json");
    assert_contains(ran.err, " tokens/s");
    cr_expect_eq(number_at(parse_json(ran.out), "perplexity"), number_at(evaluated, "perplexity"));

    dfrun_ok("train words.yaml --out smooth --set net.next.label_smoothing=0.1");
    cr_expect_null(json_member(last_record("smooth", "eval"), "perplexity"));
}
