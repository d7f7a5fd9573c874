#include "tests/devices/formulas/functions.h"

#include <math.h>

/* OpenCL allows 16 units in the last place for the worst of its functions. */
#define LIBRARY .rounding = 16
#define CALL(name) name "(@)", BINDS_ATOM
#define LEFT_TO_RIGHT(sign, level)                                                                           \
    "@ " sign " @", level,                                                                                   \
    {                                                                                                        \
        level, (level) + 1                                                                                   \
    }
#define COMPARISON(sign) "@ " sign " @", BINDS_COMPARISON, {BINDS_SUM, BINDS_SUM}, .is_flat = true

const FunctionFacts function_facts[FUNCTION_COUNT] = {
    [F_NEGATE] = {"-@", BINDS_SIGN, .needs = {BINDS_SIGN}},
    [F_PLUS] = {"+@", BINDS_SIGN, .needs = {BINDS_SIGN}},
    [F_NOT] = {"not @", BINDS_NOT, {BINDS_NOT}, .is_flat = true},
    [F_ABS] = {CALL("abs"), .rounding = 0},
    [F_SIGN] = {CALL("sign"), .is_flat = true},
    [F_FLOOR] = {CALL("floor"), .is_flat = true},
    [F_EXP] = {CALL("exp"), LIBRARY},
    [F_EXPM1] = {CALL("expm1"), LIBRARY},
    [F_LOG] = {CALL("log"), LIBRARY, .needs_positive = true},
    [F_LOG1P] = {CALL("log1p"), LIBRARY},
    [F_SQRT] = {CALL("sqrt"), .rounding = 4, .needs_positive = true},
    [F_RSQRT] = {CALL("rsqrt"), .rounding = 4, .needs_positive = true},
    [F_SIN] = {CALL("sin"), LIBRARY},
    [F_COS] = {CALL("cos"), LIBRARY},
    [F_TANH] = {CALL("tanh"), LIBRARY, .slope_scale = 1},
    [F_ERF] = {CALL("erf"), LIBRARY},
    [F_SIGMOID] = {CALL("sigmoid"), LIBRARY, .slope_scale = 1},
    [F_SOFTPLUS] = {CALL("softplus"), LIBRARY},
    [F_RELU] = {CALL("relu"), .rounding = 0},
    [F_ADD] = {LEFT_TO_RIGHT("+", BINDS_SUM), .rounding = 0.5},
    [F_SUBTRACT] = {LEFT_TO_RIGHT("-", BINDS_SUM), .rounding = 0.5},
    [F_MULTIPLY] = {LEFT_TO_RIGHT("*", BINDS_PRODUCT), .rounding = 0.5},
    [F_DIVIDE] = {LEFT_TO_RIGHT("/", BINDS_PRODUCT), .rounding = 4},
    [F_FLOOR_DIVIDE] = {LEFT_TO_RIGHT("//", BINDS_PRODUCT), .is_flat = true},
    [F_MODULO] = {LEFT_TO_RIGHT("%", BINDS_PRODUCT), .rounding = 0.5},
    [F_POWER] = {"@ ** @", BINDS_POWER, {BINDS_ATOM, BINDS_SIGN}, LIBRARY, .needs_positive = true},
    [F_MIN] = {"min(@, @)", BINDS_ATOM, .rounding = 0},
    [F_MAX] = {"max(@, @)", BINDS_ATOM, .rounding = 0},
    [F_LESS] = {COMPARISON("<")},
    [F_LESS_EQUAL] = {COMPARISON("<=")},
    [F_GREATER] = {COMPARISON(">")},
    [F_GREATER_EQUAL] = {COMPARISON(">=")},
    [F_EQUAL] = {COMPARISON("==")},
    [F_NOT_EQUAL] = {COMPARISON("!=")},
    [F_AND] = {LEFT_TO_RIGHT("and", BINDS_AND), .is_flat = true},
    [F_OR] = {LEFT_TO_RIGHT("or", BINDS_OR), .is_flat = true},
    [F_BETWEEN] = {"@ < @ <= @", BINDS_COMPARISON, {BINDS_SUM, BINDS_SUM, BINDS_SUM}, .is_flat = true},
    [F_CLAMP] = {"clamp(@, @, @)", BINDS_ATOM, .rounding = 0},
    [F_IF] = {"@ if @ else @", BINDS_IF, .needs = {BINDS_OR, BINDS_OR, BINDS_IF}},
};

static double side_of(double a, double b)
{
    return (a > b) - (a < b);
}

static Tangent smooth(double value, double slope)
{
    return (Tangent){value, {slope}, 0};
}

static Tangent flat(double value, double piece)
{
    return (Tangent){value, .piece = piece};
}

static Tangent unary_tangent(Function function, double a)
{
    double side = side_of(a, 0), sigmoid = 1 / (1 + exp(-a));
    switch (function) {
    case F_NEGATE: return smooth(-a, -1);
    case F_NOT: return flat(a == 0, side);
    case F_ABS: return (Tangent){fabs(a), {side}, side};
    case F_SIGN: return flat(isnan(a) ? a : side, side);
    case F_FLOOR: return flat(floor(a), floor(a));
    case F_EXP: return smooth(exp(a), exp(a));
    case F_EXPM1: return smooth(expm1(a), exp(a));
    case F_LOG: return smooth(log(a), 1 / a);
    case F_LOG1P: return smooth(log1p(a), 1 / (1 + a));
    case F_SQRT: return smooth(sqrt(a), 0.5 / sqrt(a));
    case F_RSQRT: return smooth(1 / sqrt(a), -0.5 / (a * sqrt(a)));
    case F_SIN: return smooth(sin(a), cos(a));
    case F_COS: return smooth(cos(a), -sin(a));
    case F_TANH: return smooth(tanh(a), 1 / (cosh(a) * cosh(a)));
    case F_ERF: return smooth(erf(a), 2 / sqrt(M_PI) * exp(-a * a));
    case F_SIGMOID: return smooth(sigmoid, sigmoid / (1 + exp(a)));
    case F_SOFTPLUS: return smooth(a > 40 ? a : log1p(exp(a)), sigmoid);
    case F_RELU: return (Tangent){a < 0 ? 0 : a, {a > 0}, side};
    default: return smooth(a, 1);
    }
}

/* `side` is 1 where a wins, and -1 where b does. */
static Tangent extreme(double a, double b, double side)
{
    double winner = side > 0 ? a : b;
    return (Tangent){isnan(a + b) ? NAN : winner, {(1 + side) / 2, (1 - side) / 2}, side};
}

/* A negative base has a power only where the exponent is whole. */
static Tangent power(double a, double b)
{
    double piece = a < 0 ? floor(b) + ceil(b) : 0.5 + side_of(a, 0);
    return (Tangent){pow(a, b), {b * pow(a, b - 1), pow(a, b) * log(a)}, piece};
}

static Tangent binary_tangent(Function function, double a, double b)
{
    double side = side_of(a, b), quotient = floor(a / b), period = quotient + side_of(b, 0) / 4;
    double signs = 3 * side_of(a, 0) + side_of(b, 0);
    switch (function) {
    case F_ADD: return (Tangent){a + b, {1, 1}, 0};
    case F_SUBTRACT: return (Tangent){a - b, {1, -1}, 0};
    case F_MULTIPLY: return (Tangent){a * b, {b, a}, 0};
    case F_DIVIDE: return (Tangent){a / b, {1 / b, -a / (b * b)}, side_of(b, 0)};
    case F_FLOOR_DIVIDE: return flat(quotient, period);
    case F_MODULO: return (Tangent){a - b * quotient, {1, -quotient}, period};
    case F_POWER: return power(a, b);
    case F_MIN: return extreme(a, b, -side);
    case F_MAX: return extreme(a, b, side);
    case F_LESS: return flat(a < b, side);
    case F_LESS_EQUAL: return flat(a <= b, side);
    case F_GREATER: return flat(a > b, side);
    case F_GREATER_EQUAL: return flat(a >= b, side);
    case F_EQUAL: return flat(a == b, side);
    case F_NOT_EQUAL: return flat(a != b, side);
    case F_AND: return flat(a != 0 && b != 0, signs);
    default: return flat(a != 0 || b != 0, signs);
    }
}

/* The bounds themselves pass x's gradient, and `high` wins over `low`. */
static Tangent clamp(const double *arguments)
{
    double x = arguments[0], low = arguments[1], high = arguments[2];
    int chosen = x < low ? 1 : 0;
    chosen = arguments[chosen] > high ? 2 : chosen;
    Tangent tangent = {isnan(x + low + high) ? NAN : arguments[chosen], .piece = chosen};
    tangent.slopes[chosen] = 1;
    return tangent;
}

Tangent tangent_at(Function function, const double arguments[3])
{
    double a = arguments[0], b = arguments[1], c = arguments[2];
    switch (function) {
    case F_BETWEEN: return flat(a < b && b <= c, 3 * side_of(a, b) + side_of(b, c));
    case F_CLAMP: return clamp(arguments);
    case F_IF: return flat(0, side_of(b, 0));
    default: return function < F_ADD ? unary_tangent(function, a) : binary_tangent(function, a, b);
    }
}
