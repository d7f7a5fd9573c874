/* What a net that ignores its features would score: the constant answer that suits the eval split best. It
 * follows from that split's targets alone, so it needs no plan and no training data. */
#pragma once

#include "run/setup.h"

typedef struct {
    double score;       /* NaN: there is none, as for a target that the net computes */
    const char *answer; /* such as "the median, 140.5" */
} TrivialGuess;

/* By layer, in the setup's arena. Blocks while it reads the targets, with up to `threads` (0: one for each
 * core). NULL on failure. */
const TrivialGuess *find_trivial_guesses(Setup *setup, int threads, Error *error);
