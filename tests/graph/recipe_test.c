#include "graph/recipe.h"

#include <criterion/criterion.h>

Test(schedule, warms_up_and_then_follows_its_curve)
{
    enum { STEPS = 6 };
    static const struct {
        Schedule schedule;
        double rates[STEPS];
    } cases[] = {
        {{.type = SCHEDULE_CONSTANT}, {8, 8, 8, 8, 8, 8}},
        {{SCHEDULE_CONSTANT, .warmup_steps = 4}, {2, 4, 6, 8, 8, 8}},
        {{SCHEDULE_LINEAR, .warmup_steps = 2, .min_lr = 4}, {4, 8, 8, 7, 6, 5}},
        {{SCHEDULE_LINEAR, .warmup_steps = 8}, {1, 2, 3, 4, 5, 6}},
        {{SCHEDULE_COSINE, .warmup_steps = 3, .min_lr = 4}, {8.0 / 3, 16.0 / 3, 8, 8, 7, 5}},
        {{SCHEDULE_STEP, .warmup_steps = 1, .step_size = 2, .gamma = 0.5}, {8, 8, 4, 4, 2, 2}},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Recipe recipe = {.optimizer.lr = 8, .schedule = cases[k].schedule};
        for (int step = 0; step < STEPS; step++)
            cr_expect_float_eq(learning_rate_at(&recipe, step, STEPS), cases[k].rates[step], 1e-12,
                               "case %d, step %d", k, step);
    }
}

Test(microbatches, cover_the_batch_and_earlier_ones_take_the_odd_rows)
{
    static const int64_t edges[] = {0, 3, 6, 8, 10};
    Recipe recipe = {.batch_size = 10, .microbatches = 4};
    for (int k = 0; k < recipe.microbatches; k++) {
        RowRange rows = microbatch_rows(&recipe, k);
        cr_expect(rows.begin == edges[k] && rows.end == edges[k + 1], "microbatch %d", k);
    }
}
