#include "parser/values/operators.h"

#include <math.h>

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
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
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
