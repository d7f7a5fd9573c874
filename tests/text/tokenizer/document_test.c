#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/scratch.h"
#include "tests/support/tiny_tokenizer.h"
#include "tests/text/tokenizer/samples.h"

#define MODEL(options) "`model`: {`vocab`: {`a`: 0}, `merges`: []" options "}"
#define WITH(key, json) "{" MODEL("") ", `" key "`: " json "}"
#define DOUBLE "{`type`: `Replace`, `pattern`: {`String`: `a`}, `content`: `aaaaaaaaaaaaaaaaaaaa`}"
#define SPLIT(regex) "{`type`: `Split`, `pattern`: {`Regex`: `" regex "`}, `behavior`: `Isolated`}"

Test(tokenizer_file, what_is_wrong_or_not_supported_is_named)
{
    static const char *const cases[][2] = {
        {"", "is not valid JSON"},
        {"version https://git-lfs", "is not valid JSON"},
        {"{`a`: `\xFF`}", "is not UTF-8, at byte 7"},
        {"{}", "model: there is none"},
        {"{`model`: {`type`: `Unigram`, `vocab`: [[`a`, 0.5]]}}",
         "model: the type 'Unigram' is not supported"},
        {"{`model`: {`vocab`: [[`a`, 0.5]]}}", "'Unigram'"},
        {"{`model`: {`vocab`: {`a`: 0}, `unk_token`: `a`}}", "'WordLevel'"},
        {"{`model`: {`vocab`: {`a`: -1}}}", "'vocab' must map tokens to ids, but does not at byte 26"},
        {"{`model`: {`vocab`: {`a`: 99999999999}}}", "passes the limit of 4,194,304 ids"},
        {"{`model`: {`vocab`: {`\\ud800`: 0}}}", "'vocab' must map tokens to ids"},
        {"{`model`: {`vocab`: {`a`: 0, `b`: 0}, `merges`: []}}", "gives the id 0 twice"},
        {"{`model`: {`merges`: [`a b c`]}}", "'merges' must list pairs of tokens"},
        {"{`model`: {`merges`: [`a b`", "but the file ends"},
        {"{`model`: {`vocab`: {`a`: 0}, `merges`: 0}}", "'merges' must be a list"},
        {"{`model`: {`vocab`: {`a`: 0}, `merges`: [`a a`]}}", "needs the token 'aa'"},
        {"{" MODEL(", `dropout`: 0.1") "}", "the option 'dropout' is not supported"},
        {"{" MODEL(", `end_of_word_suffix`: `</w>`") "}", "'end_of_word_suffix' is not supported"},
        {"{" MODEL(", `unk_token`: `?`") "}", "lacks the 'unk_token', '?'"},
        {"{" MODEL(", `fuse_unk`: 1") "}", "'fuse_unk' must be true or false"},
        {WITH("normalizer", "{`type`: `Sequence`, `normalizers`: [{`type`: `Precompiled`}]}"),
         "tokenizer.json: normalizer: the type 'Precompiled' is not supported"},
        {WITH("normalizer", "{`type`: `Sequence`, `normalizers`: [" DOUBLE "," DOUBLE "," DOUBLE "]}"),
         "4096 times as long"},
        {WITH("pre_tokenizer", "{`type`: `UnicodeScripts`}"), "pre_tokenizer: the type 'UnicodeScripts'"},
        {WITH("pre_tokenizer", "{`type`: `Punctuation`, `behavior`: `Other`}"), "the behavior 'Other'"},
        {WITH("pre_tokenizer", "{`type`: `Metaspace`, `replacement`: ``}"), "must be one character"},
        {WITH("pre_tokenizer", SPLIT("(a")), "the pattern '(a' is not valid"},
        {WITH("pre_tokenizer", SPLIT("a\\\\Kb")), "'\\K' is not supported"},
        {WITH("post_processor", "{`type`: `BertProcessing`}"), "the token 'cls' has no valid id"},
        {WITH("decoder", "{`type`: `CTC`}"), "decoder: the type 'CTC'"},
        {WITH("added_tokens", "[{`id`: 1}]"), "added_tokens: 'content' must be a text"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Error error;
        cr_assert_null(try_tokenizer(cases[k][0], &error), "%s", cases[k][0]);
        cr_expect_eq(error.status, STATUS_FILE);
        assert_contains(error.message, cases[k][1]);
    }
}

Test(tokenizer_file, a_file_that_is_cut_short_is_refused)
{
    const char *json = tiny_tokenizer_json();
    for (size_t size = 0; size + 1 < strlen(json); size += 7)
        cr_assert_null(tokenizer_parse(json, size, "tokenizer.json", &(Error){0}), "%zu bytes", size);
}

Test(tokenizer_file, may_have_a_byte_order_mark_escapes_and_any_order)
{
    Error error;
    const Tokenizer *tokenizer =
        try_tokenizer("\xEF\xBB\xBF{\r\n`padding`: {`vocab`: [`}`]},\r\n`model` : {`merges` : [ [ `\\n` , "
                      "`\\ud83d\\ude00` ] ],\t"
                      "`vocab`: {`\\u0000`: 0, `\\n`: 1, `😀`: 2, `\\u000a😀`: 3, `\\`\\\\\\/`: 5}}}\r\n",
                      &error);
    cr_assert(tokenizer, "%s", error.message);
    cr_expect(same_tokens(encode_passage(tokenizer, (Passage){"\n😀\0", 6}), (Tokens){(int32_t[]){3, 0}, 2}));
    cr_expect_eq(tokenizer_token_size(tokenizer, 0), 1);
    cr_expect_null(tokenizer_token(tokenizer, 4));
    cr_expect_str_eq(tokenizer_token(tokenizer, 5), "\"\\/");
}

Test(tokenizer_file, a_model_without_a_type_may_be_word_piece)
{
    const Tokenizer *tokenizer = make_tokenizer(
        "`model`: {`unk_token`: `?`, `max_input_chars_per_word`: 9, `vocab`: {`?`: 0, `a`: 1, `##a`: 2}}");
    cr_expect_str_eq(spell_text(tokenizer, "aa"), "a|##a");
}

Test(tokenizer_file, a_pattern_that_would_never_end_fails_the_text)
{
    Error error;
    Tokens tokens = {0};
    const Tokenizer *tokenizer = try_tokenizer(WITH("pre_tokenizer", SPLIT("(a+)+b")), &error);
    cr_assert_not(tokenizer_encode(tokenizer, passage_of(repeated("a", 100)), &tokens, &error));
    assert_contains(error.message, "pattern '(a+)+b' passes its limit");
    cr_expect_str_eq(spell_text(tokenizer, "aa"), "a|a");
    tokens_free(&tokens);
}
