#include "base/names.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST_SUGGESTION = 128 };

/* Backtracks to the last star only, which is enough for globs and keeps the time quadratic. */
bool pattern_matches(const char *pattern, const char *name)
{
    const char *after_star = NULL, *resume = NULL;
    for (;;) {
        if (*pattern == '*') {
            after_star = ++pattern;
            resume = name;
        } else if (!*pattern && (!*name || *name == '.')) {
            return true;
        } else if (*pattern && *pattern == *name) {
            pattern++;
            name++;
        } else if (after_star && *resume) {
            pattern = after_star;
            name = ++resume;
        } else {
            return false;
        }
    }
}

bool any_pattern_matches(PatternVec patterns, const char *name)
{
    vec_each (const Pattern, pattern, patterns)
        if (pattern_matches(pattern->text, name))
            return true;
    return false;
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Restricted Damerau-Levenshtein distance: insertions, deletions, replacements and swaps of neighbours.
 * Letter case is ignored. */
static int edit_distance(const char *a, int a_length, const char *b, int b_length)
{
    int rows[3][LONGEST_SUGGESTION + 1] = {{0}};
    for (int j = 0; j <= b_length; j++)
        rows[0][j] = j;
    for (int i = 1; i <= a_length; i++) {
        int *row = rows[i % 3];
        const int *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        row[0] = i;
        for (int j = 1; j <= b_length; j++) {
            int64_t cost = min_i64(above[j], row[j - 1]) + 1;
            int replacement = same_letter(a[i - 1], b[j - 1]) ? 0 : 1;
            cost = min_i64(cost, above[j - 1] + replacement);
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
                cost = min_i64(cost, two_above[j - 2] + 1);
            row[j] = (int)cost;
        }
    }
    return rows[a_length % 3][b_length];
}

static void consider(Suggestion *suggestion, const char *candidate, size_t length)
{
    size_t wrong_length = strlen(suggestion->wrong);
    if (length > LONGEST_SUGGESTION || wrong_length > LONGEST_SUGGESTION)
        return;
    int distance = edit_distance(suggestion->wrong, (int)wrong_length, candidate, (int)length);
    size_t shorter = length < wrong_length ? length : wrong_length;
    bool is_cut_short = shorter >= 4 && !strncmp(suggestion->wrong, candidate, shorter);
    bool is_near = distance <= (int)(wrong_length + 2) / 3 && distance < (int)shorter;
    bool is_plausible = is_near || is_cut_short || distance == 0;
    bool is_best = !*suggestion->best.text || distance < suggestion->distance;
    if (is_plausible && is_best) {
        suggestion->best = label_printf("%.*s", (int)length, candidate);
        suggestion->distance = distance;
    }
}

void suggest(Suggestion *suggestion, const char *candidate)
{
    consider(suggestion, candidate, strlen(candidate));
}

void suggest_with_prefixes(Suggestion *suggestion, const char *name)
{
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
        consider(suggestion, name, (size_t)(dot - name));
    suggest(suggestion, name);
}

Label did_you_mean(const Suggestion *suggestion)
{
    return *suggestion->best.text ? label_printf("; did you mean '%s'?", suggestion->best.text) : (Label){""};
}
