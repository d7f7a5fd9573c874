#include <criterion/criterion.h>

#include "tests/data/tables.h"
#include "tests/support/scratch.h"

static DataSpec *stream_spec(SourceKind kind, const char *path, int64_t length, int64_t classes)
{
    DataSpec *spec = new_spec();
    add_input(spec, "x", SHAPE(length), classes, NULL);
    add_input(spec, "y", SHAPE(length), classes, NULL);
    spec->sources[SPLIT_TRAIN] = (SourceSpec){kind, .file = {.path = path}};
    return spec;
}

Test(tokens, windows_lie_end_to_end_and_targets_are_one_later)
{
    DataSpec *specs[] = {
        stream_spec(SOURCE_TEXT, scratch_bytes("a", VALUES(uint8_t, 0, 1, 2, 3, 4, 5)), 2, 6),
        stream_spec(SOURCE_TOKENS, scratch_bytes("b", VALUES(uint16_t, 0, 1, 2, 3, 4)), 2, 6),
        stream_spec(SOURCE_TOKENS, counting_file("c", 6), 2, 6),
    };
    for (int k = 0; k < COUNT_OF(specs); k++) {
        cr_expect_str_eq(read_rows(specs[k], SPLIT_TRAIN, 0), "0 1; 2 3");
        cr_expect_str_eq(read_rows(specs[k], SPLIT_TRAIN, 1), "1 2; 3 4");
    }
}

Test(tokens, a_shuffled_epoch_has_one_offset_and_never_reaches_the_tail_that_is_held_out)
{
    enum { LENGTH = 4, WINDOWS = 7 };
    DataSpec *spec = stream_spec(SOURCE_TOKENS, counting_file("a", 41), LENGTH, 41);
    spec->sources[SPLIT_EVAL] = (SourceSpec){SOURCE_HOLDOUT, .holdout = 0.2};
    cr_assert_str_eq(read_rows(spec, SPLIT_EVAL, 0), "32 33 34 35; 36 37 38 39");
    Dataset *training = open_split(spec, SPLIT_TRAIN);
    cr_assert_eq(dataset_shuffled_rows(training), WINDOWS);
    unsigned offsets = 0;
    for (RandomKey epoch = 0; epoch < 40; epoch++) {
        unsigned windows = 0, offset = 0;
        for (int position = 0; position < WINDOWS; position++) {
            const int32_t *x =
                read_sample(training, 0, dataset_shuffled_row(training, epoch, position), NULL);
            windows |= 1U << x[0] / LENGTH;
            offset |= 1U << x[0] % LENGTH;
        }
        cr_assert(windows == (1U << WINDOWS) - 1 && __builtin_popcount(offset) == 1);
        offsets |= offset;
    }
    cr_assert_eq(offsets, (1U << LENGTH) - 1);
    dataset_close(training);
}

Test(tokens, are_checked)
{
    assert_contains(open_error(stream_spec(SOURCE_TOKENS, counting_file("a", 9), 2, 8), STATUS_FILE),
                    "token 8");
    assert_contains(open_error(stream_spec(SOURCE_TOKENS, scratch_text("b", "odd"), 2, 8), STATUS_FILE),
                    "under `text`");
    assert_contains(open_error(stream_spec(SOURCE_TEXT, scratch_text("c", "ab"), 2, 256), STATUS_FILE),
                    "one window needs 3");
    assert_contains(open_error(stream_spec(SOURCE_TEXT, scratch_text("d", "abc"), 2, 0), STATUS_USAGE),
                    "classes: COUNT");
}

Test(tokens, are_not_guessed_from_text_or_wider_ids)
{
    const char *text = scratch_text("book", "It was the best of times, it was the worst of times.");
    assert_contains(open_error(stream_spec(SOURCE_TOKENS, text, 2, 50257), STATUS_FILE), "is text");
    assert_contains(open_error(stream_spec(SOURCE_TEXT, text, 2, 50257), STATUS_USAGE), "no bytes");
    assert_contains(open_error(stream_spec(SOURCE_TEXT, counting_file("ids", 9), 2, 256), STATUS_FILE),
                    "under `tokens`");
    uint32_t wide[32];
    uint16_t narrow[COUNT_OF(wide)];
    for (int k = 0; k < COUNT_OF(wide); k++)
        wide[k] = narrow[k] = (uint16_t)(k * k * 97 % 50257);
    const char *path = scratch_bytes("wide", wide, sizeof wide);
    assert_contains(open_error(stream_spec(SOURCE_TOKENS, path, 2, 50257), STATUS_FILE), "32 or 64 bits");
    path = scratch_bytes("narrow", narrow, sizeof narrow);
    dataset_close(open_split(stream_spec(SOURCE_TOKENS, path, 2, 50257), SPLIT_TRAIN));
}
