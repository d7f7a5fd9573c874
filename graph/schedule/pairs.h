/* For lifetimes.c: lifetimes that must share an offset. */
#pragma once

#include "graph/schedule/lifetimes.h"

bool has_pairs(const Lifetime *lifetimes, int count);

/* Makes one lifetime of each pair and of what fits between its two, and leaves the others of these unused.
 * Returns, by lifetime, the one whose offset it takes; that may be itself. */
const int *merge_pairs(Arena *arena, Lifetime *lifetimes, int count);
