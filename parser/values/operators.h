/* The binary operators of expressions: their spelling, precedence and arithmetic. */
#pragma once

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
