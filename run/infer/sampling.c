#include "run/infer/sampling.h"

#include <math.h>
#include <stdlib.h>

#include "base/arena.h"

typedef struct {
    int token;
    float logit;
} RankedToken;

static int compare_likeliest_first(const void *a, const void *b)
{
    const RankedToken *left = a, *right = b;
    if (left->logit > right->logit)
        return -1;
    if (left->logit < right->logit)
        return 1;
    return left->token - right->token;
}

static double softmax_weight(RankedToken candidate, float highest, double temperature)
{
    return exp(((double)candidate.logit - highest) / temperature);
}

int sample_token(Sampling sampling, const float *logits, int count, RandomKey draw)
{
    int best = 0;
    for (int k = 1; k < count; k++)
        best = logits[k] > logits[best] ? k : best;
    if (sampling.temperature == 0)
        return best;

    RankedToken *candidates = allocate((size_t)count, sizeof *candidates);
    for (int k = 0; k < count; k++)
        candidates[k] = (RankedToken){k, logits[k]};
    if (sampling.top_k && sampling.top_k < count) {
        qsort(candidates, (size_t)count, sizeof *candidates, compare_likeliest_first);
        count = (int)sampling.top_k;
    }
    double total = 0, cumulative = 0;
    for (int k = 0; k < count; k++)
        total += softmax_weight(candidates[k], logits[best], sampling.temperature);
    /* Inverse transform sampling. The uniform number has all 53 bits, since most tokens of a large vocabulary
     * are rarer than one step of a float. */
    double threshold = (double)(mix64(draw) >> 11) * 0x1p-53 * total;
    int chosen = best;
    for (int k = 0; k < count; k++) {
        cumulative += softmax_weight(candidates[k], logits[best], sampling.temperature);
        if (cumulative > threshold) {
            chosen = candidates[k].token;
            break;
        }
    }
    free(candidates);
    return chosen;
}
