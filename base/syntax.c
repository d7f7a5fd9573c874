#include "base/syntax.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const OperatorSyntax operators[OPERATOR_COUNT] = {
    [OR] = {"or", LEVEL_OR},
    [AND] = {"and", LEVEL_AND},
    [EQUAL] = {"==", LEVEL_COMPARISON},
    [NOT_EQUAL] = {"!=", LEVEL_COMPARISON},
    [LESS_EQUAL] = {"<=", LEVEL_COMPARISON},
    [GREATER_EQUAL] = {">=", LEVEL_COMPARISON},
    [LESS] = {"<", LEVEL_COMPARISON},
    [GREATER] = {">", LEVEL_COMPARISON},
    [PLUS] = {"+", LEVEL_SUM},
    [MINUS] = {"-", LEVEL_SUM},
    [POWER] = {"**", LEVEL_POWER},
    [TIMES] = {"*", LEVEL_PRODUCT},
    [FLOOR_DIVIDE] = {"//", LEVEL_PRODUCT},
    [DIVIDE] = {"/", LEVEL_PRODUCT},
    [MODULO] = {"%", LEVEL_PRODUCT},
};

/* The remainder takes the divisor's sign. */
static double modulo(double a, double b)
{
    double rest = fmod(a, b);
    if (rest == 0)
        return copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

double operator_apply(Operator operation, double a, double b)
{
    switch (operation) {
    case EQUAL: return a == b;
    case NOT_EQUAL: return a != b;
    case LESS_EQUAL: return a <= b;
    case GREATER_EQUAL: return a >= b;
    case LESS: return a < b;
    case GREATER: return a > b;
    case PLUS: return a + b;
    case MINUS: return a - b;
    case POWER: return pow(a, b);
    case TIMES: return a * b;
    case FLOOR_DIVIDE: return round((a - modulo(a, b)) / b);
    case DIVIDE: return a / b;
    default: return modulo(a, b);
    }
}

size_t word_length(const char *text)
{
    const char *at = text;
    while ((*at >= 'a' && *at <= 'z') || (*at >= 'A' && *at <= 'Z') || (*at >= '0' && *at <= '9') ||
           *at == '_')
        at++;
    return (size_t)(at - text);
}

static bool looks_at(const char *text, const char *token)
{
    if (*text != *token)
        return false;
    size_t size = strlen(token);
    return !strncmp(text, token, size) && !(word_length(token) && word_length(text + size));
}

bool is_keyword(const char *word, size_t size)
{
    static const char *const keywords[] = {"and", "or", "not", "if", "else"};
    for (int k = 0; k < COUNT_OF(keywords); k++)
        if (size == strlen(keywords[k]) && !strncmp(word, keywords[k], size))
            return true;
    return false;
}

void token_skip(const char **at, size_t size)
{
    for (*at += size; isspace((unsigned char)**at);)
        ++*at;
}

bool token_accept(const char **at, const char *token)
{
    bool is_there = looks_at(*at, token);
    if (is_there)
        token_skip(at, strlen(token));
    return is_there;
}

Operator operator_at(const char *text)
{
    Operator operation = 0;
    while (operation < OPERATOR_COUNT && !looks_at(text, operators[operation].spelling))
        operation++;
    return operation;
}

/* What people bring from other languages. */
static const struct {
    char character;
    const char *advice;
} foreign_operators[] = {
    {'^', "a power is written **"},
    {'&', "write 'and'"},
    {'|', "write 'or'"},
    {'!', "write 'not'"},
    {'?', "write 'A if CONDITION else B'"},
    {'=', "equality is written =="},
    {',', "a list needs brackets, and a fraction a point"},
};

const char *foreign_operator_advice(char character)
{
    for (int k = 0; k < COUNT_OF(foreign_operators); k++)
        if (character == foreign_operators[k].character)
            return foreign_operators[k].advice;
    return NULL;
}

bool starts_literal(const char *text)
{
    return isdigit((unsigned char)text[*text == '.']);
}

/* Digits, with single underscores between them. */
static const char *skip_digits(const char *at)
{
    while (isdigit((unsigned char)*at))
        at += at[1] == '_' && isdigit((unsigned char)at[2]) ? 2 : 1;
    return at;
}

const char *literal_read(const char **at, double *number)
{
    const char *start = *at, *end = skip_digits(start);
    if (*end == '.')
        end = skip_digits(end + 1);
    if (*end == 'e' || *end == 'E') {
        const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
        end = isdigit((unsigned char)*exponent) ? skip_digits(exponent) : end;
    }
    size_t excess = word_length(end), size = 0;
    token_skip(at, (size_t)(end - start) + excess);
    if (excess)
        return "this is not a number";

    char digits[512];
    if (end - start >= (ptrdiff_t)sizeof digits)
        return "this number is past the limit of 511 characters";
    for (const char *next = start; next < end; next++)
        if (*next != '_')
            digits[size++] = *next;
    digits[size] = '\0';
    *number = strtod(digits, NULL);
    return NULL;
}
