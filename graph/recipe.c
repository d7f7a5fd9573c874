#include "graph/recipe.h"

#include <math.h>

Recipe recipe_defaults(void)
{
    return (Recipe){
        .batch_size = 32,
        .epochs = 1,
        .microbatches = 1,
        .shuffle = true,
        .optimizer = {&optimizer_adamw, .lr = 1e-3, .weight_decay = optimizer_adamw.weight_decay,
                      .betas = {0.9, 0.999}, .eps = 1e-8},
        .schedule = {SCHEDULE_CONSTANT, .gamma = 0.1},
        .sync_batch_norm = true,
    };
}

double learning_rate_at(const Recipe *recipe, int64_t step, int64_t steps)
{
    const Schedule *schedule = &recipe->schedule;
    double lr = recipe->optimizer.lr, span = lr - schedule->min_lr;
    if (step < schedule->warmup_steps)
        return lr * (double)(step + 1) / (double)schedule->warmup_steps;
    double progress =
        (double)(step - schedule->warmup_steps) / (double)max_i64(steps - schedule->warmup_steps, 1);
    switch (schedule->type) {
    case SCHEDULE_COSINE: return schedule->min_lr + span * (1 + cos(M_PI * progress)) / 2;
    case SCHEDULE_LINEAR: return schedule->min_lr + span * (1 - progress);
    case SCHEDULE_STEP: return lr * pow(schedule->gamma, floor((double)step / (double)schedule->step_size));
    case SCHEDULE_CONSTANT: break;
    }
    return lr;
}

RowRange microbatch_rows(const Recipe *recipe, int microbatch)
{
    int64_t each = recipe->batch_size / recipe->microbatches, odd = recipe->batch_size % recipe->microbatches;
    int64_t begin = each * microbatch + min_i64(microbatch, odd);
    return (RowRange){begin, begin + each + (microbatch < odd)};
}
