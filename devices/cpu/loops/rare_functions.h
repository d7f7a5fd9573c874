/* The functions that only formulas call, good to a few units in the last place over the whole range of
 * floats, and with C's special values. Denormal numbers count as zero. */
#pragma once

#include "devices/cpu/loops/functions.h"

INLINE Floats exponential_minus_one(Floats x)
{
    Floats exponent, rest = split_exponential(clamp(x, -20, 89), &exponent);
    Floats half = times_power_of_two(splat(0.5F), exponent);
    return choose(absolute(x) < 0x1p-30F, x, 2 * (half * rest + (half - 0.5F)));
}

/* Splits a positive x into 2^exponent · result, with the result between √½ and √2. */
INLINE Floats split_logarithm(Floats x, Floats *exponent)
{
    Ints whole = (Ints)((Words)x - (Words)splat((float)M_SQRT1_2)) >> 23;
    *exponent = __builtin_convertvector(whole, Floats);
    return (Floats)((Words)x - ((Words)whole << 23));
}

INLINE Mask is_positive_and_finite(Floats x)
{
    return (x > 0) & (x < INFINITY);
}

/* Of the other x. */
INLINE Floats special_logarithm(Floats x)
{
    return choose(x == 0, splat(-INFINITY), choose(x < 0, splat(NAN), x));
}

INLINE Floats logarithm(Floats x)
{
    Floats exponent, fraction = split_logarithm(x, &exponent);
    Floats ordinary = exponent * LN2_HIGH + (exponent * LN2_LOW + log_one_plus(fraction - 1));
    return choose(is_positive_and_finite(x), ordinary, special_logarithm(x));
}

/* Corrected by what rounding 1 + x has lost. */
INLINE Floats logarithm_of_one_plus(Floats x)
{
    Floats sum = 1 + x;
    return choose(sum == 1, x, logarithm(sum) + keep(is_positive_and_finite(sum), (x - (sum - 1)) / sum));
}

INLINE Floats softplus(Floats x)
{
    return relu(x) + log_one_plus(exponential(-absolute(x)));
}

INLINE Floats error_function(Floats x)
{
    static const float above[] = {2.05008587e-6F, 2.84883427e-4F, 3.76564008e-3F,
                                  0.0527487956F,  0.190406978F,   1.12837911F};
    static const float below[] = {3.80917372e-5F, 1.16254145e-3F, 0.0149692632F,
                                  0.11410933F,    0.502076507F,   1};
    return levelling_fraction(x, 4.125F, above, below, COUNT_OF(above));
}

/* Cody-Waite range reduction in doubles, by a π/2 whose first part has 33 bits. That serves for 2^20 quarter
 * turns; further out, the C library does. */
INLINE Floats sine_or_cosine(Floats x, bool is_cosine)
{
    static const float odd[] = {1 / 362880.0F, -1 / 5040.0F, 1 / 120.0F, -1 / 6.0F};
    static const float even[] = {-1 / 3628800.0F, 1 / 40320.0F, -1 / 720.0F, 1 / 24.0F, -0.5F, 1};
    const double rounder = 0x1.8p52, high = 0x1.921fb544p0, low = 0x1.0b4611a626331p-34;
    Mask is_far = ~(absolute(x) < 0x1p20F);
    Doubles wide = TO_DOUBLES(keep(~is_far, x)), turns = wide * M_2_PI + rounder - rounder;
    Floats rest = TO_FLOATS(wide - turns * high - turns * low), square = rest * rest;
    Ints quadrant = __builtin_convertvector(turns, Ints) + (is_cosine ? 1 : 0);
    Floats y = choose((quadrant & 1) != 0, polynomial(square, even, COUNT_OF(even)),
                      rest + rest * square * polynomial(square, odd, COUNT_OF(odd)));
    y = choose((quadrant & 2) != 0, -y, y);
    if (any_lane(is_far))
        for (int lane = 0; lane < LANES; lane++)
            if (is_far[lane])
                y[lane] = is_cosine ? cosf(x[lane]) : sinf(x[lane]);
    return is_cosine ? y : choose(x == 0, x, y);
}

static float exact_modulo(double a, double b)
{
    double rest = fmod(a, b);
    return (float)(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest);
}

/* With a quotient under 2^22, the remainder is exact in doubles; and unless b is tiny, it is not denormal. */
INLINE Floats modulo(Floats a, Floats b)
{
    Mask is_far = ~((absolute(a) < absolute(b) * 0x1p22F) & is_positive_and_finite(absolute(b) - 0x1p-100F));
    Doubles dividend = TO_DOUBLES(keep(~is_far, a)), divisor = TO_DOUBLES(choose(is_far, splat(1), b));
    /* By way of floats, since gcc 12 at -O1 crashes on widening 16 integers to doubles. */
    Floats whole = __builtin_convertvector(__builtin_convertvector(dividend / divisor, Ints), Floats);
    Floats rest = TO_FLOATS(dividend - TO_DOUBLES(whole) * divisor);
    rest = choose((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest);
    if (any_lane(is_far))
        for (int lane = 0; lane < LANES; lane++)
            if (is_far[lane])
                rest[lane] = exact_modulo(a[lane], b[lane]);
    return with_sign_of(b, rest);
}

/* e^(b · log a) for an a that is not negative. In doubles, so that a power that a float can hold is exact. */
INLINE Floats power_of_magnitude(Floats a, Floats b)
{
    Floats exponent, fraction = split_logarithm(a, &exponent);
    Doubles ratio = TO_DOUBLES(fraction - 1) / (TO_DOUBLES(fraction) + 1), square = ratio * ratio;
    Doubles series = {0}, grown = {0};
    UNROLLED
    for (int k = 11; k > 0; k -= 2)
        series = series * square + 2.0 / k;
    Doubles product = (TO_DOUBLES(exponent) * M_LN2 + ratio * series) * TO_DOUBLES(b);

    Floats rough = choose(is_positive_and_finite(a), TO_FLOATS(product), special_logarithm(a) * b);
    exponent = rough * (float)M_LOG2E + ROUNDER - ROUNDER;
    Doubles rest = product - TO_DOUBLES(exponent) * M_LN2;
    UNROLLED
    for (int k = 9; k > 0; k--)
        grown = (grown + 1) * (rest * (1.0 / k));
    Floats beyond = keep(~(rough < 0), rough * INFINITY);
    return choose(absolute(rough) < 128, times_power_of_two(TO_FLOATS(grown + 1), exponent), beyond);
}

INLINE Floats power(Floats a, Floats b)
{
    Mask is_whole = round_down(b) == b, is_odd = is_whole & (round_down(0.5F * b) != 0.5F * b);
    Floats y = choose((absolute(a) == 1) & ~is_nan(b), splat(1), power_of_magnitude(absolute(a), b));
    y = choose(is_odd, with_sign_of(a, y), y);
    y = choose(is_positive_and_finite(-a) & ~is_whole, splat(NAN), y);
    return choose((b == 0) | (a == 1), splat(1), y);
}
