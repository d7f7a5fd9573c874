#include "base/names.h"

#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/scratch.h"

Test(names, a_pattern_matches_a_name_and_all_inside_it)
{
    const char *name = "layer1.0.conv1.weight";
    static const char *const matching[] = {"layer1", "layer1.0.conv1.weight", "*", "*.conv1", "l*r*.w**t"};
    static const char *const others[] = {"layer", "layer1.", "conv1", "*.conv", "*.bias", "Layer1", ""};
    for (int k = 0; k < COUNT_OF(matching); k++)
        cr_assert(pattern_matches(matching[k], name), "%s", matching[k]);
    PatternVec patterns = {0};
    for (int k = 0; k < COUNT_OF(others); k++) {
        vec_push(test_arena(), &patterns, (Pattern){.text = others[k]});
        cr_assert_not(any_pattern_matches(patterns, name), "%s", others[k]);
    }
    cr_assert(any_pattern_matches(patterns, "head.bias"));
}

static bool matches_by_trying_all(const char *pattern, const char *name)
{
    if (*pattern == '*')
        return matches_by_trying_all(pattern + 1, name) ||
               (*name && matches_by_trying_all(pattern, name + 1));
    if (!*pattern)
        return !*name || *name == '.';
    return *pattern == *name && matches_by_trying_all(pattern + 1, name + 1);
}

/* Counts through every word over the letters, shortest first. */
static Label word_number(int number, const char *letters)
{
    Label word = {""};
    for (int at = 0, base = (int)strlen(letters); number--; number /= base)
        word.text[at++] = letters[number % base];
    return word;
}

Test(names, matching_agrees_with_full_backtracking)
{
    enum { PATTERNS_UP_TO_FIVE_LETTERS = 1365, NAMES_UP_TO_FIVE_LETTERS = 364 };
    for (int k = 0; k < PATTERNS_UP_TO_FIVE_LETTERS * NAMES_UP_TO_FIVE_LETTERS; k++) {
        Label pattern = word_number(k / NAMES_UP_TO_FIVE_LETTERS, "ab.*");
        Label name = word_number(k % NAMES_UP_TO_FIVE_LETTERS, "ab.");
        cr_assert_eq(pattern_matches(pattern.text, name.text), matches_by_trying_all(pattern.text, name.text),
                     "'%s' on '%s'", pattern.text, name.text);
    }
}

Test(names, suggests_the_nearest_name_or_none)
{
    static const char *const known[] = {"strides", "stride", "kernel_size", "bias", "p"};
    static const char *const cases[][2] = {
        {"strid", "stride"}, {"bais", "bias"}, {"BIAS", "bias"}, {"kernel", "kernel_size"},
        {"P", "p"},          {"q", ""},        {"groups", ""},   {"", ""},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Suggestion suggestion = {.wrong = cases[k][0]};
        for (int at = 0; at < COUNT_OF(known); at++)
            suggest(&suggestion, known[at]);
        cr_assert_str_eq(suggestion.best.text, cases[k][1], "for '%s'", cases[k][0]);
    }
}

Test(names, suggests_prefixes_and_passes_over_very_long_names)
{
    Suggestion suggestion = {.wrong = "layr1.0"};
    suggest(&suggestion, arena_printf(test_arena(), "%-500s", "layr1.0"));
    Label advice = did_you_mean(&suggestion);
    cr_assert_str_empty(advice.text);
    suggest_with_prefixes(&suggestion, "layer1.0.conv1.weight");
    advice = did_you_mean(&suggestion);
    cr_assert_str_eq(advice.text, "; did you mean 'layer1.0'?");
}
