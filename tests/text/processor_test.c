#include "text/processor.h"

#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/scratch.h"
#include "tests/support/tiny_tokenizer.h"

static Error error;
static Processor *processor;

static void finish(void)
{
    processor_free(processor);
}

TestSuite(processor, .fini = finish);

static bool try_open(void)
{
    const Repository *repository = repository_open(test_arena(), scratch_path("m"), NULL, NULL, &error);
    cr_assert(repository, "%s", error.message);
    processor_free(processor);
    processor = processor_open(repository, &error);
    return processor;
}

static void open_with(const char *name, const char *text)
{
    scratch_text(arena_printf(test_arena(), "m/%s", name), text);
    cr_assert(try_open(), "%s", error.message);
}

static void expect_ids(const char *text, const char *expected)
{
    Tokens bare = {0}, tokens = {0};
    cr_assert(tokenizer_encode(processor->tokenizer, (Passage){text, strlen(text)}, &bare, &error));
    tokenizer_wrap(processor->tokenizer, &bare, NULL, &tokens, NULL);
    Label ids = {""};
    for (int k = 0; k < tokens.count; k++)
        ids = label_printf("%s%s%d", ids.text, k ? " " : "", tokens.ids[k]);
    cr_expect_str_eq(ids.text, expected, "%s gives %s", text, ids.text);
    tokens_free(&bare);
    tokens_free(&tokens);
}

Test(processor, special_tokens_are_found_where_transformers_looks)
{
    open_with("tokenizer.json", tiny_tokenizer_json());
    cr_assert(processor->eos == NONE && !processor->end_tokens.count && !processor->chat_template);
    open_with("config.json", "{\"bos_token_id\": 265, \"eos_token_id\": [266, 9999], \"pad_token_id\": -1}");
    cr_assert(processor->bos == TINY_BEGIN && processor->eos == TINY_TURN && processor->pad == NONE);
    open_with("tokenizer_config.json",
              "\xEF\xBB\xBF{\"eos_token\": {\"content\": \"<|end|>\"}, \"pad_token\": null,\r\n"
              "\"model_max_length\": 1000000000000000019884624838656}");
    cr_assert(ints_equal(processor->end_tokens, (IntVec){(int[]){TINY_END, TINY_TURN}, 2}));
    open_with("generation_config.json", "{\"eos_token_id\": 264}");
    cr_assert(ints_equal(processor->end_tokens, (IntVec){(int[]){TINY_END, TINY_PAD}, 2}));
    open_with("special_tokens_map.json", "{\"eos_token\": \"<|begin|>\"}");
    cr_assert_eq(processor->eos, TINY_BEGIN);
    open_with("tokenizer_config.json", "{\"eos_token\": \"<|end|>\", \"added_tokens_decoder\": {}}");
    cr_assert_eq(processor->eos, TINY_END);
}

Test(processor, the_settings_add_tokens_and_change_how_they_match)
{
    scratch_tiny_tokenizer("m");
    open_with("tokenizer_config.json",
              "{\"add_bos_token\": true, \"bos_token\": \"<|begin|>\", \"unk_token\": \"[?]\", "
              "\"pad_token\": \"ing\","
              "\"added_tokens_decoder\": {\"269\": {\"content\": \"<b>\"}, \"268\": {\"content\": \"<a>\", "
              "\"special\": true},"
              "\"267\": {\"content\": \"<|end|>\", \"special\": true, \"rstrip\": true}}}");
    expect_ids("<a><b>[?]<|end|>  x", "268 269 270 267 120");
    cr_assert(tokenizer_is_special(processor->tokenizer, 268) &&
              !tokenizer_is_special(processor->tokenizer, 269));
    cr_assert(processor->pad == TINY_PAD - 1 && tokenizer_is_special(processor->tokenizer, processor->pad));
}

Test(processor, the_templates_own_file_wins)
{
    scratch_tiny_tokenizer("m");
    open_with("chat_template.jinja", "\xEF\xBB\xBFmine");
    cr_assert_str_eq(processor->chat_template, "mine");
}

Test(processor, berts_vocabulary_stands_in_for_tokenizer_json)
{
    scratch_text("m/config.json", "{\"model_type\": \"distilbert\"}");
    open_with("vocab.txt", "[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\ncafe\r\n##s\r\nCafés\r\n!");
    expect_ids("Cafés! tea[SEP]", "2 4 5 7 1 3 3");
    open_with("tokenizer_config.json", "{\"do_lower_case\": false}");
    expect_ids("Cafés", "2 6 3");
    scratch_text("m/tokenizer_config.json", "{\"tokenizer_class\": \"BertJapaneseTokenizer\"}");
    cr_assert(!try_open());
}

Test(processor, missing_and_broken_files_are_named)
{
    scratch_text("m/tokenizer.model", "binary");
    cr_assert(!try_open());
    assert_contains(error.message, "has no tokenizer.json");
    assert_contains(error.detail, "save_pretrained");
    scratch_tiny_tokenizer("m");
    scratch_text("m/generation_config.json", "{");
    cr_assert(!try_open());
    assert_contains(error.message, "generation_config.json is not valid JSON");
}
