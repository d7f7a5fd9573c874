#include "run/generate/sampling.h"

#include <criterion/criterion.h>
#include <float.h>
#include <math.h>

enum { TOKENS = 4, DRAWS = 20000 };

/* The logits are those of the odds 2 : 8 : 4 : 2, far from zero. */
static void expect_odds(Sampling sampling, const double odds[TOKENS])
{
    const float logits[TOKENS] = {500 + logf(2), 500 + logf(8), 500 + logf(4), 500 + logf(2)};
    int counts[TOKENS] = {0};
    for (int draw = 0; draw < DRAWS; draw++)
        counts[sample_token(sampling, logits, TOKENS, random_split(1, draw))]++;
    for (int k = 0; k < TOKENS; k++) {
        double share = odds[k] / (odds[0] + odds[1] + odds[2] + odds[3]);
        cr_expect_leq(fabs(counts[k] - share * DRAWS), 4 * sqrt(DRAWS * share * (1 - share)),
                      "token %d came %d times", k, counts[k]);
    }
}

Test(sampling, follows_the_softmax_at_its_temperature)
{
    expect_odds((Sampling){.temperature = 1}, (double[]){2, 8, 4, 2});
    expect_odds((Sampling){.temperature = 0.5}, (double[]){4, 64, 16, 4});
    expect_odds((Sampling){.temperature = 1e300}, (double[]){1, 1, 1, 1});
}

Test(sampling, is_greedy_at_or_near_temperature_zero)
{
    expect_odds((Sampling){.temperature = 0}, (double[]){0, 1, 0, 0});
    expect_odds((Sampling){.temperature = 1e-320}, (double[]){0, 1, 0, 0});
}

Test(sampling, keeps_the_top_k_and_of_equals_the_first)
{
    expect_odds((Sampling){1, 1}, (double[]){0, 1, 0, 0});
    expect_odds((Sampling){1, 3}, (double[]){2, 8, 4, 0});
    expect_odds((Sampling){1, 99}, (double[]){2, 8, 4, 2});
}

Test(sampling, keeps_the_fewest_that_have_top_p_of_what_top_k_left)
{
    expect_odds((Sampling){1, 0, 0.01}, (double[]){0, 1, 0, 0});
    expect_odds((Sampling){1, 0, 0.6}, (double[]){0, 8, 4, 0});
    expect_odds((Sampling){1, 0, 0.8}, (double[]){2, 8, 4, 0});
    expect_odds((Sampling){1, 0, 0.99}, (double[]){2, 8, 4, 2});
    expect_odds((Sampling){1, 2, 0.6}, (double[]){0, 1, 0, 0});
    expect_odds((Sampling){0.5, 0, 0.6}, (double[]){0, 1, 0, 0});
}

Test(sampling, penalizes_each_token_of_the_text_once)
{
    static const float logits[] = {4, -3, 6, -1, 0};
    static const int32_t text[] = {0, 1, 0, 4, 1};
    static const struct {
        double penalty;
        float expected[5];
    } cases[] = {{2, {2, -6, 6, -1, 0}},
                 {1, {4, -3, 6, -1, 0}},
                 {0, {4, -3, 6, -1, 0}},
                 {1e300, {0, -FLT_MAX, 6, -1, 0}}};
    for (int k = 0; k < COUNT_OF(cases); k++) {
        float penalized[COUNT_OF(logits)];
        penalize_repeats(cases[k].penalty, text, COUNT_OF(text), logits, COUNT_OF(logits), penalized);
        cr_expect_arr_eq(penalized, cases[k].expected, sizeof penalized, "case %d", k);
    }
}

/* Token t has the rank t · 7 mod 3001, and all are about as likely. */
Test(sampling, finds_the_likeliest_in_a_large_vocabulary)
{
    enum { COUNT = 3001 };
    static float logits[COUNT];
    for (int token = 0; token < COUNT; token++)
        logits[token] = -1e-6F * (float)(token * 7 % COUNT);
    static const struct {
        Sampling sampling;
        int kept;
    } cases[] = {{{0}, 1}, {{1, 5}, 5}, {{1, 0, 0.01}, 30}, {{1, 0, 0.5}, 1500}, {{1, 100, 0.205}, 21}};
    for (int k = 0; k < COUNT_OF(cases); k++) {
        int64_t worst = 0;
        for (int draw = 0; draw < 200; draw++)
            worst = max_i64(worst, sample_token(cases[k].sampling, logits, COUNT, random_split(2, draw)) * 7 %
                                       COUNT);
        cr_expect(worst < cases[k].kept && worst >= cases[k].kept * 9 / 10, "case %d reached rank %d", k,
                  (int)worst);
    }
}
