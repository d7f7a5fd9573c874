#include "run/generate/sampling.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"

typedef struct {
    int token;
    float logit;
} RankedToken;

typedef struct {
    const float *logits;
    int count;
    float highest;
    double temperature;
} Distribution;

/* In lanes, so that the loop vectorises. */
static float highest_of(const float *logits, int count)
{
    enum { LANES = 16 };
    float lanes[LANES], highest = logits[0];
    for (int k = 0; k < LANES; k++)
        lanes[k] = highest;
    int first = 0;
    for (; first + LANES <= count; first += LANES)
        for (int k = 0; k < LANES; k++)
            lanes[k] = logits[first + k] > lanes[k] ? logits[first + k] : lanes[k];
    for (int k = 0; k < LANES; k++)
        highest = fmaxf(highest, lanes[k]);
    for (; first < count; first++)
        highest = fmaxf(highest, logits[first]);
    return highest;
}

static int likeliest_token(Distribution all)
{
    int token = 0;
    while (all.logits[token] < all.highest)
        token++;
    return token;
}

static double weight_of(Distribution all, float logit)
{
    return expf((float)(((double)logit - all.highest) / all.temperature));
}

static double total_weight(Distribution all)
{
    double total = 0;
    for (int k = 0; k < all.count; k++)
        total += weight_of(all, all.logits[k]);
    return total;
}

static int compare_likeliest_first(const void *a, const void *b)
{
    const RankedToken *left = a, *right = b;
    if (left->logit > right->logit)
        return -1;
    if (left->logit < right->logit)
        return 1;
    return left->token - right->token;
}

/* The `wanted` likeliest, in order, for the caller to free. Whenever twice as many have been gathered, the
 * worse half goes and the bar rises, so that few tokens are ever sorted. */
static RankedToken *select_likeliest(Distribution all, int wanted)
{
    RankedToken *ranked = allocate(2 * (size_t)wanted, sizeof *ranked);
    float bar = -INFINITY;
    size_t found = 0;
    for (int token = 0; token < all.count; token++) {
        if (all.logits[token] <= bar)
            continue;
        ranked[found++] = (RankedToken){token, all.logits[token]};
        if (found == 2 * (size_t)wanted) {
            qsort(ranked, found, sizeof *ranked, compare_likeliest_first);
            found = (size_t)wanted;
            bar = ranked[found - 1].logit;
        }
    }
    qsort(ranked, found, sizeof *ranked, compare_likeliest_first);
    return ranked;
}

/* Adds up weights from the likeliest on, until they pass `enough`. Returns how many that took, or `count`. */
static int accumulate(Distribution all, const RankedToken *ranked, int count, double enough, double *sum)
{
    int taken = 0;
    *sum = 0;
    while (taken < count && *sum <= enough)
        *sum += weight_of(all, ranked[taken++].logit);
    return taken;
}

static int draw_from_all(Distribution all, double uniform)
{
    double threshold = uniform * total_weight(all), sum = 0;
    for (int token = 0; token < all.count; token++) {
        sum += weight_of(all, all.logits[token]);
        if (sum > threshold)
            return token;
    }
    return likeliest_token(all);
}

/* A nucleus is mostly small, so without top-k the search for it starts among a few, and widens. */
static int draw_from_likeliest(Distribution all, int top_k, double top_p, double uniform)
{
    enum { FIRST_GUESS = 64, WIDENING = 16 };
    int count = top_k ? top_k : (int)min_i64(FIRST_GUESS, all.count);
    RankedToken *ranked = select_likeliest(all, count);
    double total = top_k ? 0 : total_weight(all), kept;
    if (top_k)
        accumulate(all, ranked, count, INFINITY, &total);
    double enough = nextafter(top_p * total, 0); /* reaching the share will do */
    accumulate(all, ranked, count, enough, &kept);
    while (!top_k && kept <= enough && count < all.count) {
        free(ranked);
        count = (int)min_i64((int64_t)count * WIDENING, all.count);
        ranked = select_likeliest(all, count);
        accumulate(all, ranked, count, enough, &kept);
    }
    int token = ranked[accumulate(all, ranked, count, uniform * kept, &total) - 1].token;
    free(ranked);
    return token;
}

void penalize_repeats(double penalty, const int32_t *text, int64_t length, const float *logits, int count,
                      float *penalized)
{
    memcpy(penalized, logits, (size_t)count * sizeof *logits);
    for (int64_t k = 0; penalty > 0 && k < length; k++) {
        double logit = logits[text[k]];
        penalized[text[k]] =
            (float)(logit < 0 ? fmax(logit * penalty, -FLT_MAX) : fmin(logit / penalty, FLT_MAX));
    }
}

int sample_token(Sampling sampling, const float *logits, int count, RandomKey draw)
{
    Distribution all = {logits, count, highest_of(logits, count), sampling.temperature};
    if (sampling.temperature == 0)
        return likeliest_token(all);
    /* Inverse transform sampling. The uniform number has all 53 bits, since most tokens of a large vocabulary
     * are rarer than one step of a float. */
    double uniform = (double)(mix64(draw) >> 11) * 0x1p-53, top_p = sampling.top_p > 0 ? sampling.top_p : 1;
    int top_k = sampling.top_k < count ? (int)sampling.top_k : 0;
    return top_k || top_p < 1 ? draw_from_likeliest(all, top_k, top_p, uniform) : draw_from_all(all, uniform);
}
