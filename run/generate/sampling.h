/* Choosing a token from its logits: greedy decoding, or temperature, top-k and nucleus sampling, which apply
 * in that order, after any repetition penalty. */
#pragma once

#include "base/random.h"

typedef struct {
    double temperature; /* divides the logits; 0: greedy, always the likeliest token */
    int64_t top_k;      /* only this many of the likeliest may be chosen; 0: all */
    double top_p;       /* of those, only the fewest that have this share of the probability; 0 or 1: all */
    double repetition_penalty; /* for penalize_repeats; 0 or 1: none */
} Sampling;

/* Copies `count` logits, but those of the tokens in `text` are divided by the penalty, or multiplied where
 * they are negative, however often they occur. They stay finite. */
void penalize_repeats(double penalty, const int32_t *text, int64_t length, const float *logits, int count,
                      float *penalized);

/* A pure function of its arguments. The logits are finite; of equal ones, the first ranks higher. */
int sample_token(Sampling sampling, const float *logits, int count, RandomKey draw);
