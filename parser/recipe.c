/* The `train` section. */
#include <math.h>
#include <string.h>

#include "graph/op.h"
#include "graph/recipe.h"
#include "parser/section.h"
#include "parser/yaml/source.h"

#define NOT_NEGATIVE .bounds = {0, INFINITY}
#define POSITIVE .bounds = {0, INFINITY, .excludes_min = true}
#define COUNT_FROM(least) .bounds = {least, MAX_SIZE}

static bool field_optimizer_type(Reader *reader, const Key *key, Term term, void *field)
{
    int index;
    if (!read_choice(reader, term, key->choices, &index))
        return false;
    *(const OptimizerType **)field = all_optimizers[index];
    return true;
}

static bool set_default_decay(Reader *reader, Term term, void *target)
{
    (void)reader, (void)term;
    Optimizer *optimizer = target;
    optimizer->weight_decay = optimizer->type->weight_decay;
    return true;
}

/* Refuses an option that only other types of optimizer list. */
static bool check_option(Reader *reader, Term term, const Optimizer *optimizer)
{
    StringVec owners = {0};
    for (const OptimizerType *const *type = all_optimizers; *type; type++)
        if (optimizer_has_option(*type, term.key))
            vec_push(reader->arena, &owners, (*type)->name);
    if (!owners.count || optimizer_has_option(optimizer->type, term.key))
        return true;
    Label list = {""};
    for (int k = 0; k < owners.count - 1; k++)
        label_list_add(&list, owners.items[k]);
    return fail_on(reader, term,
                   "'%s' is for %s%s%s, but the optimizer's type is %s; change the type, or leave '%s' out",
                   term.key, list.text, *list.text ? " and " : "", vec_last(owners), optimizer->type->name,
                   term.key);
}

static bool check_options(Reader *reader, Term section, void *target)
{
    const Optimizer *optimizer = target;
    for (int k = 0; k < optimizer_section.key_count; k++) {
        Term term = term_member(section, optimizer_section.keys[k].name);
        if (!term_follow(reader, &term) || (!term_is_null(term) && !check_option(reader, term, optimizer)))
            return false;
    }
    if (!optimizer->nesterov || optimizer->momentum > 0)
        return true;
    Term nesterov = term_member(section, "nesterov");
    return term_follow(reader, &nesterov) &&
           fail_on(reader, nesterov, "'nesterov' needs a 'momentum' above 0, such as 0.9");
}

static bool field_betas(Reader *reader, const Key *key, Term term, void *field)
{
    NumberVec betas;
    if (!field_numbers(reader, key, term, &betas))
        return false;
    if (betas.count != 2)
        return fail_on(reader, term, "'betas' takes two numbers, such as [0.9, 0.999], not %d", betas.count);
    memcpy(field, betas.items, 2 * sizeof(double));
    return true;
}

static const Key optimizer_keys[] = {
    {FIELD(Optimizer, type, field_optimizer_type), .choices = optimizer_names, .rule = set_default_decay},
    {FIELD(Optimizer, lr, field_number), NOT_NEGATIVE},
    {FIELD(Optimizer, weight_decay, field_number), NOT_NEGATIVE},
    {FIELD(Optimizer, momentum, field_number), NOT_NEGATIVE},
    {FIELD(Optimizer, nesterov, field_boolean)},
    {FIELD(Optimizer, betas, field_betas), .bounds = {0, 1, .excludes_max = true}},
    {FIELD(Optimizer, eps, field_number), NOT_NEGATIVE},
};
const Section optimizer_section = {"train.optimizer", KEYS(optimizer_keys), .finish = check_options};

static const char *const schedule_types[] = {[SCHEDULE_CONSTANT] = "constant",
                                             [SCHEDULE_COSINE] = "cosine",
                                             [SCHEDULE_LINEAR] = "linear",
                                             [SCHEDULE_STEP] = "step",
                                             NULL};

/* Only a warning, so that --set can try another type of schedule on a finished model. */
static bool warn_unless(Reader *reader, bool is_used, Term term, const Schedule *schedule)
{
    if (!is_used)
        add_note(reader->notes, NOTE_WARNING, "%s: '%s' has no effect on a %s schedule",
                 format_span(term.span).text, term.key, schedule_types[schedule->type]);
    return true;
}

static bool warn_unless_step_schedule(Reader *reader, Term term, void *target)
{
    const Schedule *schedule = target;
    return warn_unless(reader, schedule->type == SCHEDULE_STEP, term, schedule);
}

static bool warn_unless_decaying(Reader *reader, Term term, void *target)
{
    const Schedule *schedule = target;
    return warn_unless(reader, schedule->type == SCHEDULE_COSINE || schedule->type == SCHEDULE_LINEAR, term,
                       schedule);
}

static bool finish_schedule(Reader *reader, Term term, void *target)
{
    const Schedule *schedule = target;
    return schedule->type != SCHEDULE_STEP || schedule->step_size ||
           fail_on(reader, term_member(term, "type"),
                   "a step schedule needs 'step_size', the number of steps between its drops");
}

static const Key schedule_keys[] = {
    {FIELD(Schedule, type, field_choice), .choices = schedule_types},
    {FIELD(Schedule, warmup_steps, field_int64), COUNT_FROM(0)},
    {FIELD(Schedule, min_lr, field_number), NOT_NEGATIVE, .rule = warn_unless_decaying},
    {FIELD(Schedule, step_size, field_int64), COUNT_FROM(1), .rule = warn_unless_step_schedule},
    {FIELD(Schedule, gamma, field_number), NOT_NEGATIVE, .rule = warn_unless_step_schedule},
};
const Section schedule_section = {"train.schedule", KEYS(schedule_keys), finish_schedule};

static bool finish_early_stopping(Reader *reader, Term term, void *target)
{
    EarlyStopping *stopping = target;
    if (term_is_null(term))
        return true;
    if (!stopping->patience)
        return fail_on(
            reader, term,
            "'early_stopping' needs 'patience', the number of evaluations to wait for a better one");
    if (reader->data->sources[SPLIT_EVAL].kind == SOURCE_ABSENT)
        return fail_on(
            reader, term,
            "'early_stopping' needs an eval split; add one under 'data', such as eval: {holdout: 0.1}");
    stopping->metric = stopping->metric ? stopping->metric : "loss";
    stopping->span = term_member(term, "metric").span;
    return true;
}

static const Key early_stopping_keys[] = {
    {FIELD(EarlyStopping, metric, field_text)},
    {FIELD(EarlyStopping, patience, field_int64), COUNT_FROM(1)},
};
const Section early_stopping_section = {"train.early_stopping", KEYS(early_stopping_keys),
                                        finish_early_stopping};

static bool finish_lora(Reader *reader, Term term, void *target)
{
    enum { PEFT_RANK = 8, PEFT_ALPHA = 8 };
    Lora *lora = target;
    if (term_is_null(term))
        return true;
    lora->rank = lora->rank ? lora->rank : PEFT_RANK;
    lora->alpha = lora->alpha ? lora->alpha : PEFT_ALPHA;
    lora->span = term_span(term);
    return lora->targets.count ||
           fail_on(
               reader, term,
               "'lora' needs 'targets', the linear layers to adapt, such as [\"*.q_proj\", \"*.v_proj\"]");
}

static const Key lora_keys[] = {
    {FIELD(Lora, rank, field_int64), COUNT_FROM(1)},
    {FIELD(Lora, alpha, field_number), POSITIVE},
    {FIELD(Lora, targets, field_patterns)},
    {FIELD(Lora, dropout, field_number), .bounds = {0, 1, .excludes_max = true}},
    {FIELD(Lora, modules_to_save, field_patterns)},
};
const Section lora_section = {"train.lora", KEYS(lora_keys), finish_lora};

static bool keep_batch_size_span(Reader *reader, Term term, void *target)
{
    (void)reader;
    ((Recipe *)target)->batch_size_span = term_span(term);
    return true;
}

static bool excludes_epochs(Reader *reader, Term term, void *target)
{
    return !((const Recipe *)target)->epochs ||
           fail_on(reader, term, "'epochs' and 'steps' both give the run's length; keep one");
}

static bool keep_microbatches(Reader *reader, Term term, void *target)
{
    Recipe *recipe = target;
    recipe->has_given_microbatches = true;
    return recipe->microbatches <= recipe->batch_size ||
           fail_on(reader, term, "a batch_size of %lld cannot be cut into %d microbatches; each needs a row",
                   (long long)recipe->batch_size, recipe->microbatches);
}

/* A null factor, as --set may give, takes its entry away. */
static bool field_rate_scales(Reader *reader, const Key *key, Term term, void *field)
{
    RateScales *scales = field;
    NumberVec factors = {0};
    if (!read_mapping(reader, &term)) {
        error_add_line(reader->error, "give each pattern its factor, as in lr_scale: {encoder: 0.1}");
        return false;
    }
    for (int k = 0; k < term.tree->entries.count; k++) {
        Term patterns = term_make(term.tree->entries.items[k].key, term.scope, term.key);
        Term value = term_entry(term, k);
        double factor;
        if (!term_follow(reader, &value))
            return false;
        if (term_is_null(value) && !value.tree->size)
            return fail_on(reader, patterns, "the pattern '%s' has no factor; write PATTERN: FACTOR",
                           patterns.tree->text);
        if (term_is_null(value))
            continue;
        if (!field_number(reader, key, value, &factor) || !read_patterns(reader, patterns, &scales->patterns))
            return false;
        while (factors.count < scales->patterns.count)
            vec_push(reader->arena, &factors, factor);
    }
    scales->factors = factors.items;
    return true;
}

static const char *const precisions[] = {[PRECISION_FP32] = "fp32", [PRECISION_BF16] = "bf16", NULL};

static bool finish_train(Reader *reader, Term term, void *target)
{
    (void)reader, (void)term;
    Recipe *recipe = target;
    if (!recipe->epochs && !recipe->steps)
        recipe->epochs = recipe_defaults().epochs;
    return true;
}

static const Key train_keys[] = {
    {FIELD(Recipe, batch_size, field_int64), COUNT_FROM(1), .rule = keep_batch_size_span},
    {FIELD(Recipe, epochs, field_int64), COUNT_FROM(1)},
    {FIELD(Recipe, steps, field_int64), COUNT_FROM(1), .rule = excludes_epochs},
    {FIELD(Recipe, microbatches, field_int), COUNT_FROM(1), .rule = keep_microbatches},
    {FIELD(Recipe, shuffle, field_boolean)},
    {FIELD(Recipe, seed, field_int64), NOT_NEGATIVE},
    {FIELD(Recipe, optimizer, field_section), .section = &optimizer_section},
    {FIELD(Recipe, schedule, field_section), .section = &schedule_section},
    {FIELD(Recipe, clip_grad_norm, field_number), POSITIVE},
    {FIELD(Recipe, freeze, field_patterns)},
    {FIELD(Recipe, no_decay, field_patterns)},
    {FIELD(Recipe, lr_scale, field_rate_scales), NOT_NEGATIVE},
    {FIELD(Recipe, ema, field_number), .bounds = {0, 1, .excludes_max = true}},
    {FIELD(Recipe, lora, field_section), .section = &lora_section},
    {FIELD(Recipe, sync_batch_norm, field_boolean)},
    {FIELD(Recipe, precision, field_choice), .choices = precisions},
    {FIELD(Recipe, eval_every, field_int64), COUNT_FROM(1)},
    {FIELD(Recipe, checkpoint_every, field_int64), COUNT_FROM(1)},
    {FIELD(Recipe, early_stopping, field_section), .section = &early_stopping_section},
};
const Section train_section = {"train", KEYS(train_keys), finish_train};
