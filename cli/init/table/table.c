/* `dfrun init table`: writes the model for a table's analysis. */
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/map.h"
#include "cli/init/table/analysis.h"
#include "data/classes.h"

enum { LINE_WIDTH = 100 };

typedef struct {
    Scaffold *scaffold;
    const TableAnalysis *analysis;
    Map taken; /* names of inputs and nodes */
    const char *target_input;
    StringVec joined; /* what the first layer reads */
    Text embeddings;
} TableWriter;

/* A name for an input or a node that is like `wanted`, and that nothing else has. */
static const char *take_name(TableWriter *writer, const char *wanted)
{
    Arena *arena = &writer->scaffold->arena;
    char *plain = arena_printf(arena, "%s%.40s", isdigit((uint8_t)*wanted) ? "column_" : "", wanted);
    char *end = plain;
    for (const char *at = plain; *at; at++) {
        if (isalnum((uint8_t)*at))
            *end++ = (char)tolower(*at);
        else if (end > plain && end[-1] != '_')
            *end++ = '_';
    }
    if (end > plain && end[-1] == '_')
        end--;
    *end = '\0';
    const char *stem = *plain ? plain : "column", *name = stem;
    for (int number = 2; map_get(&writer->taken, name) != NONE; number++)
        name = arena_printf(arena, "%s_%d", stem, number);
    map_put(arena, &writer->taken, name, 0);
    return name;
}

static void begin_input(TableWriter *writer, const char *name, const ColumnProfile *column)
{
    text_printf(&writer->scaffold->text, "  %s: {", name);
    if (strcmp(name, column->name) != 0)
        text_printf(&writer->scaffold->text, "column: %s, ", yaml_text(writer->scaffold, column->name));
}

static void write_numbers(TableWriter *writer, FeatureKind kind, const char *name, const char *comment)
{
    Scaffold *scaffold = writer->scaffold;
    Text *text = &scaffold->text;
    size_t line_start = 0;
    for (int k = 0; k < writer->analysis->profile.columns.count; k++) {
        if (writer->analysis->feature_kinds[k] != kind)
            continue;
        const char *column = yaml_text(scaffold, writer->analysis->profile.columns.items[k].name);
        if (!line_start) {
            name = take_name(writer, name);
            vec_push(&scaffold->arena, &writer->joined, name);
            text_printf(text, "  # %s\n  %s:\n", comment, name);
            line_start = text->size;
            text_printf(text, "    columns: [%s", column);
        } else if (text->size - line_start + strlen(column) > LINE_WIDTH) {
            line_start = text->size + 2;
            text_printf(text, ",\n              %s", column);
        } else {
            text_printf(text, ", %s", column);
        }
    }
    if (line_start)
        text_printf(text,
                    "]\n%s    standardize: true\n    missing: mean # for an empty cell; or error, drop, or a "
                    "number\n",
                    kind == FEATURE_SKEWED ? "    transform: log1p\n" : "");
}

static void end_with_values(TableWriter *writer, const ColumnProfile *column)
{
    enum { SHOWN = 4 };
    StringVec names = column->distinct;
    names.count = (int)min_i64(names.count, SHOWN);
    const char *list = yaml_comment(writer->scaffold, list_names(names).text);
    text_printf(&writer->scaffold->text, "} # %d: %s%s\n", column->distinct.count, list,
                column->distinct.count > SHOWN && !strstr(list, "…") ? ", …" : "");
}

static void write_categories(TableWriter *writer)
{
    Scaffold *scaffold = writer->scaffold;
    for (int k = 0; k < writer->analysis->profile.columns.count; k++) {
        const ColumnProfile *column = &writer->analysis->profile.columns.items[k];
        if (writer->analysis->feature_kinds[k] != FEATURE_CATEGORICAL)
            continue;
        if (!writer->embeddings.size) {
            text_printf(&scaffold->text,
                        "  # Categories. An empty cell, or a name that training did not see, "
                        "is the class \"unknown\".\n");
            text_printf(&writer->embeddings,
                        "  # Each category learns a short vector for each of its names.\n");
        }
        const char *name = take_name(writer, column->name);
        begin_input(writer, name, column);
        text_printf(&scaffold->text, "classes: auto, unknown: true, missing: unknown");
        end_with_values(writer, column);
        vec_push(&scaffold->arena, &writer->joined,
                 take_name(writer, arena_printf(&scaffold->arena, "%.30s_vector", name)));
        text_printf(&writer->embeddings,
                    "  - {op: embedding, name: %s, in: %s, embedding_dim: %d, init: {normal: 0.1}}\n",
                    vec_last(writer->joined), name, (int)min_i64(column->distinct.count / 2 + 2, 16));
    }
}

static void write_target(TableWriter *writer)
{
    Scaffold *scaffold = writer->scaffold;
    const ColumnProfile *target = writer->analysis->target;
    text_printf(&scaffold->text, "  # What to predict. Training leaves out rows without it%s.\n",
                writer->analysis->is_classifier ? "" : ", and predictions come back in its own units");
    begin_input(writer, writer->target_input, target);
    if (writer->analysis->is_classifier) {
        text_printf(&scaffold->text, "classes: auto, missing: drop");
        end_with_values(writer, target);
    } else {
        Label scaling = writer->analysis->has_log_link ? label_printf("std: %.4g", target->deviation)
                                                       : (Label){"standardize: true"};
        text_printf(&scaffold->text, "%s, missing: drop} # from %.10g to %.10g\n", scaling.text,
                    target->lowest, target->highest);
    }
}

static void reserve_usual_names(TableWriter *writer)
{
    static const char *const reserved[] = {"hidden",   "logits",   "prediction", "concat", "cross_entropy",
                                           "accuracy", "mse_loss", "loss",       "null"};
    for (int k = 0; k < COUNT_OF(reserved); k++)
        map_put(&writer->scaffold->arena, &writer->taken, reserved[k], 0);
}

const char *write_target_input(const TableAnalysis *analysis, const char *const *reserved)
{
    TableWriter writer = {analysis->scaffold, analysis};
    reserve_usual_names(&writer);
    for (; *reserved; reserved++)
        map_put(&writer.scaffold->arena, &writer.taken, *reserved, 0);
    writer.target_input = take_name(&writer, analysis->target->name);
    write_target(&writer);
    return writer.target_input;
}

static void write_inputs(TableWriter *writer)
{
    Scaffold *scaffold = writer->scaffold;
    writer->target_input = take_name(writer, writer->analysis->target->name);
    text_printf(&scaffold->text, "inputs:\n");
    write_numbers(writer, FEATURE_NUMERIC, "numbers", "Each column is scaled to mean 0 and deviation 1.");
    write_numbers(writer, FEATURE_SKEWED, "amounts",
                  "These span orders of magnitude, so their logarithms are used.");
    write_categories(writer);
    write_target(writer);
    for (int k = 0; k < writer->analysis->profile.columns.count; k++)
        if (writer->analysis->leaks_target[k])
            text_printf(&scaffold->text,
                        "  # '%s' alone gives the target away. Take it out unless it is known in time.\n",
                        yaml_comment(scaffold, writer->analysis->profile.columns.items[k].name));
    for (int k = 0, listed = 0; k < writer->analysis->profile.columns.count; k++)
        if (writer->analysis->reasons[k])
            text_printf(&scaffold->text, "%s  #   '%s': %s\n",
                        listed++ ? "" : "  # Columns that are left out:\n",
                        yaml_comment(scaffold, writer->analysis->profile.columns.items[k].name),
                        yaml_comment(scaffold, writer->analysis->reasons[k]));
}

/* Poisson regression. Unlike the squared error of logarithms it has the mean for its best answer, and unlike
 * that of amounts it is not ruled by the largest few. */
static void write_log_link(TableWriter *writer)
{
    const ColumnProfile *target = writer->analysis->target;
    const char *name = writer->target_input;
    text_printf(
        &writer->scaffold->text,
        "  # The amounts are skewed, so the net learns their logarithm, by a Poisson loss under which\n"
        "  # predictions add up to the true total. A `transform` on the target would make them too low.\n"
        "  - {op: linear, name: log_ratio, out_features: 1, init: zeros} # to the mean\n"
        "  # Past the largest amount, predictions grow in a straight line, so that an odd row cannot "
        "overflow.\n"
        "  - {op: formula, name: excess, value: log_ratio + log($mean / $largest)}\n"
        "  - {op: formula, name: log_amount, value: log($largest) + (excess if excess < 0 else "
        "log1p(excess))}\n"
        "  - {op: formula, name: prediction, value: exp(log_amount)}\n"
        "  - op: formula # half the Poisson deviance\n"
        "    value: prediction - %s + (%s * (log(%s) - log_amount) if %s > 0 else 0)\n"
        "  - {op: mean_loss, name: poisson_loss, weight: 1 / $mean}\n"
        "  # Only reported: always guessing the mean gives about 1. It also gives predictions their units.\n"
        "  - {op: mse_loss, in: [prediction, %s], weight: 0}\n\n"
        "outputs: [prediction]\n\n"
        "vars: {mean: %.4g, largest: %.4g} # of the target, in units of its `std`\n\n",
        name, name, name, name, name, target->mean / target->deviation, target->highest / target->deviation);
}

static void write_blocks(TableWriter *writer, int width)
{
    Text *text = &writer->scaffold->text;
    text_printf(text,
                "blocks:\n"
                "  layer:\n"
                "    net:\n"
                "      - {op: linear, out_features: %d}\n"
                "      - relu\n",
                width);
    /* Dropout would bias these predictions: the exponential of a noisy logit has another mean without the
     * noise. */
    if (!writer->analysis->is_imbalanced)
        text_printf(
            text,
            "      - {op: dropout, p: 0.1} # raise it if the training loss falls far below the eval loss\n");
}

static void write_net(TableWriter *writer)
{
    Text *text = &writer->scaffold->text;
    const char *target = writer->target_input;
    text_printf(text, "\nnet:\n%s", text_string(&writer->embeddings));
    if (writer->joined.count > 1) {
        text_printf(text, "  - {op: concat, in: [");
        for (int k = 0; k < writer->joined.count; k++)
            text_printf(text, "%s%s", k ? ", " : "", writer->joined.items[k]);
        text_printf(text, "]}\n");
    }
    text_printf(text, "  - {op: layer, name: hidden, repeat: 2}\n");
    if (writer->analysis->is_classifier)
        text_printf(text,
                    "  - {op: linear, name: logits, out_features: $%s.classes}\n"
                    "  - {op: cross_entropy, in: [logits, %s]}\n"
                    "  - {op: accuracy, in: [logits, %s]}\n\n",
                    target, target, target);
    else if (writer->analysis->has_log_link)
        write_log_link(writer);
    else
        text_printf(text,
                    "  - {op: linear, name: prediction, out_features: 1}\n"
                    "  # In standardized units: always guessing the mean gives about 1.\n"
                    "  - {op: mse_loss, in: [prediction, %s]}\n\n",
                    target);
}

/* Where a few rows carry the target, large or noisy steps make the level of all predictions swing from epoch
 * to epoch, and early stopping would keep one such swing. So steps are small, a batch holds some rare events,
 * and the weights decay within a few epochs. */
static void write_recipe(TableWriter *writer, int64_t rows, int64_t training_rows)
{
    enum { LARGEST_BATCH = 512, FEWEST_BATCHES = 50 };
    const TableAnalysis *analysis = writer->analysis;
    Text *text = &writer->scaffold->text;
    int batch_size = batch_size_for(training_rows, rows < 5000 ? 32 : rows < 200000 ? 128 : LARGEST_BATCH);
    while (batch_size * analysis->rare_share < 2 && batch_size < LARGEST_BATCH &&
           training_rows / batch_size / 2 >= FEWEST_BATCHES)
        batch_size *= 2;
    text_printf(text, "train:\n  batch_size: %d\n  epochs: %d\n", batch_size,
                epochs_for(analysis->is_imbalanced ? 6000 : 20000, training_rows, batch_size, 10, 60));
    if (analysis->is_imbalanced)
        text_printf(text,
                    "  optimizer: {type: adamw, lr: 1e-3, weight_decay: %.2g}\n  no_decay: [\"*.bias\"]\n",
                    fmin(0.5, 200.0 * batch_size / (double)training_rows));
    else
        text_printf(text, "  optimizer: {type: adamw, lr: 3e-3, weight_decay: 0.05}\n");
    text_printf(text,
                "  schedule: {type: cosine}\n"
                "  # Stops after this many epochs without a better eval loss, and keeps the best weights.\n"
                "  early_stopping: {metric: loss, patience: 15}\n");
}

static void write_model(TableWriter *writer, const char *path)
{
    Scaffold *scaffold = writer->scaffold;
    /* The target's name stands in a formula, so it cannot be a word of that language either. */
    static const char *const for_log_link[] = {"log_ratio", "excess", "log_amount", "poisson_loss",
                                               "if",        "else",   "and",        "or",
                                               "not",       "true",   "false"};
    reserve_usual_names(writer);
    for (int k = 0; writer->analysis->has_log_link && k < COUNT_OF(for_log_link); k++)
        map_put(&scaffold->arena, &writer->taken, for_log_link[k], 0);
    int64_t rows = filled_cells(writer->analysis->target);
    double holdout = rows < (writer->analysis->is_imbalanced ? 200000 : 10000) ? 0.2 : 0.1;
    write_heading(scaffold,
                  arena_printf(&scaffold->arena, "Predicts '%s' from the other columns of %s.",
                               writer->analysis->target->name, path),
                  "predict", "--data new.csv --to predictions.csv");
    write_inputs(writer);
    text_printf(&scaffold->text,
                "\ndata:\n  train: {csv: %s%s}\n  eval: {holdout: %g} # rows set aside to judge by; or {csv: "
                "FILE}\n\n",
                yaml_path(scaffold, path), writer->analysis->source_keys, holdout);
    write_blocks(writer, rows < 5000 || (double)rows * writer->analysis->rare_share < 500 ? 64 : 256);
    write_net(writer);
    write_recipe(writer, rows, rows - llround(holdout * (double)rows));
    text_free(&writer->embeddings);
}

bool write_table_model(Scaffold *scaffold, Error *error)
{
    TableAnalysis analysis;
    if (!analyse_table(scaffold, &analysis, error))
        return false;
    write_model(&(TableWriter){scaffold, .analysis = &analysis},
                scaffold->data ? scaffold->data : "data.csv");
    return true;
}
