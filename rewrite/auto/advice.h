/* What the user could change to make a run fit, or go faster. Each piece of advice has been planned, and seen
 * to do what it says, unless it says that it rests on the rough estimate. */
#pragma once

#include "rewrite/auto/choose.h"

/* For a scenario whose plan overflows. A line for each change that would do; never NULL. */
const char *advise_on_memory(Arena *arena, const Scenario *scenario, const Plan *plan, const Budget *budgets);

/* For a step that takes these seconds, in microbatches that `auto` did not pick. NULL unless others would be
 * much faster. */
const char *advise_on_microbatches(Arena *arena, const Scenario *scenario, double seconds);
