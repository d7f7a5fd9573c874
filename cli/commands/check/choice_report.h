/* What `strategy: auto` weighed, and why one placement won. */
#pragma once

#include "base/json.h"
#include "run/setup.h"

/* Nothing if it had no choice to make. If it `folds`, only the few placements that matter most. */
void describe_choice(Text *out, Setup *setup, bool folds);
/* For a setup that has one. */
Json *choice_to_json(const Setup *setup);

/* "0.43 ms", "1,073 ms" */
Label format_step(double seconds);
