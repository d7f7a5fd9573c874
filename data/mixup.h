/* Mixup (Zhang et al., 2018): a sample becomes λ times itself and 1 − λ times its partner, in every input.
 *
 * Classes cannot be blended, so a sample keeps its own with probability λ, and else takes its partner's. The
 * expected loss and gradient are then those of the blended label, whichever loss reads the class. */
#pragma once

#include "base/random.h"
#include "graph/data.h"

typedef struct {
    float share; /* λ */
    bool keeps_classes;
} Mixture;

/* The α that an input's `augment` gives, or 0. */
double mixup_alpha(const DataSpec *spec);

/* λ from Beta(α, α); a pure function of the key. */
Mixture draw_mixture(double alpha, RandomKey key);

/* Both samples are as the net sees them, in input_type(). */
void mix_samples(const InputSpec *input, Mixture mixture, void *restrict sample,
                 const void *restrict partner);
