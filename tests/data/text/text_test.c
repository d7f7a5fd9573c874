/* Long texts, tables and synthetic rows, for inputs that hold text. */
#include <criterion/criterion.h>

#include "tests/data/text/text_specs.h"

/* Where a table's spec has `next` otherwise. */
enum { TYPES = NEXT };

static const char *rows_of(const DataSpec *spec, int input)
{
    return read_rows(spec, SPLIT_TRAIN, input);
}

Test(long_text, goes_through_the_tokenizer_into_full_windows)
{
    DataSpec *spec = text_spec(SOURCE_TEXT,
                               "\xEF\xBB\xBF"
                               "a b\nc [SEP] \xC3\xA9 f g h",
                               3);
    cr_expect_str_eq(rows_of(spec, TOKENS), "10 11 12; 3 7 15");
    cr_expect_str_eq(rows_of(spec, NEXT), "11 12 3; 7 15 16");
    cr_expect_str_eq(rows_of(spec, SEGMENTS), "1 1 1; 1 1 1");
    cr_expect_str_eq(rows_of(spec, POSITIONS), "0 1 2; 0 1 2");
    assert_contains(open_error(text_spec(SOURCE_TEXT, "a b \xE9 c d", 3), STATUS_FILE), "is not UTF-8");
    assert_contains(open_error(text_spec(SOURCE_TEXT, "", 3), STATUS_FILE), "has 0 tokens");
}

Test(long_text, ids_feed_inputs_by_what_they_hold_and_need_no_tokenizer)
{
    DataSpec *spec = text_spec(SOURCE_TOKENS, "", 2);
    spec->processor = NULL;
    spec->sources->file.path = counting_file("ids", 6);
    spec->inputs.items[TOKENS].holds = HOLDS_NEXT;
    spec->inputs.items[NEXT].holds = HOLDS_TOKENS;
    cr_expect_str_eq(rows_of(spec, 0), "1 2; 3 4");
    cr_expect_str_eq(rows_of(spec, 1), "0 1; 2 3");
    spec->inputs.items[POSITIONS].classes = 1;
    assert_contains(open_error(spec, STATUS_USAGE), "the position 1");
}

Test(long_text, a_synthetic_window_is_one_text)
{
    DataSpec *spec = text_spec(SOURCE_SYNTHETIC, "", 3);
    spec->sources->synthetic_rows = 2;
    cr_expect_str_eq(rows_of(spec, SEGMENTS), "1 1 1; 1 1 1");
    cr_expect_str_eq(rows_of(spec, POSITIONS), "0 1 2; 0 1 2");
}

static DataSpec *columns_spec(const char *table, const char *columns, int64_t window)
{
    DataSpec *spec = text_spec(SOURCE_CSV, table, window);
    spec->inputs.items[TYPES].holds = HOLDS_TYPES;
    vec_each (InputSpec, input, spec->inputs)
        input->columns = split_names(columns);
    return spec;
}

Test(text_columns, are_wrapped_padded_and_cut_with_a_warning)
{
    DataSpec *spec = columns_spec("review,stars\n\"a, b\",1\nNA,2\na b c d e f,3\n", "review", 6);
    cr_expect_str_eq(rows_of(spec, TOKENS), "2 10 8 11 3 0; 2 6 3 0 0 0; 2 10 11 12 13 3");
    cr_expect_str_eq(rows_of(spec, SEGMENTS), "1 1 1 1 1 0; 1 1 1 0 0 0; 1 1 1 1 1 1");
    assert_contains(note_text(),
                    "cut 1 of 3 texts to the 6 tokens of input 'tokens' (the first at line 4); the "
                    "longest has 8");
    assert_contains(open_error(columns_spec("review,stars\na,1\n", "review", 2), STATUS_USAGE),
                    "no room for text");
}

Test(text_columns, of_a_pair_the_longer_gives_way_first)
{
    DataSpec *spec = columns_spec("x,y\na,b\na b c d e f,g\na b c d,e f g h\na b c d e,f g h\n", "x|y", 8);
    cr_expect_str_eq(rows_of(spec, TOKENS),
                     "2 10 3 11 3 0 0 0; 2 10 11 12 13 3 16 3; 2 10 11 3 14 15 16 3; 2 10 11 12 3 15 16 3");
    cr_expect_str_eq(rows_of(spec, TYPES),
                     "0 0 0 1 1 0 0 0; 0 0 0 0 0 0 1 1; 0 0 0 0 1 1 1 1; 0 0 0 0 0 1 1 1");
}

Test(text_columns, every_part_follows_the_tokens_rule_for_an_empty_cell)
{
    DataSpec *spec = columns_spec("review,stars\na,1\n,2\nb c,3\n", "review", 4);
    assert_contains(rows_of(spec, TOKENS), "data:3: column 'review' is empty");
    spec->inputs.items[TOKENS].missing = MISSING_UNKNOWN;
    cr_expect_str_eq(rows_of(spec, TOKENS), "2 10 3 0; 2 3 0 0; 2 11 12 3");

    spec->inputs.items[TOKENS].missing = MISSING_DROP;
    Error error;
    Dataset *mask = dataset_open(&(DatasetOptions){spec, .needed = (bool[4]){[SEGMENTS] = true}}, &error);
    cr_assert(mask && dataset_rows(mask) == 2);
    cr_expect_arr_eq(read_sample(mask, SEGMENTS, 1, NULL), ((int32_t[]){1, 1, 1, 1}), 4 * sizeof(int32_t));
    dataset_close(mask);
}

Test(text_columns, a_holdout_does_not_depend_on_the_window)
{
    const char *table = "review,stars\na b c,1\nb c d,2\nc,3\nd e,4\ne,5\nf g,6\ng,7\nh i j,8\n";
    uint64_t fingerprints[2];
    for (int k = 0; k < 2; k++) {
        DataSpec *spec = columns_spec(table, "review", 4 + 4 * k);
        spec->sources[SPLIT_EVAL] = (SourceSpec){SOURCE_HOLDOUT, .holdout = 0.25};
        Dataset *held = open_split(spec, SPLIT_EVAL);
        cr_expect_eq(dataset_rows(held), 2);
        fingerprints[k] = dataset_holdout_fingerprint(held);
        dataset_close(held);
    }
    cr_expect_eq(fingerprints[0], fingerprints[1]);
}
