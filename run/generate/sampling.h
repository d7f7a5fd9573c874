/* Choosing a token from its logits: greedy decoding, or temperature, top-k and nucleus sampling, which apply
 * in that order. */
#pragma once

#include "base/random.h"

typedef struct {
    double temperature; /* divides the logits; 0: greedy, always the likeliest token */
    int64_t top_k;      /* only this many of the likeliest may be chosen; 0: all */
    double top_p;       /* of those, only the fewest that have this share of the probability; 0 or 1: all */
} Sampling;

/* A pure function of its arguments. The logits are finite; of equal ones, the first ranks higher. */
int sample_token(Sampling sampling, const float *logits, int count, RandomKey draw);
