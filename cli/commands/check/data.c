#include "cli/commands/check/data.h"

#include <stdlib.h>
#include <string.h>

#include "cli/terminal/table.h"
#include "data/classes.h"
#include "data/holdout.h"
#include "data/learned.h"
#include "data/loader.h"
#include "run/infer/host_metrics.h"

enum { MOST_LISTED = 20, MOST_COUNTED = 1 << 20 };

static const char *const split_names[] = {[SPLIT_TRAIN] = "train", [SPLIT_EVAL] = "eval"};

bool check_data(Setup *setup, Error *error)
{
    DataSpec *spec = &setup->model->data;
    const Recipe *recipe = &setup->model->recipe;
    setup->picture_check = CHECK_WHOLE_PICTURES;
    for (int split = 0; split < SPLIT_COUNT; split++)
        if (spec->sources[split].kind != SOURCE_ABSENT &&
            !setup_split(setup, split, setup_fed_inputs(setup), error))
            return false;
    if (!host_metrics_check(setup, error))
        return false;
    const Dataset *training = setup->data[SPLIT_TRAIN];
    /* Only a warning, like a lack of memory: the real data may be larger. */
    Error problem;
    if (training && setup->plans[PLAN_TRAIN] &&
        !loader_check_batch_size(training, recipe->shuffle, recipe->batch_size, recipe->batch_size_span,
                                 &problem))
        add_note(setup->notes, NOTE_WARNING, "%s", problem.message);
    else if (training && setup->plans[PLAN_TRAIN])
        loader_note_unreached_rows(training, recipe, setup->notes);
    return !training || spec->sources[SPLIT_TRAIN].kind != SOURCE_CSV ||
           statistics_learn(&setup->arena, spec, training, error);
}

static bool counts_pixels(const InputSpec *input)
{
    return input->is_mask && input->role == INPUT_TARGET && shape_elements(input->shape) > 1;
}

/* The rows of each class, for an input that has one class in a sample; a mask's pixels; else NULL. */
static const int64_t *count_classes(Setup *setup, Split split, int index)
{
    const Dataset *dataset = setup->data[split];
    const InputSpec *input = &setup->model->data.inputs.items[index];
    if (!dataset || !dataset_has_input(dataset, index) || !input->classes || input->classes > MOST_COUNTED ||
        (shape_elements(input->shape) != 1 && !counts_pixels(input)) ||
        setup->model->data.sources[SPLIT_TRAIN].kind == SOURCE_SYNTHETIC)
        return NULL;
    int64_t *counts = arena_new(&setup->arena, int64_t, input->classes);
    void *scratch = allocate(1, dataset_scratch_size(dataset));
    int64_t elements = shape_elements(input->shape);
    int32_t *labels = allocate((size_t)elements, sizeof *labels);
    for (int64_t row = 0; row < dataset_rows(dataset); row++) {
        dataset_read(dataset, index, row, NULL, scratch, labels);
        for (const int32_t *label = labels; label < labels + elements; label++)
            if (*label >= 0 && *label < input->classes)
                counts[*label]++;
    }
    free(labels);
    free(scratch);
    return counts;
}

/* Under `holdout`, the training split's counts cover the whole file. */
static bool has_own_file(const Setup *setup, Split split)
{
    return setup->data[split] && setup->model->data.sources[split].kind != SOURCE_HOLDOUT;
}

static void describe_classes(Text *out, Setup *setup, int index)
{
    const InputSpec *input = &setup->model->data.inputs.items[index];
    const int64_t *counts[] = {count_classes(setup, SPLIT_TRAIN, index),
                               count_classes(setup, SPLIT_EVAL, index)};
    if (!counts[SPLIT_TRAIN] && !counts[SPLIT_EVAL])
        return;
    Table table = {.alignments = "lrr"};
    table_add(&table, "%s: %s%s classes", input->name, counts_pixels(input) ? "pixels of " : "",
              format_count(input->classes).text);
    table_add_titles(&table, "train|eval");
    for (int64_t k = 0; k < min_i64(input->classes, MOST_LISTED); k++) {
        table_add(&table, "%s", class_name(&setup->arena, input, k));
        for (int split = 0; split < SPLIT_COUNT; split++)
            table_add(&table, "%s", counts[split] ? format_count(counts[split][k]).text : "-");
    }
    text_printf(out, "\n");
    table_finish(&table, out);
    if (input->classes > MOST_LISTED)
        text_printf(out, "and %s more, which --json gives\n",
                    format_count(input->classes - MOST_LISTED).text);
}

static Label format_share(int64_t part, int64_t whole)
{
    return label_printf("%.1f%%", 100 * (double)part / (double)max_i64(whole, 1));
}

/* Zeros unless the split has real text. A long one is a single text, whatever its windows. */
static TextCounts count_text(const Setup *setup, Split split)
{
    const DataSpec *spec = &setup->model->data;
    SourceKind kind = spec->sources[holds_out(spec) ? SPLIT_TRAIN : split].kind;
    if (!setup->data[split] || kind < SOURCE_CSV)
        return (TextCounts){0};
    TextCounts counts = dataset_count_text(setup->data[split]);
    if (kind == SOURCE_TEXT || kind == SOURCE_TOKENS)
        counts.texts = 1;
    return counts;
}

static void describe_text(Text *out, const Setup *setup)
{
    TextCounts counts[] = {count_text(setup, SPLIT_TRAIN), count_text(setup, SPLIT_EVAL)};
    if (!counts[SPLIT_TRAIN].positions && !counts[SPLIT_EVAL].positions)
        return;
    const SourceSpec *sources = setup->model->data.sources;
    bool has_lines = sources[SPLIT_TRAIN].kind == SOURCE_JSONL || sources[SPLIT_EVAL].kind == SOURCE_JSONL;
    Table table = {.alignments = "lrrrr"};
    table_add_titles(&table, has_lines ? "text|conversations|tokens|trained|windows filled"
                                       : "text|texts|tokens|trained|windows filled");
    for (int split = 0; split < SPLIT_COUNT; split++) {
        TextCounts own = counts[split];
        if (!own.positions)
            continue;
        table_add(&table, "%s", split_names[split]);
        table_add(&table, "%s", format_count(own.texts).text);
        table_add(&table, "%s", format_count(own.tokens).text);
        table_add(&table, "%s", own.trained_tokens ? format_share(own.trained_tokens, own.tokens).text : "-");
        table_add(&table, "%s", format_share(own.tokens, own.positions).text);
    }
    text_printf(out, "\n");
    table_finish(&table, out);
}

static void describe_holdout(Text *out, const Setup *setup)
{
    const SourceSpec *eval = &setup->model->data.sources[SPLIT_EVAL];
    if (!setup->data[SPLIT_EVAL] || (!eval->latest && !eval->groups))
        return;
    const Holdout *holdout = dataset_holdout(setup->data[SPLIT_EVAL]);
    Table table = {.alignments = eval->latest ? "lrr" : "lr"};
    table_add(&table, "held out by %s", eval->latest ? eval->latest : eval->groups);
    table_add_titles(&table, eval->latest ? "from|to" : "groups");
    for (int split = 0; split < SPLIT_COUNT; split++) {
        table_add(&table, "%s", split_names[split]);
        if (eval->groups) {
            table_add(&table, "%s", format_count(holdout->groups[split]).text);
            continue;
        }
        table_add(&table, "%s", format_holdout_value(holdout, holdout->first[split]).text);
        table_add(&table, "%s", format_holdout_value(holdout, holdout->last[split]).text);
    }
    text_printf(out, "\n");
    table_finish(&table, out);
}

/* As an input of ranks does beside one of values. */
static bool repeats_gaps(InputSpecVec inputs, const Dataset *dataset, int index)
{
    const InputSpec *input = &inputs.items[index];
    for (int other = 0; other < index; other++) {
        bool is_same = dataset_empty_cells(dataset, other) == dataset_empty_cells(dataset, index) &&
                       input_column_count(&inputs.items[other]) == input_column_count(input);
        for (int k = 0; is_same && k < input_column_count(input); k++)
            is_same = !strcmp(input_column(&inputs.items[other], k), input_column(input, k));
        if (is_same)
            return true;
    }
    return false;
}

void describe_data(Text *out, Setup *setup)
{
    InputSpecVec inputs = setup->model->data.inputs;
    if (!setup->data[SPLIT_TRAIN] && !setup->data[SPLIT_EVAL])
        return;
    Table table = {.alignments = "lrrr"};
    table_add_titles(&table, "data|rows|rows dropped|missing values");
    for (int split = 0; split < SPLIT_COUNT; split++) {
        const Dataset *dataset = setup->data[split];
        if (!dataset)
            continue;
        int64_t empty = 0;
        for (int k = 0; k < inputs.count; k++)
            empty += repeats_gaps(inputs, dataset, k) ? 0 : dataset_empty_cells(dataset, k);
        bool is_own = has_own_file(setup, split);
        table_add(&table, "%s%s", split_names[split], is_own ? "" : " (held out)");
        table_add(&table, "%s", format_count(dataset_rows(dataset)).text);
        table_add(&table, "%s", is_own ? format_count(dataset_dropped_rows(dataset)).text : "-");
        table_add(&table, "%s", is_own ? format_count(empty).text : "-");
    }
    text_printf(out, "\n");
    table_finish(&table, out);
    describe_holdout(out, setup);
    describe_text(out, setup);
    for (int k = 0; k < inputs.count; k++)
        describe_classes(out, setup, k);
}

static void put_text(Json *entry, TextCounts counts)
{
    if (!counts.positions)
        return;
    json_put(entry, "texts", json_new_int(counts.texts));
    json_put(entry, "tokens", json_new_int(counts.tokens));
    json_put(entry, "trained_tokens", json_new_int(counts.trained_tokens));
    json_put(entry, "padding", json_new_int(counts.positions - counts.tokens));
}

static void put_holdout(Json *entry, const SourceSpec *eval, const Holdout *holdout, Split split)
{
    if (eval->groups)
        json_put(entry, "groups", json_new_int(holdout->groups[split]));
    if (eval->latest) {
        json_put(entry, "from", json_new_text(format_holdout_value(holdout, holdout->first[split]).text));
        json_put(entry, "to", json_new_text(format_holdout_value(holdout, holdout->last[split]).text));
    }
}

static void put_split(Json *entry, Setup *setup, Split split)
{
    const Dataset *dataset = setup->data[split];
    bool is_own = has_own_file(setup, split);
    json_put(entry, "rows", json_new_int(dataset_rows(dataset)));
    json_put(entry, "dropped_rows", json_new_int(is_own ? dataset_dropped_rows(dataset) : 0));
    put_holdout(entry, &setup->model->data.sources[SPLIT_EVAL], dataset_holdout(dataset), split);
    put_text(entry, count_text(setup, split));
    Json *missing = json_put(entry, "missing_values", json_new_object());
    Json *classes = json_put(entry, "classes", json_new_object());
    for (int k = 0; k < setup->model->data.inputs.count; k++) {
        const InputSpec *input = &setup->model->data.inputs.items[k];
        if (is_own && dataset_empty_cells(dataset, k))
            json_put(missing, input->name, json_new_int(dataset_empty_cells(dataset, k)));
        const int64_t *counts = count_classes(setup, split, k);
        Json *list = counts ? json_put(classes, input->name, json_new_array()) : NULL;
        for (int64_t number = 0; list && number < input->classes; number++) {
            Json *one = json_push(list, json_new_object());
            json_put(one, "name", json_new_text(class_name(&setup->arena, input, number)));
            json_put(one, counts_pixels(input) ? "pixels" : "rows", json_new_int(counts[number]));
        }
    }
}

Json *data_to_json(Setup *setup)
{
    Json *data = json_new_object();
    for (int split = 0; split < SPLIT_COUNT; split++)
        if (setup->data[split])
            put_split(json_put(data, split_names[split], json_new_object()), setup, split);
    return data;
}
