#include <criterion/criterion.h>
#include <string.h>

#include "data/batch.h"
#include "data/text/examples.h"
#include "tests/data/text/text_specs.h"

#define TWO_CHATS CHAT("a", "b c") "\n" CHAT("d", "e") "\n"

static DataSpec *lines_spec(const char *content, int64_t window, bool pack)
{
    DataSpec *spec = text_spec(SOURCE_JSONL, content, window);
    spec->sources[SPLIT_TRAIN].pack = pack;
    return spec;
}

static const char *rows_of(const DataSpec *spec, int input)
{
    return read_rows(spec, SPLIT_TRAIN, input);
}

static const char *random_words(RandomKey key, int most)
{
    const char *words = "a";
    for (uint64_t k = random_below(key, 0, most); k > 0; k--)
        words = arena_printf(test_arena(), "%s %c", words, 'a' + (int)random_below(key, k, 10));
    return words;
}

/* Conversations first … end-1, of 6 to 20 tokens. A negative step goes backwards. */
static const char *random_chats(int first, int end, int step)
{
    Text text = {0};
    for (int k = first; k != end; k += step)
        text_printf(&text, CHAT("%s", "%s") "\n", random_words(random_split(1, k), 8),
                    random_words(random_split(2, k), 8));
    const char *lines = arena_string(test_arena(), text_string(&text));
    text_free(&text);
    return lines;
}

/* Of each text's tokens, targets and positions, in whatever order and windows. */
static uint64_t sum_texts(const DataSpec *spec, Split split)
{
    Dataset *dataset = open_split(spec, split);
    int64_t window = spec->inputs.items->shape.dims[0];
    uint64_t sum = 0, text = 0;
    for (int64_t row = 0; row < dataset_rows(dataset); row++) {
        const int32_t *parts[4];
        for (int k = 0; k < 4; k++)
            parts[k] = read_sample(dataset, k, row, NULL);
        const int32_t *segments = parts[SEGMENTS];
        cr_assert_eq(segments[0], 1);
        for (int64_t at = 0; at < window; at++) {
            cr_assert(segments[at] || parts[NEXT][at] == IGNORED_TOKEN);
            int32_t values[] = {parts[TOKENS][at], parts[NEXT][at], parts[POSITIONS][at]};
            text = segments[at] ? hash_bytes(text, values, sizeof values) : 0;
            if (at + 1 < window && segments[at + 1] == segments[at])
                continue;
            cr_assert(at + 1 == window || !segments[at + 1] || segments[at + 1] == segments[at] + 1);
            sum += text;
            text = 0;
        }
    }
    dataset_close(dataset);
    return sum;
}

Test(jsonl, each_line_has_a_row_and_the_loss_covers_the_answer)
{
    DataSpec *spec = lines_spec(TWO_CHATS, 8, false);
    cr_expect_str_eq(rows_of(spec, TOKENS), "4 10 3 5 11 12 3 0; 4 13 3 5 14 3 0 0");
    cr_expect_str_eq(rows_of(spec, NEXT),
                     "-100 -100 -100 11 12 3 -100 -100; -100 -100 -100 14 3 -100 -100 -100");
    cr_expect_str_eq(rows_of(spec, SEGMENTS), "1 1 1 1 1 1 1 0; 1 1 1 1 1 1 0 0");
    cr_expect_str_eq(rows_of(spec, POSITIONS), "0 1 2 3 4 5 6 0; 0 1 2 3 4 5 0 0");

    ExampleCounts counts;
    Error error;
    cr_assert(examples_measure(spec->sources->file.path, spec->processor, &counts, &error));
    cr_expect_arr_eq(&counts, (&(ExampleCounts){2, 13, 5, 7, 0}), sizeof counts);
}

Test(jsonl, packed_lines_are_segments_whose_positions_restart)
{
    DataSpec *spec = lines_spec(TWO_CHATS, 14, true);
    cr_expect_str_eq(rows_of(spec, TOKENS), "4 10 3 5 11 12 3 4 13 3 5 14 3 0");
    cr_expect_str_eq(rows_of(spec, SEGMENTS), "1 1 1 1 1 1 1 2 2 2 2 2 2 0");
    cr_expect_str_eq(rows_of(spec, POSITIONS), "0 1 2 3 4 5 6 0 1 2 3 4 5 0");
    spec->inputs.items[SEGMENTS].classes = 2;
    assert_contains(open_error(spec, STATUS_USAGE), "write `classes: 3`");
    spec->inputs.items[SEGMENTS].role = INPUT_UNUSED;
    assert_contains(open_error(spec, STATUS_USAGE), "conversations would see each other");
}

Test(jsonl, packing_keeps_every_conversation_as_it_is_and_is_tight)
{
    for (int seed = 0; seed < 12; seed++) {
        const char *lines = random_chats(1000 * seed, 1000 * seed + 1 + 30 * seed, 1);
        DataSpec *packed = lines_spec(lines, 20 + 11 * seed, true);
        cr_assert_eq(sum_texts(packed, SPLIT_TRAIN), sum_texts(lines_spec(lines, 20, false), SPLIT_TRAIN));
        Dataset *dataset = open_split(packed, SPLIT_TRAIN);
        TextCounts counts = dataset_count_text(dataset);
        cr_assert_eq(counts.texts, 1 + 30 * seed);
        cr_assert_leq(dataset_rows(dataset), counts.tokens * 11 / 10 / (20 + 11 * seed) + 1, "seed %d", seed);
        dataset_close(dataset);
    }
}

static DataSpec *with_holdout(DataSpec *spec)
{
    spec->sources[SPLIT_EVAL] = (SourceSpec){SOURCE_HOLDOUT, .holdout = 0.2};
    return spec;
}

static uint64_t holdout_fingerprint(const DataSpec *spec)
{
    Dataset *dataset = open_split(spec, SPLIT_EVAL);
    uint64_t fingerprint = dataset_holdout_fingerprint(dataset);
    dataset_close(dataset);
    return fingerprint;
}

Test(jsonl, a_holdout_takes_the_same_conversations_whatever_the_order_and_the_windows)
{
    DataSpec *plain = with_holdout(lines_spec(random_chats(0, 60, 1), 20, false));
    uint64_t held = sum_texts(plain, SPLIT_EVAL), fingerprint = holdout_fingerprint(plain);
    cr_assert_eq(held + sum_texts(plain, SPLIT_TRAIN),
                 sum_texts(lines_spec(random_chats(0, 60, 1), 20, false), SPLIT_TRAIN));
    DataSpec *other = with_holdout(lines_spec(random_chats(59, -1, -1), 64, true));
    cr_expect_eq(sum_texts(other, SPLIT_EVAL), held);
    cr_expect_eq(holdout_fingerprint(other), fingerprint);

    other = with_holdout(lines_spec(random_chats(0, 60, 1), 14, false));
    other->sources[SPLIT_TRAIN].too_long = TOO_LONG_DROP;
    cr_expect_eq(holdout_fingerprint(other), fingerprint);

    const char *twice = arena_printf(test_arena(), "%s%s", random_chats(0, 60, 1), random_chats(0, 60, 1));
    cr_expect_eq(sum_texts(with_holdout(lines_spec(twice, 20, false)), SPLIT_EVAL), 2 * held);
}

Test(jsonl, appended_lines_move_few_across_the_holdout)
{
    const char *held =
        read_rows(with_holdout(lines_spec(random_chats(0, 200, 1), 20, false)), SPLIT_EVAL, TOKENS);
    const char *later =
        read_rows(with_holdout(lines_spec(random_chats(0, 210, 1), 20, false)), SPLIT_EVAL, TOKENS);
    int kept = 0;
    for (char *rest = arena_string(test_arena(), held); rest;)
        kept += strstr(later, strsep(&rest, ";")) != NULL;
    cr_assert_geq(kept, 36, "of 40");
}

Test(jsonl, a_conversation_is_never_cut_in_silence)
{
    DataSpec *spec = lines_spec(CHAT("d", "e") "\n\n" CHAT("a", "b c") "\n" CHAT("a b c d e", "f"), 6, false);
    const char *refusal = rows_of(spec, TOKENS);
    assert_contains(refusal, "data:3: this conversation has 7 tokens, but the window has 6");
    assert_contains(refusal, "2 of the 3 lines are too long; `context: 10` fits them all");

    spec->sources[SPLIT_TRAIN].too_long = TOO_LONG_CUT;
    cr_expect_str_eq(rows_of(spec, NEXT), "-100 -100 -100 14 3 -100; -100 -100 -100 11 12 -100");
    assert_contains(note_text(),
                    "cut 2 of 3 conversations for being longer than 6 tokens (the first at line 3)");
    assert_contains(note_text(), "dropped 1 of 3 lines for having no token to learn");

    spec->sources[SPLIT_TRAIN].too_long = TOO_LONG_DROP;
    cr_expect_str_eq(rows_of(spec, TOKENS), "4 13 3 5 14 3");
    assert_contains(note_text(), "dropped 2 of 3 conversations");

    spec->sources[SPLIT_TRAIN].keeps_every_row = true;
    Dataset *dataset = open_split(spec, SPLIT_TRAIN);
    cr_expect(dataset_rows(dataset) == 3 && !dataset_row_has_gap(dataset, 0) &&
              dataset_row_has_gap(dataset, 1));
    cr_expect_str_eq(dataset_tag(dataset, 1, 0), "3");
    dataset_close(dataset);
}

Test(jsonl, a_long_text_goes_on_in_the_next_window_and_loses_no_target)
{
    const char *line = "{\"id\": 99999999999999999999, \"messages\": null, \"text\": \"a b c d e f g\"}";
    DataSpec *whole = lines_spec(line, 16, false), *divided = lines_spec(line, 3, false);
    Dataset *datasets[] = {open_split(whole, SPLIT_TRAIN), open_split(divided, SPLIT_TRAIN)};
    const int32_t *next = read_sample(datasets[0], NEXT, 0, NULL);
    cr_assert_geq(dataset_rows(datasets[1]), 3);
    for (int64_t row = 0; row < dataset_rows(datasets[1]); row++)
        cr_expect_arr_eq(read_sample(datasets[1], NEXT, row, NULL), next + 3 * row, 3 * sizeof *next);
    cr_expect_eq(dataset_count_text(datasets[1]).trained_tokens,
                 dataset_count_text(datasets[0]).trained_tokens);
    dataset_close(datasets[0]);
    dataset_close(datasets[1]);
}

static const char *utf16_file(const char *ascii)
{
    size_t length = strlen(ascii);
    uint16_t *units = arena_new(test_arena(), uint16_t, length + 1);
    units[0] = 0xFEFF;
    for (size_t k = 0; k < length; k++)
        units[k + 1] = (uint8_t)ascii[k];
    return scratch_bytes("wide", units, (length + 1) * sizeof *units);
}

Test(jsonl, files_give_the_same_rows_however_they_were_saved)
{
    DataSpec *spec = lines_spec(TWO_CHATS, 8, false);
    const char *expected = rows_of(spec, TOKENS);
    const char *paths[] = {
        scratch_text("windows", "\xEF\xBB\xBF" CHAT("a", "b c") "\r\n\r\n \t\r\n\xEF\xBB\xBF" CHAT("d", "e")),
        scratch_text("mac", CHAT("a", "b c") "\r" CHAT("d", "e") "\r"),
        gzip_file("packed", spec->sources->file.path, 2),
        utf16_file(TWO_CHATS),
    };
    for (int k = 0; k < COUNT_OF(paths); k++) {
        spec->sources->file.path = paths[k];
        cr_expect_str_eq(rows_of(spec, TOKENS), expected);
    }
}

Test(jsonl, bad_files_are_refused_by_their_cause)
{
    static const char *const cases[][2] = {
        {"", "is empty"},
        {"\n \n", "is empty"},
        {"[\n" CHAT("a", "b") "\n]", "starts with a JSON array"},
        {"{\n \"text\": \"a\"\n}\n", "each record must be on one line"},
        {TWO_CHATS "\"a\"\n", "data:3: this line is no JSON object"},
        {TWO_CHATS "{\"text\": \"\xE9\"}\n", "JSON is UTF-8"},
        {"{\"text\": \"a\", \"text\": \"b\"}", "duplicate object key"},
        {TWO_CHATS "{\"title\": \"a\"}\n", "data:3: "},
        {"{\"messages\": [{\"role\": \"user\", \"content\": \"a\"}]}\n", "assistant"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        assert_contains(rows_of(lines_spec(cases[k][0], 8, false), TOKENS), cases[k][1]);
}

Test(jsonl, every_bad_line_is_found_in_whichever_chunk)
{
    const char *good = random_chats(0, 1000, 1);
    const char *refusal = rows_of(
        lines_spec(arena_printf(test_arena(), "%s{\"a\n%s\n}\n%s{", good, good, good), 20, false), TOKENS);
    assert_contains(refusal, "data:1001: this line is not valid JSON");
    assert_contains(refusal, "2 more lines are wrong: 2003, 3004");
}

Test(jsonl, counting_bad_lines_stops_early)
{
    Text lines = {0};
    text_printf(&lines, "%s", random_chats(0, 1000, 1));
    for (int k = 0; k < 20000; k++)
        text_printf(&lines, "{}\n");
    const char *refusal = rows_of(lines_spec(lines.bytes, 20, false), TOKENS);
    assert_contains(refusal, "data:1001: ");
    assert_contains(refusal, "at least 100 more lines are wrong");
    text_free(&lines);
}

Test(jsonl, lines_with_a_caveat_are_counted)
{
    const char *good = random_chats(0, 500, 1);
    const char *greeting = "{\"messages\": [{\"role\": \"assistant\", \"content\": \"a\"}, "
                           "{\"role\": \"assistant\", \"content\": \"b\"}]}\n";
    DataSpec *spec =
        lines_spec(arena_printf(test_arena(), "%s%s%s%s", good, greeting, good, greeting), 20, false);
    rows_of(spec, SEGMENTS);
    assert_contains(note_text(), "in 2 of 1,002 lines (the first at line 501) the assistant speaks first");
}

Test(jsonl, empty_windows_fill_the_last_batch_of_an_epoch)
{
    DataSpec *spec = lines_spec(random_chats(0, 5, 1), 20, false);
    Dataset *dataset = open_split(spec, SPLIT_TRAIN);
    Recipe recipe = {.batch_size = 4, .shuffle = true};
    cr_expect_eq(loader_epoch_steps(dataset, true, 4), 2);
    cr_expect_eq(loader_epoch_steps(dataset, false, 64), 1);
    cr_expect_eq(loader_batch_tokens(dataset, &recipe, 2) + loader_batch_tokens(dataset, &recipe, 3),
                 dataset_count_text(dataset).tokens);

    BatchLayout layout;
    Error error;
    RowRequest request = {NEXT, {1, 4}};
    cr_assert(batch_layout(
        test_arena(), &(LoaderOptions){dataset, .batch_size = 4, .requests = &request, .request_count = 1},
        &layout, &error));
    int32_t next[3 * 20];
    batch_prepare(&layout, 1, arena_allocate(test_arena(), 1, dataset_scratch_size(dataset)),
                  (uint8_t *)next);
    for (int k = 0; k < COUNT_OF(next); k++)
        cr_assert_eq(next[k], IGNORED_TOKEN);
    dataset_close(dataset);
}

Test(jsonl, inputs_that_cannot_take_the_text_are_refused)
{
    DataSpec *spec = lines_spec(TWO_CHATS, 8, false);
    InputSpec *inputs = spec->inputs.items;
    inputs[TOKENS].classes = 14;
    assert_contains(open_error(spec, STATUS_USAGE), "the token 14");
    inputs[NEXT].ignored_label = 0;
    assert_contains(open_error(spec, STATUS_USAGE), "`ignore_index`");
    spec->processor = NULL;
    assert_contains(open_error(spec, STATUS_USAGE), "needs a tokenizer");
    inputs[POSITIONS].shape = SHAPE(9);
    assert_contains(open_error(spec, STATUS_USAGE), "needs the same shape");
    inputs[SEGMENTS].holds = HOLDS_NO_TEXT;
    assert_contains(open_error(spec, STATUS_USAGE), "'segments' gets nothing");
}
