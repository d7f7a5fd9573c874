#include "data/mixup.h"

#include <math.h>
#include <string.h>

#include "base/scalar.h"

enum { DRAW_OWN, DRAW_PARTNER, DRAW_CLASSES };

double mixup_alpha(const DataSpec *spec)
{
    vec_each (const InputSpec, input, spec->inputs)
        if (input->augment.mixup > 0)
            return input->augment.mixup;
    return 0;
}

static double log_uniform(RandomKey key, uint64_t index)
{
    return log(1.0 - random_uniform(key, index));
}

/* Marsaglia and Tsang's method for Gamma(α + 1), times U^(1/α). As a logarithm, since a small α underflows.
 */
static double draw_log_gamma(double alpha, RandomKey key)
{
    double d = alpha + 2.0 / 3;
    for (uint64_t attempt = 1;; attempt++) {
        double x = random_normal(mix64(key), attempt), root = 1 + x / sqrt(9 * d), v = root * root * root;
        if (v > 0 && log_uniform(key, attempt) < x * x / 2 + d * (1 - v + log(v)))
            return log(d * v) + log_uniform(key, 0) / fmax(alpha, 1e-300);
    }
}

Mixture draw_mixture(double alpha, RandomKey key)
{
    double own = draw_log_gamma(alpha, random_split(key, DRAW_OWN));
    double partner = draw_log_gamma(alpha, random_split(key, DRAW_PARTNER));
    float share = (float)(1 / (1 + exp(partner - own)));
    return (Mixture){share, random_uniform(key, DRAW_CLASSES) < share};
}

static void blend(float *restrict own, const float *restrict other, int64_t count, float share)
{
    /* In this form, two equal values give just that value. */
    VECTOR_LOOP(k, count, own[k] = other[k] + share * (own[k] - other[k]));
}

void mix_samples(const InputSpec *input, Mixture mixture, void *restrict sample, const void *restrict partner)
{
    int64_t count = shape_elements(input->shape);
    if (!input->classes)
        blend(sample, partner, count, mixture.share);
    else if (!mixture.keeps_classes)
        memcpy(sample, partner, count * sizeof(int32_t));
}
