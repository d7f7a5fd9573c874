/* Code generation for the accumulator machine of formula_jobs.h. */
#pragma once

#include "devices/cpu/jobs.h"
#include "graph/formula/formula.h"

/* Gives the job its steps and counts, in `arena`. The formula reads `input_count` inputs, and no
 * DFRUN_INDEX. Result 0 is stored last, so it may take an input's place. */
void generate_steps(Arena *arena, FormulaJob *job, const Formula *formula, int input_count);

/* The work at one position, as a multiple of moving a float. */
int64_t steps_cost(const FormulaJob *job);
