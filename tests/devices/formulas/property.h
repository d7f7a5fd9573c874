/* The property that every back end must have: a random formula, read by the parser, differentiated and fused,
 * gives the oracle's values and gradients. */
#pragma once

#include "tests/devices/formulas/random_formula.h"
#include "tests/devices/runner.h"

/* For the seeds from 0; `count` is at least FORMULAS_FOR_ALL_FUNCTIONS. Also fails the test if too many
 * points had to be left out. */
void check_random_formulas(const Device *device, int count);
