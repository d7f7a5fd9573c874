/* Arithmetic with Python's meaning and precedence, in doubles. True is 1 and false is 0. */
#pragma once

#include "parser/values/term.h"

/* Follows the term; a list is its own result. A number is always finite. */
bool expression_evaluate(Reader *reader, Term term, Evaluated *result);

/* Reads the `[k]` at `*at` in the term's text, moves past it, and replaces `*list` by its item. */
bool expression_subscript(Reader *reader, Term term, const char **at, Term *list);

/* Reads the `$name`, `$name[k]` or `$INPUT.classes` at `*at` in the term's text, and moves past it. */
bool expression_variable(Reader *reader, Term term, const char **at, double *number);

/* 1 for true, yes or on, 0 for false, no or off, in any letter case; else NONE. */
int boolean_word(const char *word, size_t size);
