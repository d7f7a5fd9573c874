/* Regular expressions by Oniguruma, which is loaded with the first, and within limits on time and memory. */
#pragma once

#include "text/tokenizer/loader.h"
#include "text/tokenizer/tokenizer.h"

typedef struct Regex Regex;

/* NULL on failure. It lives until regexes_free is given the loader's list. */
const Regex *regex_compile(Loader *loader, Slice source);
void regexes_free(Regex *list);

/* One thread's state. A zeroed one is ready for matcher_start. */
typedef struct {
    struct OnigMatchParamStruct *limits;
    size_t unchecked_work;
    double allowance, deadline; /* in seconds of the thread's processor time; no deadline is 0 */
    const Regex *culprit;       /* that has passed a limit; nothing matches after that */
} Matcher;

/* Gives all searches from now on the time that suits `size` bytes of text. */
void matcher_start(Matcher *matcher, size_t size);
/* Fails if a limit was passed since. */
bool matcher_check(const Matcher *matcher, Error *error);
void matcher_free(Matcher *matcher);

/* The first match that begins at `from` or later. */
bool regex_find(const Regex *regex, Matcher *matcher, Slice text, size_t from, ByteRange *match);
