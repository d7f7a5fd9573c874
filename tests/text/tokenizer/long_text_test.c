#include <criterion/criterion.h>

#include "tests/support/scratch.h"
#include "tests/support/tiny_tokenizer.h"
#include "tests/text/tokenizer/samples.h"
#include "text/tokenizer/long_text.h"
#include "text/tokenizer/parts.h"

static const char *const fragments[] = {
    "a",  "b", "s",  "ab", "A",      " ", " ",  "  ",  "\n", "1",
    "12", ",", "'s", "ß",  "\u0301", "é", "日", "<s>", NULL,
};

#define NORMALIZERS(list) "`normalizer`: {`type`: `Sequence`, `normalizers`: [" list "]}"
#define SPLITTERS(list) "`pre_tokenizer`: {`type`: `Sequence`, `pretokenizers`: [" list "]}"
#define SPLIT(regex, behavior)                                                                               \
    "{`type`: `Split`, `pattern`: {`Regex`: `" regex "`}, `behavior`: `" behavior "`}"
#define METASPACE(scheme)                                                                                    \
    "{`type`: `Metaspace`, `replacement`: `▁`, `prepend_scheme`: `" scheme "`, `split`: false}"
#define ADDED(flags) "`added_tokens`: [{`content`: `<s>`, " flags "}, {`content`: `b 1`}]"

static const struct {
    const char *members;
    bool can_be_cut;
} kinds[] = {
    {SPLITTERS("{`type`: `Digits`}, {`type`: `ByteLevel`, `add_prefix_space`: true}"), true},
    {NORMALIZERS("{`type`: `NFC`}") "," SPLITTERS(SPLIT(
         "(?i:'s|ss)|[^\\\\n\\\\p{L}\\\\p{N}]?\\\\p{L}+|\\\\p{N}{1,3}|\\\\s+(?!\\\\S)|\\\\s+", "Isolated")),
     true},
    {NORMALIZERS("{`type`: `BertNormalizer`}") "," SPLITTERS("{`type`: `BertPreTokenizer`}"), true},
    {NORMALIZERS("{`type`: `Prepend`, `prepend`: `▁`}, {`type`: `Replace`, `pattern`: {`String`: ` `}, "
                 "`content`: `▁`}") "," ADDED("`rstrip`: true, `normalized`: false"),
     true},
    {NORMALIZERS("{`type`: `Strip`}, {`type`: `Replace`, `pattern`: {`Regex`: `ab+`}, `content`: `s`}"),
     true},
    {SPLITTERS(METASPACE("first")) "," ADDED("`lstrip`: true, `single_word`: true"), true},
    {SPLITTERS("{`type`: `Punctuation`, `behavior`: `MergedWithNext`}, " METASPACE("always")), true},
    {SPLITTERS(SPLIT("a(?=b )|s[^,]*,", "Removed")), true},
    {SPLITTERS(SPLIT("[\\\\s\\\\S]{1,3}", "Isolated")), false},
    {SPLITTERS(SPLIT("(?<=a)b|^s", "Isolated")), false},
};

/* A model that joins many neighbours, so that a wrong cut shows. */
static const Tokenizer *make_kind(const char *members)
{
    const char *model =
        model_member("BPE", "?|a|b|s| |▁|Ġ|1|2|,|'|é|日|\\n|ab|ba|bs|ss| a|a |▁a|Ġa|12|21|,a|'s|  |▁▁|ĠĠ|s,",
                     "`merges`: [`a b`, `b a`, `b s`, `s s`, [` `, `a`], [`a`, ` `], `▁ a`, `Ġ a`, `1 2`, `2 "
                     "1`, `, a`, `' s`, "
                     "[` `, ` `], `▁ ▁`, `Ġ Ġ`, `s ,`], `unk_token`: `?`, `fuse_unk`: true");
    return make_tokenizer(arena_printf(test_arena(), "%s, %s", model, members));
}

Test(long_text, cutting_wherever_it_is_allowed_changes_no_id)
{
    for (int k = 0; k < COUNT_OF(kinds); k++) {
        const Tokenizer *tokenizer = make_kind(kinds[k].members);
        Passage passage = passage_of(random_text((uint64_t)k, fragments, 4000));
        Tokens tokens = {0};
        int parts = 0;
        for (ByteRange part = {0}; part.end < passage.size; parts++) {
            part = (ByteRange){part.end, tokenizer_find_cut(tokenizer, passage, part.end + 1)};
            cr_assert(encode_part(tokenizer, passage, part, &tokens, &(Error){0}));
        }
        cr_expect(same_tokens(tokens, encode_passage(tokenizer, passage)), "kind %d", k);
        cr_expect(kinds[k].can_be_cut ? parts > 100 : parts == 1, "kind %d has %d parts", k, parts);
        tokens_free(&tokens);
    }
}

typedef struct {
    Tokens tokens;
    int pieces, most_pieces;
} Collector;

static bool collect(void *context, const int32_t *ids, int64_t count, Error *error)
{
    Collector *collector = context;
    tokens_append(&collector->tokens, ids, count);
    return ++collector->pieces != collector->most_pieces || fail(error, STATUS_FILE, "the disk is full");
}

static const Tokenizer *tiny(void)
{
    return try_tokenizer(tiny_tokenizer_json(), &(Error){0});
}

Test(long_text, any_number_of_threads_gives_the_ids_of_the_whole)
{
    static const char *const words[] = {" the", " user", "ing", "\n", "  ", "é", "<|end|>", NULL};
    const Tokenizer *tokenizer = tiny();
    Passage passage = passage_of(random_text(1, words, 400000));
    passage.plain = (ByteRange[]){{1000, 300000}, {300100, 300200}, {500000, 900000}};
    passage.plain_count = 3;
    Tokens expected = encode_passage(tokenizer, passage);
    for (int threads = 1; threads <= 3; threads++) {
        Collector collector = {0};
        cr_assert(tokenizer_encode_long(tokenizer, passage, threads, (TokenConsumer){collect, &collector},
                                        &(Error){0}));
        cr_expect(same_tokens(collector.tokens, expected), "%d threads", threads);
        cr_expect_gt(collector.pieces, 8);
        tokens_free(&collector.tokens);
    }
}

Test(long_text, ends_with_the_consumers_error_or_the_first_broken_byte)
{
    char *text = arena_string(test_arena(), repeated(" the", 200000));
    text[400000] = text[700000] = '\xE2';
    const char *expected[] = {"the disk is full", "not UTF-8, at byte 400000"};
    for (int k = 0; k < COUNT_OF(expected); k++) {
        Error error;
        Collector collector = {.most_pieces = k ? NONE : 1};
        cr_assert_not(
            tokenizer_encode_long(tiny(), passage_of(text), 2, (TokenConsumer){collect, &collector}, &error));
        assert_contains(error.message, expected[k]);
        tokens_free(&collector.tokens);
    }
}

/* In quadratic time, each of these would take minutes. */
Test(long_text, long_runs_of_like_characters_end)
{
    enum { COUNT = 200000 };
    static const struct {
        int kind;
        const char *unit;
        int64_t tokens;
    } runs[] = {
        {0, " ", COUNT / 2},    {0, "12", COUNT + 1}, {1, " ", COUNT / 2},
        {1, "\u0301\u0323", 1}, {3, "ab", COUNT + 1},
    };
    for (int k = 0; k < COUNT_OF(runs); k++) {
        Tokens tokens =
            encode_passage(make_kind(kinds[runs[k].kind].members), passage_of(repeated(runs[k].unit, COUNT)));
        cr_expect_eq(tokens.count, runs[k].tokens, "run %d gives %ld", k, (long)tokens.count);
    }
}

Test(long_text, many_added_tokens_cost_no_more_than_a_few)
{
    enum { COUNT = 20000 };
    Text added = {0};
    for (int k = 0; k < COUNT; k++)
        text_printf(&added, "%s{`content`: `<%d>`}", k ? ", " : "`added_tokens`: [", k);
    text_printf(&added, "]");
    const Tokenizer *tokenizer = make_kind(text_string(&added));
    Tokens tokens = encode_passage(tokenizer, passage_of(repeated("<19999>", 5 * COUNT)));
    cr_assert_eq(tokens.count, 5 * (int64_t)COUNT);
    cr_expect_eq(tokens.ids[tokens.count - 1], tokenizer_size(tokenizer) - 1);
    text_free(&added);
}
