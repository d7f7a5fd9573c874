/* What inputs make of columns: ranks, limits, words and gaps. */
#include <criterion/criterion.h>
#include <string.h>

#include "data/csv/words.h"
#include "data/learned.h"
#include "data/quantiles.h"
#include "tests/data/tables.h"
#include "tests/support/scratch.h"

static void learn(DataSpec *spec)
{
    Dataset *training = open_split(spec, SPLIT_TRAIN);
    Error error;
    cr_assert(statistics_learn(test_arena(), spec, training, &error));
    dataset_close(training);
}

/* Forgets what was learned, and takes it back as weights would give it. */
static void reload(DataSpec *spec)
{
    Json *learned = learned_to_json(spec);
    vec_each (InputSpec, input, spec->inputs)
        input->quantiles = input->ranges = (NumberVec){0};
    Error error;
    cr_assert_not(statistics_restore(test_arena(), spec, NULL, NULL, "w", &error));
    cr_assert(statistics_restore(test_arena(), spec, NULL, learned, "w", &error));
    json_free(learned);
}

Test(columns, quantiles_give_ranks_that_outliers_do_not_move)
{
    DataSpec *spec = table_spec("a,b\n1,0\n2,0\n4,0\n8,1\n1e9,1\n");
    add_columns(spec, "x", "a|b", 0)->is_quantile = true;
    learn(spec);
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "0 0.25; 0.25 0.25; 0.5 0.25; 0.75 0.875; 1 0.875");
    reload(spec);
    scratch_text("t.csv", "a,b\n3,0.5\n-5,70\n");
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "0.375 0.5625; 0 0.875");
    assert_contains(note_text(), "t.csv:3: column 'b' has 70, far outside the 0 to 1 of training");
}

Test(columns, equal_cells_have_one_rank_around_a_number_that_no_float_holds)
{
    DataSpec *spec = table_spec("a,b\n1,0.1\n2,0.1\n1e9,0.1\n3,0.1\n4,0.7\n");
    add_columns(spec, "x", "a|b", 0)->is_quantile = true;
    learn(spec);
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "0 0.375; 0.25 0.375; 1 0.375; 0.5 0.375; 0.75 1");
}

Test(columns, a_rank_leads_back_to_its_value)
{
    for (uint64_t seed = 0; seed < 50; seed++) {
        double items[9] = {0};
        for (int k = 1; k < COUNT_OF(items); k++)
            items[k] = items[k - 1] + (double)random_below(seed, k, 3);
        NumberVec quantiles = {items, COUNT_OF(items), COUNT_OF(items)};
        double before = 0;
        for (int step = 0; step <= 8 * items[8]; step++) {
            double rank = quantile_rank(quantiles, step / 8.0);
            cr_assert(rank >= before && rank <= 1);
            cr_assert_float_eq(quantile_at_rank(quantiles, rank), step / 8.0, 1e-12, "seed %d", (int)seed);
            before = rank;
        }
        cr_assert(quantile_at_rank(quantiles, -3) == 0 && quantile_at_rank(quantiles, 3) == items[8]);
    }
}

Test(columns, gaps_stay_out_of_the_quantiles_and_are_a_signal)
{
    DataSpec *spec = table_spec("a,b\n0,1\n,1\nNA,1\n1,1\n5,1\n");
    InputSpec *x = add_columns(spec, "x", "a", 0);
    x->is_quantile = true;
    x->missing = MISSING_MEAN;
    add_columns(spec, "gaps", "a|b", 0)->cell_part = CELL_MISSING;
    learn(spec);
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 1), "0 0; 1 0; 1 0; 0 0; 0 0");
    for (int k = 0; k < x->quantiles.count; k++)
        cr_assert_neq(x->quantiles.items[k], 2);
}

Test(columns, clamp_holds_far_values_and_they_are_told_of_once)
{
    DataSpec *spec = table_spec("a\n10\n50\n");
    add_columns(spec, "x", "a", 0)->clamp = true;
    add_columns(spec, "again", "a", 0)->is_quantile = true;
    learn(spec);
    reload(spec);
    scratch_text("t.csv", "a\n55\n5000\n-1\n");
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "55; 60; 0");
    const char *note = strstr(
        note_text(), "t.csv:3: column 'a' has 5000, far outside the 10 to 50 of training (the first of 2");
    cr_assert(note && !strstr(note + 40, "column 'a' has"), "%s", note_text());
}

Test(columns, a_small_amount_is_far_by_its_logarithm)
{
    DataSpec *spec = table_spec("a\n1023\n16383\n");
    InputSpec *x = add_columns(spec, "x", "a", 0);
    x->clamp = x->log1p = true;
    learn(spec);
    cr_assert_float_eq(channel_limits(x, 0).lowest, 511, 1e-9);
    cr_assert_eq(channel_limits(x, 0).highest, 20223);
    scratch_text("t.csv", "a\n600\n0\n");
    read_rows(spec, SPLIT_TRAIN, 0);
    assert_contains(note_text(), "t.csv:3: column 'a' has 0, far outside the 1023 to 16383 of training;");
}

Test(columns, truth_values_are_numbers_in_csv_too)
{
    DataSpec *spec = table_spec("a\nTrue\nFALSE\n0.5\ntrue\n");
    add_columns(spec, "x", "a", 0);
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "1; 0; 0.5; 1");
}

Test(columns, ranges_that_fall_are_refused)
{
    DataSpec *spec = table_spec("a\n1\n");
    add_columns(spec, "x", "a", 0)->clamp = true;
    const char *text = "{\"ranges\": {\"x\": [2, 1]}}";
    Error error;
    Json *learned = json_parse(text, strlen(text), "w", &error);
    cr_assert_not(statistics_restore(test_arena(), spec, NULL, learned, "w", &error));
    assert_contains(error.message, "w holds no ranges that fit input 'x'");
    json_free(learned);
}

/* Stored weights depend on these numbers: 1 + CRC-32 % 999 of "late", "again", "3", "好", "吃" and "👍". */
Test(columns, words_have_fixed_classes_in_any_spelling)
{
    static const int32_t expected[] = {472, 901, 971, 533, 182, 391};
    int32_t words[6];
    cr_assert_eq(hash_words("  LATE,again… ３! 好吃👍", 1000, words, 6), 6);
    cr_assert_arr_eq(words, expected, sizeof expected);
    cr_assert_eq(hash_words("a \xff b c", 1000, words, 1), 3);
}

Test(columns, texts_are_padded_or_cut_with_a_note)
{
    DataSpec *spec = table_spec("a,b,c\nlate again,,1\n,,2\n\"Again, late\",late late,3\nNA,late,4\n");
    InputSpec *x = add_columns(spec, "x", "a|b", 1000);
    x->cell_part = CELL_WORDS;
    x->shape = SHAPE(3);
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "472 901 0; 0 0 0; 901 472 472; 472 0 0");
    assert_contains(note_text(), "takes only the first 3 words of 1 longer text; the shape [4] fits all");
}
