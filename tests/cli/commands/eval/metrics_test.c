/* The metrics and their baselines. The nets pass a table's columns on as their predictions, so the values are
 * known: they are worked out here, by scikit-learn's definitions. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "tests/cli/program.h"

TestSuite(metrics, .timeout = 600);

static void write_model(const char *table, const char *inputs, const char *nodes)
{
    scratch_text("d.csv", table);
    scratch_text("model.yaml", arena_printf(test_arena(),
                                            "inputs: {%s}\ndata: {eval: {csv: d.csv}}\n"
                                            "net: [{op: identity, name: p}, %s]\ntrain: {batch_size: 4}\n",
                                            inputs, nodes));
}

static const Json *evaluate(const char *flags)
{
    return parse_json(dfrun_ok("eval model.yaml --json %s", flags).out);
}

static void expect_scores(const Json *record, const char *name, double score, double baseline)
{
    cr_expect_float_eq(number_at(record, name), score, 2e-6 * (1 + fabs(score)), "%s is %.9g", name,
                       number_at(record, name));
    double given = number_at(json_member(json_member(record, "baselines"), name), "score");
    cr_expect_float_eq(given, baseline, 2e-6 * (1 + fabs(baseline)), "the baseline of %s is %.9g", name,
                       given);
}

static double entropy(double share)
{
    return -share * log(share) - (1 - share) * log(1 - share);
}

Test(metrics, of_two_classes_with_ties_and_weights_on_any_placement)
{
    write_model("x,y,w\n2,1,1\n1,1,2\n1,0,1\n0,0,3\n-1,1,1\n-1,0,1\n-2,0,0\n",
                "x: {}, y: {classes: 2}, w: {}",
                "{op: auc, in: [p, y]}, {op: f1, in: [p, y]}, {op: iou, in: [p, y]}, "
                "{op: auc, name: w_auc, in: [p, y, w]}, {op: f1, name: w_f1, in: [p, y, w]}, "
                "{op: accuracy, in: [p, y, w]}, {op: bce_with_logits, in: [p, y, w]}");
    const char *placements[] = {"", "--batch-size 6 --set train.microbatches=6",
                                "--batch-size 5 --strategy data --devices cpu:0,cpu:1 --ranks 2"};
    for (int k = 0; k < COUNT_OF(placements); k++) {
        const Json *record = evaluate(placements[k]);
        expect_scores(record, "auc", 9.0 / 12, 0.5);
        expect_scores(record, "f1", 4.0 / 6, 6.0 / 10);
        expect_scores(record, "iou", (3.0 / 5 + 2.0 / 4) / 2, 4.0 / 7 / 2);
        expect_scores(record, "w_auc", 14.5 / 20, 0.5);
        expect_scores(record, "w_f1", 6.0 / 8, 8.0 / 13);
        expect_scores(record, "accuracy", 7.0 / 9, 5.0 / 9);
        expect_scores(record, "loss", number_at(record, "bce_with_logits"), entropy(4.0 / 9));
    }
}

/* Two pixels of four classes. Class 2 is only predicted, and class 3 only at an ignored pixel. */
Test(metrics, of_masks_leave_out_ignored_labels_and_absent_classes)
{
    write_model(
        "a0,b0,a1,b1,a2,b2,a3,b3,a,b\n1,0,0,1,0,0,0,0,0,1\n1,1,1,0,0,0,0,0,0,1\n0,0,0,0,1,0,0,1,0,9\n",
        "x: {columns: [a0, b0, a1, b1, a2, b2, a3, b3], shape: [4, 2]}, y: {columns: [a, b], classes: 4}",
        "{op: iou, in: [p, y], dim: 1, ignore_index: 9}, {op: f1, in: [p, y], dim: 1, ignore_index: 9}, "
        "{op: cross_entropy, in: [p, y], dim: 1, ignore_index: 9}");
    const Json *record = evaluate("");
    expect_scores(record, "iou", (2.0 / 4 + 1.0 / 2 + 0) / 3, 3.0 / 5 / 2);
    expect_scores(record, "f1", (4.0 / 6 + 2.0 / 3 + 0) / 3, 6.0 / 8 / 2);
    expect_scores(record, "loss", number_at(record, "cross_entropy"), entropy(3.0 / 5));
}

Test(metrics, of_several_labels_are_their_mean)
{
    write_model("a,b,c,d\n1,-1,1,0\n2,1,0,1\n-1,-2,0,1\n3,-3,1,0\n-2,2,0,0\n",
                "x: {columns: [a, b]}, y: {columns: [c, d]}",
                "{op: auc, in: [p, y]}, {op: f1, in: [p, y]}, {op: iou, in: [p, y]}");
    const Json *record = evaluate("");
    expect_scores(record, "auc", (5.0 / 6 + 3.0 / 6) / 2, 0.5);
    expect_scores(record, "f1", (4.0 / 5 + 2.0 / 4) / 2, 4.0 / 7);
    expect_scores(record, "iou", (2.0 / 3 + 1.0 / 3) / 2, 2.0 / 5);
    assert_contains(dfrun_ok("predict model.yaml").out, "p_c,p_d\n");
}

/* The predictions are 12, 18, 30, 40, 90 for c, and 4, 5, 5, 5, 5 for the constant d. */
Test(metrics, of_numbers_are_in_the_units_of_predict)
{
    write_model("a,b,c,d,u,v\n0.4,0,10,5,1,0\n1.6,1,20,5,1,1\n4,1,30,5,0,1\n6,1,40,5,0,1\n16,1,100,5,0,1\n",
                "x: {columns: [a, b]}, y: {columns: [c, d], scale: 2, mean: [20, 8], std: [10, 2]}, w: "
                "{columns: [u, v]}",
                "{op: mae, in: [p, y]}, {op: rmse, in: [p, y]}, {op: r2, in: [p, y]}, "
                "{op: mae, name: known, in: [p, y, w]}");
    const Json *record = evaluate("");
    expect_scores(record, "mae", (14.0 / 5 + 1.0 / 5) / 2, 110.0 / 5 / 2);
    expect_scores(record, "rmse", (sqrt(108.0 / 5) + sqrt(1.0 / 5)) / 2, sqrt(1000) / 2);
    expect_scores(record, "r2", (1 - 108.0 / 5000 + 0) / 2, 0.5);
    expect_scores(record, "known", (4.0 / 2 + 0) / 2, 5.0 / 2);
    assert_contains(dfrun_ok("predict model.yaml").out, "predicted_c,predicted_d\n12,4\n");
}

Test(metrics, eval_says_when_the_net_is_no_better)
{
    write_model("x,y\n-1,no\n-2,no\n-3,no\n-0.5,yes\n", "x: {}, y: {classes: [no, yes]}",
                "{op: accuracy, in: [p, y]}, {op: auc, in: [p, y]}");
    const char *out = dfrun_ok("eval model.yaml").out;
    assert_contains(out, "accuracy  0.7500    0.7500  always 'no'\n");
    assert_contains(out, "no better than the baseline in: accuracy.\n");
    assert_contains(dfrun_ok("eval model.yaml --json").out, "\"guess\": \"always 'no'\", \"beaten\": false");

    scratch_text("d.csv", "x,y\n-1,no\n2,no\n");
    Ran ran = dfrun_fails(1, "auc is no number", "eval model.yaml --expect auc>0");
    assert_contains(ran.err, "'auc' has no value: the eval split must have samples of both classes");
    assert_contains(ran.out, "auc (no value)");
    cr_expect_null(strstr(ran.out, "baseline"), "one class alone sets no bar: %s", ran.out);

    write_model("x,y\n1,1.5\n", "x: {}, y: {}", "{op: mse_loss, in: [p, y]}, {op: mae, in: [p, y]}");
    cr_expect_null(json_member(evaluate(""), "baselines"));
}

/* Only the baseline reads `last`, yet its statistics are learned, and it is scored in its own units. */
Test(metrics, serve_training_and_resume)
{
    Text table = {0};
    text_printf(&table, "x,y,last\n");
    for (int row = 0; row < 60; row++)
        text_printf(&table, "%.2f,%d,%d\n", row / 30.0 - 1, 100 + row, 103 + row);
    scratch_text("d.csv", text_string(&table));
    text_free(&table);
    scratch_text("model.yaml", "inputs: {x: {}, y: {standardize: true}, last: {standardize: true}}\n"
                               "data: {train: {csv: d.csv}, eval: {holdout: 0.25}}\n"
                               "net:\n"
                               "  - {op: linear, name: p, out_features: 1}\n"
                               "  - {op: mse_loss, in: [p, y]}\n"
                               "  - {op: mae, in: [p, y], baseline: naive}\n"
                               "  - {op: mae, name: naive, in: [last, y]}\n"
                               "train: {batch_size: 9, epochs: 6, optimizer: {type: sgd, lr: 0.3}, "
                               "early_stopping: {metric: mae, patience: 1}}\n");
    cr_expect_null(
        strstr(dfrun_ok("train model.yaml --out a --expect mae<0.5 --expect naive==3").err, "no better"));
    cr_expect_null(json_member(last_record("a", "train"), "mae"));
    dfrun_ok("train model.yaml --out b --stop-after 7");
    dfrun_ok("train model.yaml --out b --resume");
    cr_expect(json_same(read_records("a", "eval"), read_records("b", "eval")));
    expect_scores(parse_json(dfrun_ok("eval a --json").out), "mae",
                  number_at(last_record("a", "eval"), "mae"), 3);
    assert_contains(dfrun_ok("train model.yaml --out c --set train.optimizer.lr=1e-6").err,
                    "against 3.000 for naive");

    dfrun_fails(2, "only evaluations report 'mae'",
                "train model.yaml --set data.eval=null --set train.early_stopping=null --expect mae<1");
    dfrun_fails(2, "did you mean 'naive'?", "check model.yaml --set net.2.baseline=naiv");
    dfrun_fails(2, "give both the same op", "check model.yaml --set net.3.op=rmse");
}

Test(metrics, auc_refuses_a_split_that_it_cannot_rank)
{
    scratch_text("model.yaml",
                 "inputs: {x: {shape: [1000, 1000]}, y: {shape: [1000, 1000], classes: 2}}\n"
                 "data: {eval: {synthetic: 101}}\nnet: [{op: auc, in: [x, y]}]\ntrain: {batch_size: 1}\n");
    dfrun_fails(2, "past the limit", "check model.yaml");
    dfrun_fails(2, "past the limit", "eval model.yaml");
}
