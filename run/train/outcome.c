/* outcome.json (docs/formats.md): how a run stands, and how long it has taken. No other file of a run depends
 * on timing, and nothing but `compare` depends on this one. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "data/source.h"
#include "run/infer/baselines.h"
#include "run/record.h"
#include "run/train/trainer.h"

static void put_start(Json *flags, const Trainer *trainer)
{
    if (!trainer->setup->is_init)
        return;
    char *path = realpath(trainer->options->init, NULL);
    json_put(flags, "--init", json_new_text(path ? path : trainer->options->init));
    free(path);
    Text patterns = {0};
    vec_each (const Pattern, pattern, trainer->options->reinit)
        text_printf(&patterns, "%s%s", patterns.size ? "," : "", pattern->text);
    if (patterns.size)
        json_put(flags, "--reinit", json_new_text(text_string(&patterns)));
    text_free(&patterns);
}

static void copy_member(Json *to, const Json *from, const char *key)
{
    if (json_member(from, key))
        json_put(to, key, json_clone(json_member(from, key)));
}

static bool is_judged(const Dataset *eval, int index)
{
    const InputSpec *input = &dataset_spec(eval)->inputs.items[index];
    return input->role == INPUT_TARGET && !input->is_weight && dataset_has_input(eval, index);
}

/* The same for the rows in any order, as a holdout's fingerprint of their features is. */
static Label fingerprint_held_targets(const Dataset *eval)
{
    InputSpecVec inputs = dataset_spec(eval)->inputs;
    void *scratch = allocate(1, dataset_scratch_size(eval));
    uint64_t sum = 0;
    for (int k = 0; k < inputs.count; k++) {
        if (is_judged(eval, k) && inputs.items[k].cell_part == CELL_PICTURE)
            sum += dataset_input_fingerprint(eval, k);
        else if (is_judged(eval, k))
            for (int64_t row = 0; row < dataset_rows(eval); row++) {
                Scalars raw = dataset_read_raw(eval, k, row, scratch);
                sum += mix64(
                    hash_bytes(0, raw.bytes, shape_elements(inputs.items[k].shape) * scalar_size(raw.type)));
            }
    }
    free(scratch);
    return label_printf("%016" PRIx64, sum);
}

/* Tells sets of eval rows apart by their targets, whichever features the net reads. Targets that are sorted
 * say little, so which rows a holdout picked counts too, and so do the pictures of a folder. */
static Label fingerprint_judged_rows(const Setup *setup, const Json *identity)
{
    const Dataset *eval = setup->data[SPLIT_EVAL];
    const DataSpec *spec = dataset_spec(eval);
    uint64_t hash = 0;
    bool is_cut_by_time = spec->sources[SPLIT_EVAL].latest != NULL;
    for (int k = 0; k < spec->inputs.count; k++) {
        if (is_judged(eval, k))
            hash += dataset_input_fingerprint(eval, k);
        is_cut_by_time |= spec->inputs.items[k].steps.count > 0;
    }
    if (!hash || spec->sources[holds_out(spec) ? SPLIT_TRAIN : SPLIT_EVAL].kind == SOURCE_IMAGES)
        return label_printf("%s", json_as_text(json_member(identity, "data.eval")));
    Arena arena = {0};
    if (holds_out(spec) && !is_cut_by_time) {
        HeldRows held = dataset_held_rows(&arena, eval);
        hash = hash_bytes(hash, held.bits, (size_t)divide_up(held.rows, 8));
    }
    arena_free(&arena);
    return label_printf("%" PRId64 " rows with fingerprint %016" PRIx64, dataset_rows(eval), hash);
}

/* Not the losses, whose scale is each model's own. */
static Json *describe_metrics(const Setup *setup)
{
    Json *metrics = json_new_object();
    vec_each (const Node, node, setup->net->block.nodes)
        if (node->op->role == ROLE_METRIC)
            json_put(metrics, node->name, json_new_text(node_prefers_higher(node) ? "higher" : "lower"));
    if (find_next_token_loss(setup->net, &setup->model->data) && !find_reported(setup->net, "perplexity"))
        json_put(metrics, "perplexity", json_new_text("lower"));
    return metrics;
}

static Json *name_baselines(Setup *setup)
{
    Json *baselines = json_new_object();
    vec_each (const Node, node, setup->net->block.nodes)
        if (baseline_of(setup, node))
            json_put(baselines, node->name, json_new_text(baseline_of(setup, node)->name));
    return baselines;
}

void outcome_begin(Trainer *trainer)
{
    Outcome *outcome = &trainer->outcome;
    if (!outcome->flags) {
        bool is_resumed = trainer->progress.step > 0;
        Json *earlier = is_resumed ? outcome_read(folder_path(trainer->folder)) : NULL;
        *outcome = (Outcome){json_new_object(), is_resumed ? record_number(earlier, "seconds") : 0,
                             .first_step = trainer->progress.step};
        copy_member(outcome->flags, json_member(earlier, "flags"), "--init");
        copy_member(outcome->flags, json_member(earlier, "flags"), "--reinit");
        json_free(earlier);
        put_start(outcome->flags, trainer);
        if (trainer->setup->data[SPLIT_EVAL])
            outcome->judged = fingerprint_judged_rows(trainer->setup, trainer->progress.identity);
        const DataSpec *data = &trainer->setup->model->data;
        if (holds_out(data) && data->sources[SPLIT_TRAIN].kind == SOURCE_CSV)
            outcome->held_targets = fingerprint_held_targets(trainer->setup->data[SPLIT_EVAL]);
        if (trainer->config->threads)
            json_put(outcome->flags, "--threads",
                     json_new_text(label_printf("%d", (int)trainer->config->threads).text));
    }
    outcome_store(trainer, OUTCOME_RUNNING);
}

void outcome_store(const Trainer *trainer, const char *state)
{
    const Outcome *outcome = &trainer->outcome;
    if (!outcome->flags || !trainer->session)
        return;
    /* A finished run that only gives its result again takes no longer for that. */
    bool has_trained = trainer->progress.step > outcome->first_step;
    double seconds =
        outcome->earlier_seconds + (has_trained ? now_seconds() - trainer->callbacks->started : 0);
    Json *json = json_new_object();
    json_put(json, "state", json_new_text(state));
    json_put(json, "seconds", json_new_number(round(seconds * 1e3) / 1e3));
    json_put(json, "step", json_new_int(trainer->progress.step));
    json_put(json, "steps", json_new_int(trainer->progress.steps));
    json_put(json, "flags", json_clone(outcome->flags));
    copy_member(json, trainer->progress.identity, "data.train");
    copy_member(json, trainer->progress.identity, "data.eval");
    if (*outcome->judged.text)
        json_put(json, "judged", json_new_text(outcome->judged.text));
    if (*outcome->held_targets.text)
        json_put(json, "held_targets", json_new_text(outcome->held_targets.text));
    json_put(json, "better", describe_metrics(trainer->setup));
    json_put(json, "baselines", name_baselines(trainer->setup));
    folder_set_outcome(trainer->folder, json);
    json_free(json);
}
