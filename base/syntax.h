/* The syntax that expressions and formulas share: words, numbers, and the operators with their precedence and
 * arithmetic, which are Python's. */
#pragma once

#include "base/common.h"

/* From the loosest to the tightest. */
typedef enum {
    LEVEL_OR,
    LEVEL_AND,
    LEVEL_NOT,
    LEVEL_COMPARISON,
    LEVEL_SUM,
    LEVEL_PRODUCT,
    LEVEL_SIGN,
    LEVEL_POWER,
} Precedence;

typedef enum {
    OR,
    AND,
    EQUAL,
    NOT_EQUAL,
    LESS_EQUAL,
    GREATER_EQUAL,
    LESS,
    GREATER,
    PLUS,
    MINUS,
    POWER,
    TIMES,
    FLOOR_DIVIDE,
    DIVIDE,
    MODULO,
    OPERATOR_COUNT,
} Operator;

typedef struct {
    const char *spelling;
    Precedence level;
} OperatorSyntax;

/* A spelling comes before those that it starts with. */
extern const OperatorSyntax operators[OPERATOR_COUNT];

/* Not for `and` and `or`, which choose an operand. */
double operator_apply(Operator operation, double a, double b);
/* OPERATOR_COUNT if the text starts with none. */
Operator operator_at(const char *text);
/* What to write in place of an operator from another language, or NULL. */
const char *foreign_operator_advice(char character);

/* The length of the letters, digits and underscores that `text` starts with. */
size_t word_length(const char *text);
/* and, or, not, if, else. */
bool is_keyword(const char *word, size_t size);

/* These three leave `*at` past the spaces that follow. */
void token_skip(const char **at, size_t size);
bool token_accept(const char **at, const char *token);
/* Returns NULL, or what is wrong. A number may come out infinite. */
const char *literal_read(const char **at, double *number);

bool starts_literal(const char *text);
