/* What a component looks for: a text, each character of a class, or a regular expression. */
#pragma once

#include "text/tokenizer/regex.h"

typedef struct {
    CharacterClass *class;
    const Regex *regex;
    const struct Outline *outline; /* of the regex; NULL if it has none */
    Slice text;                    /* without a class or a regex */
} Pattern;

/* From the member `pattern`. */
Pattern load_pattern(Loader *loader, const Json *component);
Pattern regex_pattern(Loader *loader, Slice source);

typedef struct {
    const Pattern *pattern;
    Matcher *matcher;
    Slice text;
    size_t at;
    bool has_matched;
} Search;

/* Matches do not overlap. A regex's may be empty, but not where the last one ended. */
bool search_next(Search *search, ByteRange *match);
