#include "tests/devices/formulas/oracle.h"

#include <float.h>
#include <math.h>

/* Below the first, floats may underflow. Past the second, products may overflow. */
#define TINY 1e-30
#define HUGE_FACTOR 1e6
/* Beyond this, the corners of the arguments' box do not bound a function within it. */
#define WIDEST_ERROR 0.02

static double distance(double a, double b)
{
    if (isnan(a) || isnan(b))
        return isnan(a) && isnan(b) ? 0 : INFINITY;
    return isinf(a) || isinf(b) ? INFINITY : fabs(a - b);
}

/* How far the value, the slopes and the piece stray at the corners of the box that the arguments lie in. */
static Tangent spread_around(Function function, const Estimate *const *arguments, Tangent centre)
{
    Tangent spread = {0};
    int count = argument_count(function);
    for (int corner = 0; corner < 1 << count; corner++) {
        double at[3] = {0};
        for (int k = 0; k < count; k++)
            at[k] = arguments[k]->value + (corner >> k & 1 ? 1 : -1) * arguments[k]->error;
        Tangent there = tangent_at(function, at);
        spread.value = fmax(spread.value, distance(there.value, centre.value));
        spread.piece = fmax(spread.piece, distance(there.piece, centre.piece));
        for (int k = 0; k < count; k++)
            spread.slopes[k] = fmax(spread.slopes[k], distance(there.slopes[k], centre.slopes[k]));
    }
    return spread;
}

static double rounding_error(const FunctionFacts *facts, double value, double spread)
{
    bool is_exact = facts->rounding < 1 && spread == 0 && (float)value == value;
    if (facts->rounding == 0 || is_exact || isnan(value))
        return 0;
    return facts->rounding * FLT_EPSILON * (fabs(value) + spread) + TINY;
}

/* The chain rule, for a factor that is known to within `error`. */
static void add_path(Slope *sum, Slope inner, double factor, double error)
{
    if (!inner.exists)
        return;
    sum->exists = true;
    sum->value += factor * inner.value;
    sum->size += fabs(factor) * inner.size;
    sum->error += (fabs(factor) + error) * inner.error + error * inner.size;
    if (!(fabs(factor) < HUGE_FACTOR))
        sum->error = INFINITY;
}

static Estimate estimate_branch(const Estimate *const *arguments)
{
    const Estimate *condition = arguments[1];
    bool holds = condition->value != 0;
    Estimate result = *arguments[holds ? 0 : 2];
    result.hides_nan = result.hides_nan || isnan(arguments[holds ? 2 : 0]->value);
    if (condition->error != 0 && !(fabs(condition->value) > condition->error))
        result.error = INFINITY;
    return result;
}

static Estimate estimate_call(Function function, const Estimate *const *arguments)
{
    const FunctionFacts *facts = &function_facts[function];
    int count = argument_count(function);
    double at[3] = {0};
    for (int k = 0; k < count; k++) {
        if (!isfinite(arguments[k]->error))
            return (Estimate){.error = INFINITY};
        at[k] = arguments[k]->value;
    }
    Tangent centre = tangent_at(function, at), spread = spread_around(function, arguments, centre);
    Estimate result = {centre.value,
                       .error = spread.value + rounding_error(facts, centre.value, spread.value)};
    if (spread.piece != 0 || result.error > WIDEST_ERROR || fabs(centre.value) > HUGE_FACTOR)
        result.error = INFINITY;
    for (int k = 0; k < count; k++) {
        /* A slope takes a few operations, and each of its paths is added to others. */
        double size = fabs(centre.slopes[k]) + facts->slope_scale;
        double error = spread.slopes[k] + (4 + 2 * facts->rounding) * FLT_EPSILON * size + TINY;
        for (int operand = 0; !facts->is_flat && operand < FLOAT_OPERANDS; operand++)
            add_path(&result.slopes[operand], arguments[k]->slopes[operand], centre.slopes[k],
                     isnan(centre.value + at[k]) ? INFINITY : error);
        result.hides_nan = result.hides_nan || arguments[k]->hides_nan;
    }
    return result;
}

Estimate estimate_formula(const RandomFormula *formula, const double operands[OPERAND_COUNT],
                          Estimate *estimates)
{
    for (int k = 0; k < formula->parts.count; k++) {
        const FormulaPart *part = &formula->parts.items[k];
        const Estimate *arguments[] = {&estimates[part->arguments[0]], &estimates[part->arguments[1]],
                                       &estimates[part->arguments[2]]};
        if (part->kind == PART_FUNCTION) {
            estimates[k] = part->function == F_IF ? estimate_branch(arguments)
                                                  : estimate_call(part->function, arguments);
        } else if (part->kind == PART_NUMBER) {
            estimates[k] = (Estimate){part->number, .error = fabs(part->number - (float)part->number)};
        } else {
            estimates[k] = (Estimate){.value = operands[part->operand]};
            if (part->operand < FLOAT_OPERANDS)
                estimates[k].slopes[part->operand] = (Slope){true, 1, .size = 1};
        }
    }
    return estimates[formula->parts.count - 1];
}
