/* The functions and operators of formulas, written down again from dfrun(5). Nothing in this folder uses
 * graph/formula/, which it judges. */
#pragma once

#include <stdbool.h>

/* clang-format off */
typedef enum {
    F_NEGATE, F_PLUS, F_NOT, F_ABS, F_SIGN, F_FLOOR, F_EXP, F_EXPM1, F_LOG, F_LOG1P, F_SQRT, F_RSQRT,
    F_SIN, F_COS, F_TANH, F_ERF, F_SIGMOID, F_SOFTPLUS, F_RELU,
    F_ADD, F_SUBTRACT, F_MULTIPLY, F_DIVIDE, F_FLOOR_DIVIDE, F_MODULO, F_POWER, F_MIN, F_MAX,
    F_LESS, F_LESS_EQUAL, F_GREATER, F_GREATER_EQUAL, F_EQUAL, F_NOT_EQUAL, F_AND, F_OR,
    F_BETWEEN, F_CLAMP, F_IF,
    FUNCTION_COUNT,
} Function;

/* How tightly text binds, as in Python. */
typedef enum {
    BINDS_IF, BINDS_OR, BINDS_AND, BINDS_NOT, BINDS_COMPARISON, BINDS_SUM, BINDS_PRODUCT, BINDS_SIGN,
    BINDS_POWER, BINDS_ATOM,
} Binding;
/* clang-format on */

typedef struct {
    const char *spelling; /* with @ for each argument */
    Binding binds;
    Binding needs[3]; /* an argument that binds less is put in brackets */
    /* The error that floats may add, in units of FLT_EPSILON times the result. 0: none. Below 1: none if the
     * arguments are exact and a float holds the result. */
    double rounding;
    double slope_scale;  /* added to the size of a slope that comes from a difference, such as 1 - y² */
    bool is_flat;        /* no gradient passes */
    bool needs_positive; /* its first argument, or it gives NaN half the time */
} FunctionFacts;

extern const FunctionFacts function_facts[FUNCTION_COUNT];

static inline int argument_count(Function function)
{
    if (function >= F_BETWEEN)
        return 3;
    return function >= F_ADD ? 2 : 1;
}

/* A function at one point. */
typedef struct {
    double value, slopes[3];
    double piece; /* the function is smooth between two points that have the same */
} Tangent;

/* At a kink, the slopes are PyTorch's. Of F_IF, only the piece means anything. */
Tangent tangent_at(Function function, const double arguments[3]);
