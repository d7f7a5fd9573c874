/* A formula's value and gradient in doubles, by dual numbers, with a running bound on the error that floats
 * may make. The bound follows the formula's conditioning at that point. It is not finite where floats may
 * land on the other side of a kink or a pole, or where a slope does not exist. */
#pragma once

#include "tests/devices/formulas/random_formula.h"

/* The derivative by one operand, which is a sum of products over the paths to it. */
typedef struct {
    bool exists; /* there is such a path */
    double value, error;
    double size; /* the sum of the products' sizes, since a back end adds them in another order */
} Slope;

typedef struct {
    double value, error; /* a NaN with an error of 0 is certain */
    Slope slopes[FLOAT_OPERANDS];
    bool hides_nan; /* in a branch that is not taken */
} Estimate;

/* `estimates` has room for each part. Returns that of the whole. */
Estimate estimate_formula(const RandomFormula *formula, const double operands[OPERAND_COUNT],
                          Estimate *estimates);
