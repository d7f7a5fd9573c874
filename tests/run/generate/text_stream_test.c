#include "run/generate/text_stream.h"

#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/scratch.h"
#include "tests/support/tiny_tokenizer.h"

static Tokenizer *parse(const char *json)
{
    Error error;
    Tokenizer *tokenizer = tokenizer_parse(json, strlen(json), "tokenizer.json", &error);
    cr_assert(tokenizer, "%s", error.message);
    return tokenizer;
}

/* What each token gives, with a bar after it, and then what the end does. */
static const char *pieces(TextStream stream, IntVec prompt, IntVec tokens)
{
    Text text = {0};
    text_stream_start(&stream, prompt.items, prompt.count, &text);
    for (int k = 0; k < tokens.count && !stream.has_stopped; k++) {
        text_stream_add(&stream, tokens.items[k], &text);
        text_printf(&text, "|");
    }
    text_stream_end(&stream, &text);
    const char *result =
        arena_printf(test_arena(), "%s%s", text_string(&text), stream.has_stopped ? "STOP" : "");
    text_free(&text);
    text_stream_free(&stream);
    return result;
}

static IntVec bytes_of(const char *text)
{
    IntVec tokens = {0};
    for (; *text; text++)
        vec_push(test_arena(), &tokens, (uint8_t)*text);
    return tokens;
}

#define IDS(...) ((IntVec){(int[]){__VA_ARGS__}, COUNT_OF(((int[]){__VA_ARGS__})), 0})
#define NO_PROMPT ((IntVec){0})

Test(text_stream, holds_back_only_what_may_become_a_stop_text)
{
    TextStream stream = {.stops = {(const char *[]){"aab", "END"}, 2, 0}};
    cr_expect_str_eq(pieces(stream, NO_PROMPT, bytes_of("xaaabz")), "x|||a||STOP");
    cr_expect_str_eq(pieces(stream, NO_PROMPT, bytes_of("ENxE")), "||ENx||E");
    cr_expect_str_eq(pieces(stream, bytes_of("ENDEN"), bytes_of("D")), "ENDEND|",
                     "the prompt has no part in one");
}

Test(text_stream, gives_whole_characters_and_marks_a_broken_one_at_the_end)
{
    Tokenizer *tokenizer = parse(tiny_tokenizer_json());
    TextStream stream = {tokenizer};
    cr_expect_str_eq(pieces(stream, bytes_of("ñ"), bytes_of("a€b\xE2\x82")), "a|||€|b|||\xEF\xBF\xBD");
    cr_expect_str_eq(pieces(stream, NO_PROMPT, bytes_of("\xFFx")), "|\xEF\xBF\xBDx|");
    stream.stops = (StringVec){(const char *[]){"ü"}, 1, 0};
    cr_expect_str_eq(pieces(stream, NO_PROMPT, bytes_of("öü")), "|ö|||STOP");
    tokenizer_free(tokenizer);
}

Test(text_stream, keeps_the_spaces_of_a_decoder_that_strips_the_first)
{
    Tokenizer *tokenizer =
        parse("{\"model\": {\"type\": \"BPE\", \"byte_fallback\": true, \"merges\": [], \"vocab\": "
              "{\"▁one\": 0, \"▁two\": 1, \"▁\": 2, \"<0xC3>\": 3, \"<0xB1>\": 4}}, "
              "\"decoder\": {\"type\": \"Sequence\", \"decoders\": ["
              "{\"type\": \"Replace\", \"pattern\": {\"String\": \"▁\"}, \"content\": \" \"}, "
              "{\"type\": \"ByteFallback\"}, {\"type\": \"Fuse\"}, "
              "{\"type\": \"Strip\", \"content\": \" \", \"start\": 1, \"stop\": 0}]}}");
    TextStream stream = {tokenizer};
    cr_expect_str_eq(pieces(stream, NO_PROMPT, IDS(0, 1, 2, 0)), "one| two| | one|");
    cr_expect_str_eq(pieces(stream, IDS(0), IDS(1, 3, 4, 3, 4, 0)), " two||ñ||ñ| one|");
    stream.stops = (StringVec){(const char *[]){"ne tw"}, 1, 0};
    cr_expect_str_eq(pieces(stream, NO_PROMPT, IDS(0, 0, 1, 0)), "o|ne o||STOP");
    tokenizer_free(tokenizer);
}
