#include "run/infer/prediction_table.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "data/classes.h"
#include "data/csv/writer.h"
#include "data/sample.h"
#include "data/series/view.h"

/* A float comes back exactly from nine digits, of which about seven mean something. */
enum { PROBABILITY_DIGITS = 6, REGRESSION_DIGITS = 7, EXACT_DIGITS = 9 };

static const InputSpec *target_of(const Setup *setup, const OutputInfo *info)
{
    return &setup->model->data.inputs.items[info->target];
}

/* The column's name where there is one for each element, else NAME or NAME_0, NAME_1, … */
static const char *element_name(Arena *arena, const char *name, StringVec columns, int64_t width,
                                int64_t element)
{
    if (columns.count == width)
        return columns.items[element];
    return width == 1 ? name : arena_printf(arena, "%s_%" PRId64, name, element);
}

static void put_raw_headers(Setup *setup, const OutputInfo *info, int64_t steps, Text *text)
{
    StringVec columns = {0};
    vec_each (const InputSpec, input, setup->model->data.inputs)
        if (!strcmp(input->name, info->value->name) &&
            !(input_reads_dates(input) && input->columns.count == 1))
            columns = input->labels.count ? input->labels : input->columns;
    for (int64_t k = 0; k < info->width / steps; k++)
        csv_put_text(text, element_name(&setup->arena, info->value->name, columns, info->width / steps, k));
}

/* Whether the output's probabilities follow a cell with the likely labels. */
static bool lists_labels(const Setup *setup, const OutputInfo *info)
{
    return info->kind == OUTPUT_MULTILABEL && target_of(setup, info)->labels.count;
}

/* Returns the class names, if any. `prefix` tells apart the headers of several outputs. */
static const char **put_headers(Setup *setup, const OutputInfo *info, const char *prefix, int64_t steps,
                                Text *text)
{
    Arena *arena = &setup->arena;
    const InputSpec *target = target_of(setup, info);
    int64_t values = info->kind == OUTPUT_CLASSIFICATION ? 1 : info->width / steps;
    StringVec columns = target->labels.count ? target->labels : target->columns;
    if (lists_labels(setup, info))
        csv_put_text(text, arena_printf(arena, "%spredicted_%s", prefix, input_column(target, 0)));
    for (int64_t k = 0; k < values; k++)
        csv_put_text(text, arena_printf(arena, "%s%s_%s", prefix,
                                        info->kind == OUTPUT_MULTILABEL ? "p" : "predicted",
                                        element_name(arena, target->name, columns, values, k)));
    if (info->kind != OUTPUT_CLASSIFICATION)
        return NULL;
    const char **names = arena_new(arena, const char *, output_class_count(info));
    for (int64_t k = 0; k < output_class_count(info); k++) {
        names[k] = class_name(arena, target, k);
        csv_put_text(text, arena_printf(arena, "%sp_%s", prefix, names[k]));
    }
    return names;
}

/* A forecast has a row for each step, if those are the last dimension of every output. */
static void find_steps(PredictionTable *table, IntVec outputs)
{
    const Setup *setup = table->setup;
    const InputSpec *target = NULL;
    vec_each (const InputSpec, input, setup->model->data.inputs)
        target = !target && input_is_forecast(input) ? input : target;
    if (!target || !dataset_has_steps(setup->data[SPLIT_EVAL]))
        return;
    int64_t steps = input_step_count(target);
    vec_each (const int, output, outputs) {
        OutputInfo info = output_info_of(setup->net, *output);
        Shape shape = info.value->shape;
        bool has_steps = info.kind == OUTPUT_RAW
                             ? steps == 1 || (shape.rank > 1 && shape.dims[shape.rank - 1] == steps)
                             : input_step_count(target_of(setup, &info)) == steps &&
                                   input_first_step(target_of(setup, &info)) == input_first_step(target);
        if (!has_steps)
            return;
    }
    table->first_step = input_first_step(target);
    table->steps = steps;
}

PredictionTable prediction_table_begin(Setup *setup, IntVec outputs, Text *text)
{
    PredictionTable table = {setup, .class_names = arena_new(&setup->arena, const char **, outputs.count),
                             .steps = 1};
    find_steps(&table, outputs);
    StringVec tags = dataset_tag_names(setup->data[SPLIT_EVAL]);
    vec_each (const char *, tag, tags)
        csv_put_text(text, *tag);
    for (int k = 0; k < outputs.count; k++) {
        OutputInfo info = output_info_of(setup->net, outputs.items[k]);
        vec_push(&setup->arena, &table.outputs, info);
        const char *prefix = outputs.count > 1 ? arena_printf(&setup->arena, "%s.", info.value->name) : "";
        if (info.kind == OUTPUT_RAW)
            put_raw_headers(setup, &info, table.steps, text);
        else
            table.class_names[k] = put_headers(setup, &info, prefix, table.steps, text);
    }
    csv_end_row(text);
    return table;
}

static double sigmoid(double logit)
{
    return 1 / (1 + exp(-logit));
}

/* The predicted class, then the softmax of the logits, or the sigmoid of a single one. */
static void put_class(const OutputInfo *info, const char **names, const float *logits, Text *text)
{
    int64_t best = output_predicted_class(info, logits);
    csv_put_text(text, names[best]);
    if (info->width == 1) {
        csv_put_number(text, sigmoid(-logits[0]), PROBABILITY_DIGITS);
        csv_put_number(text, sigmoid(logits[0]), PROBABILITY_DIGITS);
        return;
    }
    double sum = 0, highest = logits[best];
    for (int64_t k = 0; k < info->width; k++)
        sum += exp(logits[k] - highest);
    for (int64_t k = 0; k < info->width; k++)
        csv_put_number(text, exp(logits[k] - highest) / sum, PROBABILITY_DIGITS);
}

static void put_labels(StringVec labels, const float *logits, Text *text)
{
    Text cell = {0};
    for (int k = 0; k < labels.count; k++)
        if (logits[k] > 0)
            text_printf(&cell, "%s%s", cell.size ? ";" : "", labels.items[k]);
    csv_put_text(text, text_string(&cell));
    text_free(&cell);
}

static void put_numbers(const PredictionTable *table, const OutputInfo *info, const void *row, int64_t step,
                        Text *text)
{
    const Setup *setup = table->setup;
    const float *values = row;
    if (lists_labels(setup, info))
        put_labels(target_of(setup, info)->labels, values, text);
    for (int64_t k = step; k < info->width; k += table->steps) {
        if (info->kind == OUTPUT_REGRESSION)
            csv_put_number(text, sample_restore(target_of(setup, info), k, values[k]), REGRESSION_DIGITS);
        else if (info->kind == OUTPUT_MULTILABEL)
            csv_put_number(text, sigmoid(values[k]), PROBABILITY_DIGITS);
        else if (info->value->type == TYPE_I32)
            csv_put_number(text, ((const int32_t *)row)[k], EXACT_DIGITS);
        else
            csv_put_number(text, values[k], EXACT_DIGITS);
    }
}

static void put_empty_cells(const Setup *setup, const OutputInfo *info, int64_t steps, bool is_alone,
                            Text *text)
{
    int64_t cells = info->kind == OUTPUT_CLASSIFICATION ? 1 + output_class_count(info)
                                                        : lists_labels(setup, info) + info->width / steps;
    /* Readers skip a blank line, and later rows would then be out of step. */
    if (cells == 1 && is_alone)
        text_printf(text, "\"\"");
    while (cells--)
        csv_put_text(text, "");
}

void prediction_table_add(const PredictionTable *table, const Collector *collector, const StepOrder *order,
                          Text *text)
{
    const Dataset *dataset = table->setup->data[SPLIT_EVAL];
    int tags = dataset_tag_names(dataset).count;
    for (int64_t line = 0; line < order->valid_rows * table->steps; line++) {
        int64_t index = line / table->steps, step = line % table->steps;
        int64_t row = order->batch * table->setup->net->rows + index;
        for (int tag = 0; tag < tags; tag++)
            csv_put_text(text, dataset_has_steps(dataset)
                                   ? dataset_step_tag(dataset, row, table->first_step + step, tag)
                                   : dataset_tag(dataset, row, tag));
        for (int k = 0; k < table->outputs.count; k++) {
            const OutputInfo *info = &table->outputs.items[k];
            const void *values = collected_row(collector, k, order->batch, index);
            if (dataset_row_has_gap(dataset, row))
                put_empty_cells(table->setup, info, table->steps, !tags && table->outputs.count == 1, text);
            else if (info->kind == OUTPUT_CLASSIFICATION)
                put_class(info, table->class_names[k], values, text);
            else
                put_numbers(table, info, values, step, text);
        }
        csv_end_row(text);
    }
}
