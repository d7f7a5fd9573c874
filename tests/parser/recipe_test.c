#include "tests/parser/models.h"

static const char frame[] = INPUTS "net: [{op: linear, name: head, out_features: 3}, relu, "
                                   "{op: accuracy, in: [head, y]}]\n"
                                   "data: {eval: {synthetic: 8}}\n"
                                   "train: {@}";

static Recipe recipe_of(const char *keys)
{
    return good_model(framed(frame, keys)).model->recipe;
}

Test(recipe, has_defaults)
{
    Recipe recipe = good_model(SMALL_MODEL).model->recipe;
    cr_assert(recipe.batch_size == 32 && recipe.epochs == 1 && !recipe.steps && recipe.microbatches == 1);
    cr_assert(recipe.shuffle && !recipe.seed && recipe.sync_batch_norm && recipe.clip_grad_norm == 0);
    cr_assert(recipe.optimizer.type == &optimizer_adamw && recipe.optimizer.lr == 1e-3);
    cr_assert(recipe.schedule.type == SCHEDULE_CONSTANT && !recipe.early_stopping.metric);
}

Test(recipe, reads_every_key)
{
    Recipe recipe = recipe_of(
        "batch_size: 12, steps: 50, microbatches: 3, shuffle: no, seed: 2 ** 40, clip_grad_norm: 2, "
        "sync_batch_norm: no, precision: bf16, eval_every: 5, checkpoint_every: 7, freeze: head.weight, "
        "no_decay: ['*.bias', head], early_stopping: {metric: accuracy, patience: 4}");
    cr_assert(recipe.batch_size == 12 && recipe.steps == 50 && !recipe.epochs && recipe.microbatches == 3);
    cr_assert(!recipe.shuffle && recipe.seed == (uint64_t)1 << 40 && recipe.clip_grad_norm == 2);
    cr_assert(recipe.precision == PRECISION_BF16 && !recipe.sync_batch_norm && recipe.eval_every == 5 &&
              recipe.checkpoint_every == 7);
    cr_assert(recipe.freeze.count == 1 && recipe.no_decay.count == 2 && recipe.early_stopping.patience == 4);
    cr_assert_str_eq(recipe.no_decay.items[0].text, "*.bias");
    cr_assert_str_eq(recipe.early_stopping.metric, "accuracy");
    cr_assert_str_eq(recipe_of("early_stopping: {patience: 1}").early_stopping.metric, "loss");
}

Test(recipe, reads_optimizers_and_schedules)
{
    Optimizer sgd = recipe_of("optimizer: {type: sgd, lr: 0.5, momentum: 0.8, nesterov: yes}").optimizer;
    cr_assert(sgd.type == &optimizer_sgd && sgd.lr == 0.5 && sgd.momentum == 0.8 && sgd.nesterov);
    Optimizer adam = recipe_of("optimizer: {type: adam, betas: [0.5, 0.75], eps: 1e-4}").optimizer;
    cr_assert(adam.type == &optimizer_adam && adam.betas[0] == 0.5 && adam.betas[1] == 0.75 &&
              adam.eps == 1e-4);

    Schedule step = recipe_of("schedule: {type: step, step_size: 9, gamma: 0.5}").schedule;
    cr_assert(step.type == SCHEDULE_STEP && step.step_size == 9 && step.gamma == 0.5);
    Schedule cosine = recipe_of("schedule: {type: cosine, warmup_steps: 3, min_lr: 1e-5}").schedule;
    cr_assert(cosine.type == SCHEDULE_COSINE && cosine.warmup_steps == 3 && cosine.min_lr == 1e-5);
}

Test(recipe, only_adamw_decays_by_default)
{
    cr_assert_eq(recipe_of("optimizer: {lr: 1}").optimizer.weight_decay, 0.01);
    cr_assert_eq(recipe_of("optimizer: {type: adam}").optimizer.weight_decay, 0);
    cr_assert_eq(recipe_of("optimizer: {weight_decay: 0.5, type: sgd}").optimizer.weight_decay, 0.5);
}

Test(recipe, warns_of_what_has_no_effect)
{
    assert_contains(good_model(framed(frame, "no_decay: haed")).notes,
                    "m.yaml:4: the pattern 'haed' of 'no_decay' matches no parameter; did you mean 'head'?");
    assert_contains(good_model(framed(frame, "schedule: {min_lr: 0.1}")).notes,
                    "'min_lr' has no effect on a constant schedule");
    cr_assert_str_eq(good_model(framed(frame, "no_decay: head, schedule: {type: linear, min_lr: 0}")).notes,
                     "");
}

Test(recipe, is_checked)
{
    static const Case cases[] = {
        {"epochs: 2, steps: 3", "both give the run's length"},
        {"batch_size: 2, microbatches: 3", "cannot be cut into 3 microbatches"},
        {"seed: -1", "'seed' must be at least 0"},
        {"seed: 2 ** 53", "past the limit for a whole number"},
        {"clip_grad_norm: 0", "must be above 0"},
        {"precision: fp8", "'precision' must be"},
        {"momentum: 0.9", "m.yaml:4:9: train has no key 'momentum'; it belongs in train.optimizer"},
        {"optimizer: sgd", "write {type: sgd}"},
        {"optimizer: {type: Adam}", "did you mean 'adam'?"},
        {"optimizer: {momentum: 0.9}", "'momentum' is for sgd"},
        {"optimizer: {type: sgd, eps: 1}", "'eps' is for adam and adamw"},
        {"optimizer: {type: sgd, nesterov: yes}", "needs a 'momentum' above 0"},
        {"optimizer: {betas: 0.9}", "'betas' takes two numbers"},
        {"optimizer: {betas: [0.9, 1]}", "'betas' must be below 1"},
        {"schedule: {type: step}", "needs 'step_size'"},
        {"freeze: [head, haed.bias]",
         "m.yaml:4:24: the pattern 'haed.bias' of 'freeze' matches no parameter"},
        {"lr_scale: {head: 2, haed: 3}",
         "m.yaml:4:29: the pattern 'haed' of 'lr_scale' matches no parameter"},
        {"lr_scale: {head: -1}", "must be at least 0"},
        {"lr_scale: {head}", "the pattern 'head' has no factor"},
        {"lr_scale: 0.1", "give each pattern its factor"},
        {"ema: 1", "'ema' must be below 1"},
        {"freeze: relu", "that node has none of its own"},
        {"early_stopping: {metric: loss}", "needs 'patience'"},
        {"early_stopping: {metric: acuracy, patience: 1}", "did you mean 'accuracy'?"},
    };
    check_errors(frame, cases, COUNT_OF(cases));
    assert_contains(read_model_text(SMALL_MODEL "train: {early_stopping: {patience: 1}}", NO_OVERRIDES).error,
                    "needs an eval split");
}
