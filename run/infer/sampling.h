/* Choosing a token from its logits: greedy decoding, or temperature and top-k sampling. */
#pragma once

#include "base/random.h"

typedef struct {
    double temperature; /* divides the logits; 0: greedy, always the likeliest token */
    int64_t top_k;      /* only this many of the likeliest may be chosen; 0: all */
} Sampling;

/* A pure function of its arguments. The logits are finite; of equal ones, the first ranks higher. */
int sample_token(Sampling sampling, const float *logits, int count, RandomKey draw);
