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

INLINE Floats power_of_two(Ints exponent)
{
    return (Floats)(((Words)exponent + 127) << 23);
}

/* ln 2 in two parts; the first is short, so its multiples are exact. */
#define LN2_HIGH 0x1.62ep-1F
#define LN2_LOW ((float)(M_LN2 - 0x1.62ep-1))

/* Cody-Waite range reduction: splits e^x into 2^exponent · (1 + result), for |x| up to about 100. */
INLINE Floats split_exponential(Floats x, Ints *exponent)
{
    static const float taylor[] = {1 / 5040.0F, 1 / 720.0F, 1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1};
    /* Adding 1.5 · 2^23 rounds to an integer, and leaves it in the low bits. */
    const float rounder = 0x1.8p23F;
    Floats rounded = x * (float)M_LOG2E + rounder, whole = rounded - rounder;
    *exponent = (Ints)((Words)rounded - (Words)splat(rounder));
    Floats rest = x - whole * LN2_HIGH - whole * LN2_LOW;
    return rest * polynomial(rest, taylor, COUNT_OF(taylor));
}

INLINE Floats exponential(Floats x)
{
    Ints exponent;
    Floats fraction = 1 + split_exponential(clamp(x, -105, 89), &exponent);
    /* In two steps, so that the result itself overflows or vanishes. */
    return fraction * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
}

INLINE Floats hyperbolic_tangent(Floats x)
{
    Ints exponent;
    Floats rest = split_exponential(2 * clamp(x, -10, 10), &exponent), power = power_of_two(exponent);
    Floats grown = power * rest + (power - 1); /* e^2x - 1, with all its digits near 0 */
    return grown / (grown + 2);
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
