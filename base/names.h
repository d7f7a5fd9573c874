/* Matching the names that users write: patterns, and "did you mean". */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "base/vec.h"

typedef struct {
    const char *text;
    Span span;
} Pattern;
typedef VEC(Pattern) PatternVec;

/* A pattern matches a name and all inside it ("layer1" matches "layer1.0.conv1.weight"). `*` matches any
 * characters, dots too. */
bool pattern_matches(const char *pattern, const char *name);
bool any_pattern_matches(PatternVec patterns, const char *name);

/* Finds the nearest of the candidates shown to it. Start as (Suggestion){.wrong = word}. */
typedef struct {
    const char *wrong;
    Label best; /* empty while nothing is near enough */
    int distance;
} Suggestion;

void suggest(Suggestion *suggestion, const char *candidate);
/* Also tries each dotted prefix of the name, as a pattern would match it. */
void suggest_with_prefixes(Suggestion *suggestion, const char *name);
/* "; did you mean 'stride'?", or "". */
Label did_you_mean(const Suggestion *suggestion);
