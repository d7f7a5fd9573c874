/* Seeded damage to a rank's parts, as a faulty peer might send them. */
#pragma once

#include "tests/plans/plans.h"

/* A copy that shares nothing that mutate changes. */
Parts copy_parts(Arena *arena, Parts parts, int rank);

/* Changes one thing in one part, mostly to something plausible. */
void mutate(Arena *arena, Parts parts, uint64_t seed);
