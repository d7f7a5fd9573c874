/* How a net's scores compare with their baselines, for people. */
#pragma once

#include "run/infer/baselines.h"

/* A table, and a line on the scores in which the net is no better. Nothing without comparisons. */
void describe_comparisons(Text *out, ComparisonVec comparisons);
/* Only those scores, as a note. */
void note_unbeaten_baselines(const Notes *notes, ComparisonVec comparisons);
