#include "graph/optimizer.h"

#include <string.h>

#include "graph/describe.h"
#include "graph/ops/ops.h"

#define OPTION(member) #member, offsetof(Optimizer, member)
#define OPTIONS(table) .options = (table), .option_count = COUNT_OF(table)

static const OptimizerOption sgd_options[] = {
    {OPTION(momentum), {"momentum"}, .is_off_at_zero = true},
    {OPTION(nesterov), {"nesterov"}, .is_flag = true, .is_off_at_zero = true},
};

static bool has_momentum(const Optimizer *optimizer)
{
    return optimizer->momentum != 0;
}

const OptimizerType optimizer_sgd = {
    .name = "sgd",
    OPTIONS(sgd_options),
    .update = &op_sgd_update,
    .moments = {"momentum_buffer"},
    .needs_moments = has_momentum,
};

static const OptimizerOption adam_options[] = {
    {OPTION(betas), {"beta1", "beta2"}},
    {OPTION(eps), {"eps"}},
};

const OptimizerType optimizer_adam = {
    .name = "adam",
    OPTIONS(adam_options),
    .update = &op_adam_update,
    .reads_step = true,
    .moments = {"exp_avg", "exp_avg_sq"},
};

const OptimizerType optimizer_adamw = {
    .name = "adamw",
    OPTIONS(adam_options),
    .weight_decay = 0.01,
    .update = &op_adam_update,
    .reads_step = true,
    .variant = "decoupled",
    .moments = {"exp_avg", "exp_avg_sq"},
};

#define ADDRESS(name) &optimizer_##name,
#define NAME(name) #name,
const OptimizerType *const all_optimizers[] = {EVERY_OPTIMIZER(ADDRESS) NULL};
const char *const optimizer_names[] = {EVERY_OPTIMIZER(NAME) NULL};

bool optimizer_has_option(const OptimizerType *type, const char *name)
{
    for (int k = 0; k < type->option_count; k++)
        if (!strcmp(type->options[k].name, name))
            return true;
    return false;
}

int optimizer_moment_count(const Optimizer *optimizer)
{
    const OptimizerType *type = optimizer->type;
    if (type->needs_moments && !type->needs_moments(optimizer))
        return 0;
    int count = 0;
    while (count < MAX_MOMENTS && type->moments[count])
        count++;
    return count;
}

/* Returns how many numbers the option has. */
static int option_numbers(const Optimizer *optimizer, const OptimizerOption *option,
                          double numbers[MAX_OPTION_NUMBERS])
{
    const void *field = (const char *)optimizer + option->offset;
    int count = 0;
    for (; count < MAX_OPTION_NUMBERS && option->attributes[count]; count++)
        numbers[count] = option->is_flag ? *(const bool *)field : ((const double *)field)[count];
    return count;
}

Setting *optimizer_settings(Arena *arena, const Optimizer *optimizer, bool decays, double max_norm)
{
    const OptimizerType *type = optimizer->type;
    const Op *op = type->update;
    Setting *settings = op_default_settings(arena, op);
    op_set_number(arena, op, settings, "weight_decay", decays ? optimizer->weight_decay : 0);
    op_set_number(arena, op, settings, "max_norm", max_norm);
    if (type->variant)
        op_set_number(arena, op, settings, type->variant, true);
    for (const OptimizerOption *option = type->options; option < type->options + type->option_count;
         option++) {
        double numbers[MAX_OPTION_NUMBERS] = {0};
        int count = option_numbers(optimizer, option, numbers);
        for (int k = 0; k < count; k++)
            op_set_number(arena, op, settings, option->attributes[k], numbers[k]);
    }
    return settings;
}

void optimizer_describe(Text *text, const Optimizer *optimizer)
{
    const OptimizerType *type = optimizer->type;
    text_printf(text, "%s", type->name);
    describe_numbers(text, "lr", &optimizer->lr, 1);
    describe_unless(text, "weight_decay", optimizer->weight_decay, 0);
    for (const OptimizerOption *option = type->options; option < type->options + type->option_count;
         option++) {
        double numbers[MAX_OPTION_NUMBERS] = {0};
        int count = option_numbers(optimizer, option, numbers);
        if (!option->is_off_at_zero || numbers[0] != 0)
            describe_numbers(text, option->name, numbers, count);
    }
}
