/* Elementary functions of vectors, good to a few units in the last place. A NaN gives a NaN. */
#pragma once

#include "devices/cpu/loops/vector.h"

INLINE Floats relu(Floats x)
{
    return at_least(splat(0), x);
}

INLINE Floats absolute(Floats x)
{
    return (Floats)((Ints)x & INT32_MAX);
}

INLINE Floats with_sign_of(Floats sign, Floats magnitude)
{
    return (Floats)(((Ints)sign & INT32_MIN) | ((Ints)magnitude & INT32_MAX));
}

INLINE Mask is_nan(Floats x)
{
    return x != x; /* NOLINT(misc-redundant-expression) */
}

INLINE Floats maximum(Floats a, Floats b)
{
    return choose(is_nan(a), a, at_least(a, b));
}

INLINE Floats clamp(Floats x, float low, float high)
{
    return at_most(splat(high), at_least(splat(low), x));
}

/* Horner's method. The highest power's coefficient comes first. */
INLINE Floats polynomial(Floats x, const float *coefficients, int count)
{
    Floats sum = splat(coefficients[0]);
    UNROLLED
    for (int k = 1; k < count; k++)
        sum = sum * x + coefficients[k];
    return sum;
}

/* ln 2 in two parts; the first is short, so its multiples are exact. */
#define LN2_HIGH 0x1.62ep-1F
#define LN2_LOW ((float)(M_LN2 - 0x1.62ep-1))

/* Cody-Waite range reduction: splits e^x into 2^exponent · (1 + result), for |x| up to about 100. The
 * polynomial is a minimax fit. */
INLINE Floats split_exponential(Floats x, Floats *exponent)
{
    static const float fit[] = {1.38144335e-3F, 8.36879667e-3F, 0.0416683964F, 0.166665196F, 0.49999994F, 1};
    *exponent = x * (float)M_LOG2E + ROUNDER - ROUNDER;
    Floats rest = x - *exponent * LN2_HIGH - *exponent * LN2_LOW;
    return rest * polynomial(rest, fit, COUNT_OF(fit));
}

INLINE Floats exponential(Floats x)
{
    Floats exponent, fraction = 1 + split_exponential(clamp(x, -105, 89), &exponent);
    return times_power_of_two(fraction, exponent);
}

/* x · above(x²) / below(x²), for an odd function that levels off at 1. The fits are minimax ones, with
 * relative errors of 2e-8, and have passed 1 by the `limit`. */
INLINE Floats levelling_fraction(Floats x, float limit, const float *above, const float *below, int count)
{
    x = clamp(x, -limit, limit);
    return clamp(x * polynomial(x * x, above, count) / polynomial(x * x, below, count), -1, 1);
}

INLINE Floats hyperbolic_tangent(Floats x)
{
    static const float above[] = {1.33191049e-8F, 2.05835076e-5F, 3.49403638e-3F, 0.133797199F, 1};
    static const float below[] = {7.76203365e-7F, 3.28309572e-4F, 0.0258710794F, 0.467130333F, 1};
    return levelling_fraction(x, 9.75F, above, below, COUNT_OF(above));
}

INLINE Floats sigmoid(Floats x)
{
    return 1 / (1 + exponential(-x));
}

/* log(1 + x) for x in [-1/2, 1], as 2 atanh(x / (2 + x)). */
INLINE Floats log_one_plus(Floats x)
{
    static const float series[] = {2 / 13.0F, 2 / 11.0F, 2 / 9.0F, 2 / 7.0F, 2 / 5.0F, 2 / 3.0F, 2};
    Floats ratio = x / (2 + x);
    return ratio * polynomial(ratio * ratio, series, COUNT_OF(series));
}
