#include <criterion/criterion.h>

#include "tests/support/scratch.h"
#include "tests/text/tokenizer/samples.h"

static const Tokenizer *with_added(const char *tokens, const char *more)
{
    const char *model = model_member("BPE", "a|b|s| |<|>|▁", "`merges`: []");
    return make_tokenizer(arena_printf(test_arena(), "%s, `added_tokens`: [%s]%s", model, tokens, more));
}

Test(added_tokens, get_their_ids_as_in_the_library)
{
    const Tokenizer *tokenizer = with_added(
        "{`id`: 70, `content`: `<s>`, `special`: true}, {`id`: 71, `content`: `b`}, {`content`: `ab`}", "");
    cr_expect_eq(tokenizer_find(tokenizer, "<s>"), 7);
    cr_expect_eq(tokenizer_find(tokenizer, "b"), 1);
    cr_expect_eq(tokenizer_find(tokenizer, "ab"), 8);
    cr_expect_eq(tokenizer_find(tokenizer, "ba"), NONE);
    cr_expect_eq(tokenizer_size(tokenizer), 9);
    cr_expect(tokenizer_is_special(tokenizer, 7));
    cr_expect_not(tokenizer_is_special(tokenizer, 8));
    cr_expect_null(tokenizer_token(tokenizer, 9));
}

Test(added_tokens, the_leftmost_wins_and_then_the_longest)
{
    const Tokenizer *tokenizer =
        with_added("{`content`: `ab`}, {`content`: `abba`}, {`content`: `bbbs`}", "");
    cr_expect_str_eq(spell_text(tokenizer, "abbbs abbab"), "ab|b|b|s| |abba|b");
}

Test(added_tokens, may_take_spaces_or_need_to_stand_alone)
{
    cr_expect_str_eq(spell_text(with_added("{`content`: `<s>`, `lstrip`: true}", ""), "a  <s> b"),
                     "a|<s>| |b");
    cr_expect_str_eq(spell_text(with_added("{`content`: `<s>`, `rstrip`: true}", ""), "a <s>  b"),
                     "a| |<s>|b");
    cr_expect_str_eq(spell_text(with_added("{`content`: `ab`, `single_word`: true}", ""), "ab abs<ab"),
                     "ab| |a|b|s|<|ab");
}

Test(added_tokens, are_sought_before_or_after_the_normalizer)
{
    const char *tokens = "{`content`: `AB`, `normalized`: true}, {`content`: `BS`, `normalized`: false}";
    cr_expect_str_eq(spell_text(with_added(tokens, ", `normalizer`: {`type`: `Lowercase`}"), "aB BS bs"),
                     "AB| |BS| |b|s");
}

Test(added_tokens, a_prefix_comes_after_each_or_only_at_the_start)
{
    const char *token = "{`content`: `<s>`, `special`: true}";
    const char *prepend = ", `normalizer`: {`type`: `Prepend`, `prepend`: `▁`}";
    const char *first =
        ", `pre_tokenizer`: {`type`: `Metaspace`, `replacement`: `▁`, `prepend_scheme`: `first`}";
    cr_expect_str_eq(spell_text(with_added(token, prepend), "a<s>b"), "▁|a|<s>|▁|b");
    cr_expect_str_eq(spell_text(with_added(token, first), "a<s>b"), "▁|a|<s>|b");
    cr_expect_str_eq(spell_text(with_added(token, first), "<s>b"), "<s>|b");
}

static const char *spell_plain(const Tokenizer *tokenizer, const char *text, size_t begin, size_t end)
{
    Passage passage = passage_of(text);
    passage.plain = (ByteRange[]){{0, 0}, {begin, end}};
    passage.plain_count = 2;
    return spell_tokens(tokenizer, encode_passage(tokenizer, passage));
}

Test(added_tokens, special_ones_stay_text_where_they_overlap_a_plain_range)
{
    const Tokenizer *tokenizer = with_added("{`content`: `<s>`, `special`: true}, {`content`: `ab`}", "");
    cr_expect_str_eq(spell_plain(tokenizer, "<s><s>ab<s>", 3, 8), "<s>|<|s|>|ab|<s>");
    cr_expect_str_eq(spell_plain(tokenizer, "<s><s><s>", 2, 4), "<|s|>|<|s|>|<s>");
}

Test(added_tokens, a_plain_range_follows_its_text_through_the_normalizer)
{
    const Tokenizer *tokenizer = with_added("{`content`: `<s>`, `special`: true, `normalized`: true}",
                                            ", `normalizer`: {`type`: `NFKC`}");
    cr_expect_str_eq(spell_plain(tokenizer, "ａａ<s>＜ｓ＞<s>", 9, 18), "a|a|<s>|<|s|>|<s>");
}
