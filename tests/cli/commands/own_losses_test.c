/* Nets whose loss is a formula, from training to prediction. */
#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cli/program.h"

/* The prices are 0 … 9, each ten times, and say nothing of `size`. So the best guess is their quantile. */
static void write_quantile_model(void)
{
    const char *table = "size,price,counts\n";
    for (int row = 0; row < 100; row++)
        table = arena_printf(test_arena(), "%s0,%d,%d\n", table, row % 10, row % 10 < 4);
    scratch_text("prices.csv", table);
    scratch_text("model.yaml",
                 "vars: {q: 0.85, weighted: false}\n"
                 "inputs: {size: {columns: [size]}, price: {columns: [price]}, counts: {columns: [counts]}}\n"
                 "data: {train: {csv: prices.csv}, eval: {csv: prices.csv}}\n"
                 "net:\n"
                 "  - {op: linear, name: guess, in: size, out_features: 1}\n"
                 "  - {op: formula, name: gap, value: price - guess}\n"
                 "  - {op: formula, name: terms, value: \"max($q * gap, ($q - 1) * gap)\"}\n"
                 "  - {op: formula, name: w, value: counts if $weighted else 1}\n"
                 "  - {op: mean_loss, name: pinball, in: [terms, w]}\n"
                 "  - {op: formula, value: gap > 0}\n"
                 "  - {op: mean_metric, name: above, higher_is_better: false}\n"
                 "train: {batch_size: 100, microbatches: 3, steps: 300, eval_every: 10,\n"
                 "        optimizer: {type: sgd, lr: 0.5}, schedule: {type: linear}}\n");
}

TestSuite(own_losses, .init = write_quantile_model, .timeout = 600);

Test(own_losses, a_pinball_loss_finds_the_quantile_of_the_rows_that_count)
{
    dfrun_ok("train model.yaml --out all");
    cr_expect_lt(fabs(*read_weight("all", "guess.bias", NULL) - 8.0), 0.05);
    dfrun_ok("train model.yaml --out cheap --set weighted=true");
    cr_expect_lt(fabs(*read_weight("cheap", "guess.bias", NULL) - 3.0), 0.05);
    dfrun_ok("train model.yaml --out split --set weighted=true --ranks 2 --strategy data --steps 300");
    cr_expect_lt(fabs(*read_weight("split", "guess.bias", NULL) - 3.0), 0.05);
}

Test(own_losses, predict_needs_the_output_named_and_then_no_target)
{
    dfrun_ok("train model.yaml --out run --steps 1");
    scratch_text("new.csv", "size\n0\n");
    dfrun_fails(2, "name that under 'outputs'", "predict run --data new.csv");
    assert_contains(dfrun_ok("predict run --data new.csv --output guess").out, "price");
}

Test(own_losses, predictions_are_in_the_units_of_the_target_that_they_are_compared_with)
{
    dfrun_ok("train model.yaml --out run --set inputs.price.standardize=true");
    scratch_text("new.csv", "size\n0\n");
    const char *table = dfrun_ok("predict run --data new.csv --output guess").out;
    cr_expect_lt(fabs(strtod(strchr(table, '\n'), NULL) - 8), 0.1, "%s", table);
    dfrun_fails(3, "price",
                "predict model.yaml --weights run --data new.csv --output guess --set inputs.price.scale=2");
}

Test(own_losses, an_output_that_is_compared_with_two_inputs_takes_the_units_of_neither)
{
    dfrun_ok("train model.yaml --out run --steps 1 --set inputs.price.standardize=true --set "
             "net.gap.value=price-guess+relu(guess-counts)");
    Ran ran = dfrun_ok("predict run --output guess");
    cr_expect_not(strstr(ran.out, "predicted_"), "%s", ran.out);
    assert_contains(ran.err, "'guess' is given as the net computes it");
}

Test(own_losses, a_branch_that_is_not_taken_hides_the_nans_of_earlier_nodes)
{
    scratch_text(
        "nan.yaml",
        "inputs: {x: {shape: 4}}\ndata: {train: {synthetic: 32}}\n"
        "net: [{op: linear, name: p, out_features: 4}, {op: formula, value: p + log(x - 0.5)}, gelu,\n"
        "      {op: mul, in: [gelu, p]}, tanh, {op: formula, value: tanh if x > 0.5 else 0}, mean_loss]\n");
    dfrun_ok("train nan.yaml --out run --steps 3");
}

/* The share of prices above the guess only falls, so a search for its highest would keep the first. */
Test(own_losses, early_stopping_follows_a_metrics_direction)
{
    dfrun_ok("train model.yaml --out run --set 'train.early_stopping={metric: above, patience: 5}'");
    const Json *first = json_item(read_records("run", "eval"), 0);
    cr_expect_lt(number_at(last_record("run", "eval"), "above"), number_at(first, "above"));
}

Test(own_losses, a_run_resumes_only_with_the_same_formulas)
{
    dfrun_ok("train model.yaml --out run --steps 2");
    dfrun_ok("train model.yaml --out run --steps 3 --resume --set 'net.gap.value=price-guess'");
    dfrun_fails(2, "max(0.85 * a, (0.85 - 1) * a)",
                "train model.yaml --out run --steps 4 --resume --set q=0.5");
}
