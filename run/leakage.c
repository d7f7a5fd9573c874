#include "run/leakage.h"

#include <math.h>
#include <string.h>

#include "data/holdout.h"
#include "data/infer_spec.h"
#include "data/learned.h"
#include "run/identity.h"

static bool has_real_holdout(const DataSpec *spec)
{
    return holds_out(spec) && spec->sources[SPLIT_TRAIN].kind != SOURCE_SYNTHETIC;
}

/* Every input that a training run reads. */
static const bool *used_inputs(Setup *setup)
{
    InputSpecVec inputs = setup->model->data.inputs;
    bool *is_used = arena_new(&setup->arena, bool, inputs.count);
    for (int k = 0; k < inputs.count; k++)
        is_used[k] = inputs.items[k].role != INPUT_UNUSED;
    return is_used;
}

/* The present data, split as the earlier run split its own. */
typedef struct {
    DataSpec spec;
    Dataset *splits[SPLIT_COUNT]; /* NULL if it cannot be opened */
} Resplit;

typedef struct {
    double share; /* 0: none */
    const char *latest, *groups;
} HoldoutRule;

static HoldoutRule present_rule(const Setup *setup)
{
    const SourceSpec *eval = &setup->model->data.sources[SPLIT_EVAL];
    return (HoldoutRule){eval->holdout, eval->latest, eval->groups};
}

static bool is_same_column(const char *a, const char *b)
{
    return a && b ? !strcmp(a, b) : a == b;
}

static Label describe_rule(HoldoutRule rule)
{
    if (!rule.latest && !rule.groups)
        return label_printf("%.6g", rule.share);
    return label_printf("%.6g with `%s: %.80s`", rule.share, rule.latest ? "latest" : "groups",
                        rule.latest ? rule.latest : rule.groups);
}

static void resplit_open(Resplit *resplit, Setup *setup, HoldoutRule rule)
{
    resplit->spec = setup->model->data;
    InputSpecVec *inputs = &resplit->spec.inputs;
    inputs->items = arena_copy(&setup->arena, inputs->items, (size_t)inputs->count * sizeof *inputs->items);
    SourceSpec *eval = &resplit->spec.sources[SPLIT_EVAL];
    provenance_apply_rows(setup->provenance.rows, &resplit->spec);
    eval->holdout = rule.share;
    eval->latest = rule.latest;
    eval->groups = rule.groups;
    eval->kind = rule.share ? SOURCE_HOLDOUT : SOURCE_ABSENT;
    Error ignored; /* the run reports any real problem when it opens the data */
    DatasetOptions options = {&resplit->spec, SPLIT_TRAIN, .needed = used_inputs(setup)};
    Dataset *training = dataset_open(&options, &ignored);
    options.split = SPLIT_EVAL;
    options.sibling = training;
    resplit->splits[SPLIT_TRAIN] = training;
    resplit->splits[SPLIT_EVAL] = rule.share && training ? dataset_open(&options, &ignored) : NULL;
}

static void resplit_close(Resplit *resplit)
{
    for (int split = 0; split < SPLIT_COUNT; split++)
        dataset_close(resplit->splits[split]);
}

static bool holdout_matches(const Dataset *held, TrainedRows rows)
{
    return held && rows.held_out && !strcmp(fingerprint_held_rows(held, rows.is_format1).text, rows.held_out);
}

/* The fingerprint of format 1 covers the targets, which `predict` has not opened. */
static bool format1_holdout_matches(Setup *setup)
{
    const bool *is_used = used_inputs(setup);
    Error ignored;
    if (!infer_data_spec(&setup->model->arena, &setup->model->data, is_used, NULL, &ignored))
        return false;
    DatasetOptions options = {&setup->model->data, SPLIT_EVAL, .needed = is_used};
    Dataset *held = dataset_open(&options, &ignored);
    bool matches = holdout_matches(held, setup->provenance.rows);
    dataset_close(held);
    return matches;
}

static bool means_match(const InputSpec *input, const Json *trained)
{
    for (int k = 0; k < input->mean.count; k++) {
        double mean;
        if (!json_as_number(json_item(trained, k), &mean) ||
            fabs(mean - input->mean.items[k]) > 1e-9 * (fabs(mean) + input->std.items[k]))
            return false;
    }
    return true;
}

/* Weights of format 1 without their checkpoint record no rows, but their means came from the training rows.
 */
static bool format1_means_match(Setup *setup)
{
    const Json *learned = json_member(setup->provenance.learned, "standardize");
    if (!json_next_key(learned, NULL)) {
        add_note(setup->notes, NOTE_WARNING,
                 "%s has no checkpoint beside it to tell whether the data has changed, which would move the "
                 "holdout; if it has, give unseen rows with --data",
                 setup->provenance.path);
        return true;
    }
    Error ignored;
    if (!infer_data_spec(&setup->model->arena, &setup->model->data, used_inputs(setup), NULL, &ignored))
        return false;
    Resplit resplit;
    resplit_open(&resplit, setup, present_rule(setup));
    const Dataset *training = resplit.splits[SPLIT_TRAIN];
    bool matches = training && statistics_learn(&setup->arena, &resplit.spec, training, &ignored);
    vec_each (const InputSpec, input, resplit.spec.inputs)
        if (matches && input->standardize && input->role != INPUT_UNUSED)
            matches = means_match(input, json_member(json_member(learned, input->name), "mean"));
    resplit_close(&resplit);
    return matches;
}

static bool is_latest_as_before(const Setup *setup)
{
    return setup->provenance.rows.latest &&
           is_same_column(present_rule(setup).latest, setup->provenance.rows.latest);
}

/* A table that has grown holds out other rows, but none that training could have seen. */
static bool is_later_than_training(const Setup *setup, const Dataset *held)
{
    return held && is_latest_as_before(setup) &&
           dataset_holdout(held)->first[SPLIT_EVAL] > setup->provenance.rows.trained_until;
}

static bool holdout_is_as_in_training(Setup *setup)
{
    TrainedRows rows = setup->provenance.rows;
    if (!rows.is_format1)
        return holdout_matches(setup->data[SPLIT_EVAL], rows);
    return rows.is_known ? format1_holdout_matches(setup) : format1_means_match(setup);
}

bool check_holdout_leakage(Setup *setup, Error *error)
{
    const Provenance *provenance = &setup->provenance;
    TrainedRows rows = provenance->rows;
    bool is_format1_without_checkpoint = rows.is_format1 && !rows.is_known;
    bool can_compare = rows.trained || is_format1_without_checkpoint;
    if (!has_real_holdout(&setup->model->data) || !can_compare || holdout_is_as_in_training(setup) ||
        is_later_than_training(setup, setup->data[SPLIT_EVAL]))
        return true;
    bool had_none = rows.is_known && !rows.held_out;
    error_set_at(error, STATUS_FILE, setup->model->data.sources[SPLIT_EVAL].span,
                 "this holdout could have rows that %s was trained on: %s", provenance->path,
                 had_none ? "that run held none out" : "the data, or how it is divided, has changed since");
    error_add_line(error, "give rows that it has not seen with --data%s",
                   had_none ? "" : ", restore the data, or train again");
    return false;
}

/* Whether the present data has rows that the weights were trained on: by sampled row hashes, or by the
 * fingerprint of all rows. */
static bool has_trained_rows(Setup *setup)
{
    TrainedRows rows = setup->provenance.rows;
    Resplit whole;
    resplit_open(&whole, setup, (HoldoutRule){0});
    const Dataset *all = whole.splits[SPLIT_TRAIN];
    bool is_same = all && (dataset_overlaps_sample(all, &setup->provenance.sample) ||
                           !strcmp(fingerprint_rows(all, rows.is_format1).text, rows.trained));
    resplit_close(&whole);
    return is_same;
}

/* Whether every row of the present holdout was in the earlier one. For tokens, `trained_tokens` ensures
 * that. */
static bool is_subset_of_holdout(Setup *setup, const Dataset *earlier)
{
    HoldoutRule rule = present_rule(setup);
    TrainedRows rows = setup->provenance.rows;
    if ((rule.share == rows.holdout && is_same_column(rule.latest, rows.latest) &&
         is_same_column(rule.groups, rows.groups)) ||
        dataset_trained_tokens(earlier))
        return true;
    if (reads_series(&setup->model->data))
        return rule.share < rows.holdout;
    Resplit now;
    resplit_open(&now, setup, rule);
    HeldRows held_before = dataset_held_rows(&setup->arena, earlier);
    HeldRows held_now =
        now.splits[SPLIT_EVAL] ? dataset_held_rows(&setup->arena, now.splits[SPLIT_EVAL]) : held_before;
    resplit_close(&now);
    for (int64_t k = 0; k < divide_up(held_before.rows, 8); k++)
        if (held_now.bits[k] & ~held_before.bits[k])
            return false;
    return true;
}

static bool will_be_later_than_training(Setup *setup)
{
    Resplit now = {0};
    if (is_latest_as_before(setup))
        resplit_open(&now, setup, present_rule(setup));
    bool is_later = is_later_than_training(setup, now.splits[SPLIT_EVAL]);
    resplit_close(&now);
    return is_later;
}

static bool refuse_holdout(const Setup *setup, const char *advice, Error *error)
{
    error_set_at(error, STATUS_FILE, setup->model->data.sources[SPLIT_EVAL].span,
                 "this holdout could have rows that %s was trained on; %s", setup->provenance.path, advice);
    return false;
}

bool prevent_holdout_leakage(Setup *setup, Error *error)
{
    TrainedRows rows = setup->provenance.rows;
    DataSpec *spec = &setup->model->data;
    if (!setup->is_init || !has_real_holdout(spec) || (!rows.trained && !rows.is_format1))
        return true;
    if (!infer_data_spec(&setup->model->arena, spec, used_inputs(setup), setup->notes, error))
        return false;
    if (will_be_later_than_training(setup))
        return true;
    Resplit earlier = {0};
    HoldoutRule rule = {rows.holdout, rows.latest, rows.groups};
    if (rows.holdout)
        resplit_open(&earlier, setup, rule);
    bool is_same = holdout_matches(earlier.splits[SPLIT_EVAL], rows);
    bool is_subset = is_same && is_subset_of_holdout(setup, earlier.splits[SPLIT_EVAL]);
    if (is_same) {
        rows.trained_tokens = dataset_trained_tokens(earlier.splits[SPLIT_EVAL]);
        provenance_apply_rows(rows, spec);
    }
    resplit_close(&earlier);
    if (is_same)
        return is_subset ||
               refuse_holdout(
                   setup, label_printf("hold out %s as that run did", describe_rule(rule).text).text, error);
    if (rows.trained && has_trained_rows(setup))
        return refuse_holdout(setup, "name a file of unseen rows under data.eval, or train without --init",
                              error);
    add_note(setup->notes, NOTE_WARNING,
             "%s seems to come from other data; if it was trained on some of these rows, name a file of "
             "unseen ones under data.eval in place of the holdout",
             setup->provenance.path);
    return true;
}
