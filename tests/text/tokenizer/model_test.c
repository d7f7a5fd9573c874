#include <criterion/criterion.h>
#include <string.h>

#include "base/random.h"
#include "base/vec.h"
#include "tests/support/scratch.h"
#include "tests/text/tokenizer/samples.h"

static const char *spell_with(const char *type, const char *tokens, const char *options, const char *text)
{
    return spell_text(make_tokenizer(model_member(type, tokens, options)), text);
}

Test(bpe, joins_by_rank_then_from_the_left)
{
    cr_expect_str_eq(spell_with("BPE", "a|b|c|ab|bc", "`merges`: [`b c`, `a b`]", "abcab"), "a|bc|ab");
    cr_expect_str_eq(spell_with("BPE", "a|aa", "`merges`: [`a a`]", "aaa"), "aa|a");
    cr_expect_str_eq(spell_with("BPE", "a| |a ", "`merges`: [[`a`, ` `]]", "a a"), "a |a");
}

Test(bpe, may_take_a_known_word_whole)
{
    cr_expect_str_eq(spell_with("BPE", "a|b|ab", "`merges`: [], `ignore_merges`: true", "ab"), "ab");
    cr_expect_str_eq(spell_with("BPE", "a|b|ab", "`merges`: [], `ignore_merges`: true", "abb"), "a|b|b");
    cr_expect_str_eq(spell_with("BPE", "a|b|ab", "`merges`: []", "ab"), "a|b");
}

Test(bpe, drops_replaces_or_spells_unknown_characters)
{
    const char *tokens = "a|aa|?|<0xC3>|<0xA9>";
    cr_expect_str_eq(spell_with("BPE", tokens, "`merges`: [`a a`]", "aéa"), "aa");
    cr_expect_str_eq(spell_with("BPE", tokens, "`merges`: [], `unk_token`: `?`", "aéxa"), "a|?|?|a");
    cr_expect_str_eq(spell_with("BPE", tokens, "`merges`: [], `unk_token`: `?`, `fuse_unk`: true", "aéxax"),
                     "a|?|a|?");
    cr_expect_str_eq(
        spell_with("BPE", tokens, "`merges`: [], `unk_token`: `?`, `byte_fallback`: true", "éaè"),
        "<0xC3>|<0xA9>|a|?");
}

enum { LETTERS = 5, MERGES = 25 };

typedef struct {
    const char *left, *right, *whole;
} Rule;

/* Again and again, the earliest rule that applies, at its first place. */
static const char *merge_plainly(const Rule *rules, const char *word)
{
    StringVec parts = {0};
    for (; *word; word++)
        vec_push(test_arena(), &parts, arena_copy(test_arena(), word, 1));
    for (int rank = 0; rank < MERGES; rank++)
        for (int k = 0; k + 1 < parts.count; k++)
            if (!strcmp(parts.items[k], rules[rank].left) && !strcmp(parts.items[k + 1], rules[rank].right)) {
                parts.items[k] = rules[rank].whole;
                parts.count--;
                memmove(&parts.items[k + 1], &parts.items[k + 2],
                        (size_t)(parts.count - k - 1) * sizeof(char *));
                rank = NONE;
                break;
            }
    const char *spelt = parts.items[0];
    for (int k = 1; k < parts.count; k++)
        spelt = arena_printf(test_arena(), "%s|%s", spelt, parts.items[k]);
    return spelt;
}

/* Distinct rules, in an order that training would not give. */
static const Tokenizer *draw_rules(RandomKey key, Rule *rules)
{
    const char *tokens[LETTERS + MERGES] = {"a", "b", "c", "d", "e"}, *vocab = "a|b|c|d|e", *merges = "";
    for (uint64_t count = 0, draws = 0; count < MERGES; draws += 2) {
        uint64_t choices = draws % 4 ? LETTERS + count : LETTERS;
        Rule rule = {tokens[random_below(key, draws, choices)],
                     tokens[random_below(key, draws + 1, choices)]};
        if (strstr(merges, label_printf("`%s %s`", rule.left, rule.right).text))
            continue;
        rule.whole = tokens[LETTERS + count] = arena_printf(test_arena(), "%s%s", rule.left, rule.right);
        vocab = arena_printf(test_arena(), "%s|%s", vocab, rule.whole);
        merges = arena_printf(test_arena(), "%s`%s %s`", merges, rule.left, rule.right);
        rules[count++ * 7 % MERGES] = rule;
    }
    merges = "";
    for (int k = 0; k < MERGES; k++)
        merges =
            arena_printf(test_arena(), "%s%s`%s %s`", merges, k ? ", " : "", rules[k].left, rules[k].right);
    return make_tokenizer(model_member("BPE", vocab, arena_printf(test_arena(), "`merges`: [%s]", merges)));
}

Test(bpe, the_heap_the_cache_and_the_cuts_give_what_plain_merging_gives)
{
    static const char *const letters[] = {"a", "b", "c", "d", "e", NULL};
    for (uint64_t seed = 0; seed < 10; seed++) {
        Rule rules[MERGES];
        const Tokenizer *tokenizer = draw_rules(random_key(seed, "rules"), rules);
        for (int k = 0; k < 160; k++) {
            const char *word = random_text(100 * seed + (uint64_t)k % 80, letters, 1 + k % 80);
            cr_assert_str_eq(spell_text(tokenizer, word), merge_plainly(rules, word), "%s", word);
        }
    }
}

Test(word_piece, takes_the_longest_pieces_or_gives_up_the_word)
{
    const char *tokens = "?|a|ab|##b|##é|##bé", *options = "`unk_token`: `?`, `max_input_chars_per_word`: 4";
    cr_expect_str_eq(spell_with("WordPiece", tokens, options, "abbé"), "ab|##bé");
    cr_expect_str_eq(spell_with("WordPiece", tokens, options, "aééé"), "a|##é|##é|##é");
    cr_expect_str_eq(spell_with("WordPiece", tokens, options, "abbbb"), "?");
    cr_expect_str_eq(spell_with("WordPiece", tokens, options, "abx"), "?");
}
