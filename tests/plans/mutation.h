/* Seeded damage to a rank's parts, as a faulty peer might send them. */
#pragma once

#include "tests/plans/plans.h"

/* A copy that shares nothing that mutate changes. */
Parts copy_parts(Arena *arena, Parts parts, int rank);

/* Changes one thing in one part, mostly to something plausible. */
void mutate(Arena *arena, Parts parts, uint64_t seed);

/* Gives one node of a sound part another op or input of the same form, and makes every node wait for the one
 * before. The result is often a sound part too, of a net that no model file describes. */
void rewire(Arena *arena, Plan *part, uint64_t seed);
