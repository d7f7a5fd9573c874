/* What `check` finds, in a few lines: whether the plan fits, on what placement, and how long a step takes. */
#pragma once

#include "rewrite/budget.h"
#include "run/setup.h"

typedef struct {
    bool is_within_limits; /* those that were given, if any */
    double most_bytes;     /* on any device */
    StepEstimate estimate; /* its seconds are NaN without speeds, and its memory infinite without a limit */
} Verdict;

/* Of the setup's main plan. */
Verdict reach_verdict(const Setup *setup, const Budget *budgets, bool is_within_limits);
/* Also in the memory that the devices were found to have. */
bool verdict_fits(Verdict verdict);
void describe_verdict(Text *out, Setup *setup, Verdict verdict);
