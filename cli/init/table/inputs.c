#include "cli/init/table/inputs.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/map.h"
#include "cli/init/table/column_heuristics.h"
#include "data/classes.h"

typedef struct {
    Scaffold *scaffold;
    const TableAnalysis *analysis;
    Map taken; /* names of inputs and nodes */
    TableInputs inputs;
    StringVec ranks; /* inputs from 0 to 1 */
    Text encoders;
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

/* For an input or a node that is made from a column. */
static const char *take_part_name(TableWriter *writer, const char *stem, const char *part)
{
    return take_name(writer, arena_printf(&writer->scaffold->arena, "%.24s_%s", stem, part));
}

static void add_feature(TableWriter *writer, const char *name)
{
    vec_push(&writer->scaffold->arena, &writer->inputs.features, name);
}

/* Ends the line. */
static void write_column_list(TableWriter *writer, StringVec columns)
{
    Text *text = &writer->scaffold->text;
    write_yaml_list(writer->scaffold, text, columns, text->size - strlen("    columns: &numbers "),
                    LIST_INDENT);
    text_printf(text, "\n");
}

/* The list has an anchor, so that a column that the user takes out of it is out of both inputs. */
static void write_numbers(TableWriter *writer, FeatureKind kind, const char *name, const char *comment)
{
    Scaffold *scaffold = writer->scaffold;
    StringVec columns = {0};
    for (int k = 0; k < writer->analysis->profile.columns.count; k++)
        if (writer->analysis->features[k].kind == kind)
            vec_push(&scaffold->arena, &columns, writer->analysis->profile.columns.items[k].name);
    if (!columns.count)
        return;
    name = take_name(writer, name);
    add_feature(writer, name);
    vec_push(&scaffold->arena, &writer->ranks, take_part_name(writer, name, "ranked"));
    text_printf(&scaffold->text, "  # %s\n  %s:\n    columns: &%s ", comment, name, name);
    write_column_list(writer, columns);
    text_printf(&scaffold->text,
                "%s"
                "    standardize: true\n"
                "    clamp: true # to near the range of the training rows\n"
                "    missing: mean # for an empty cell; or error, drop, or a number\n"
                "  %s: {columns: *%s, transform: quantile, missing: mean}\n",
                kind == FEATURE_SKEWED ? "    transform: log1p\n" : "", vec_last(writer->ranks), name);
}

static void write_gaps(TableWriter *writer)
{
    Scaffold *scaffold = writer->scaffold;
    StringVec columns = {0};
    for (int k = 0; k < writer->analysis->profile.columns.count; k++) {
        FeatureKind kind = writer->analysis->features[k].kind;
        const ColumnProfile *column = &writer->analysis->profile.columns.items[k];
        if (column->missing && kind != FEATURE_UNUSED && kind != FEATURE_CATEGORICAL && kind != FEATURE_WORDS)
            vec_push(&scaffold->arena, &columns, column->name);
    }
    if (!columns.count)
        return;
    add_feature(writer, take_name(writer, "gaps"));
    text_printf(&scaffold->text,
                "  # That a cell is empty may itself tell something.\n  %s:\n    as: missing\n    columns: ",
                vec_last(writer->inputs.features));
    write_column_list(writer, columns);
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

static void embed(TableWriter *writer, const char *input, int classes)
{
    add_feature(writer, take_part_name(writer, input, "vector"));
    text_printf(&writer->encoders,
                "  - {op: embedding, name: %s, in: %s, embedding_dim: %d, init: {normal: 0.1}}\n",
                vec_last(writer->inputs.features), input, (int)min_i64(classes / 2 + 2, 16));
}

static void write_category(TableWriter *writer, const ColumnProfile *column, const Feature *feature)
{
    (void)feature;
    const char *name = take_name(writer, column->name);
    begin_input(writer, name, column);
    text_printf(&writer->scaffold->text, "classes: auto, unknown: true, missing: unknown");
    end_with_values(writer, column);
    embed(writer, name, column->distinct.count);
}

static void write_words(TableWriter *writer, const ColumnProfile *column, const Feature *feature)
{
    enum { MOST_WORDS = 256 };
    const char *name = take_name(writer, column->name), *vectors = take_part_name(writer, name, "words");
    const char *kept = take_part_name(writer, name, "kept");
    begin_input(writer, name, column);
    text_printf(&writer->scaffold->text, "as: words, shape: [%" PRId64 "], classes: %d}\n",
                min_i64(divide_up(feature->most_words * 5 / 4 + 1, 8) * 8, MOST_WORDS),
                filled_cells(column) < 20000 ? 4096 : 16384);
    add_feature(writer, take_part_name(writer, name, "vector"));
    text_printf(&writer->encoders,
                "  - {op: embedding, name: %s, in: %s, embedding_dim: 8, init: zeros}\n"
                "  - {op: dropout, name: %s, p: 0.7} # so that no row is known by its rare words\n"
                "  - {op: mean_of_tokens, name: %s, in: [%s, %s]}\n",
                vectors, name, kept, vec_last(writer->inputs.features), kept, name);
    writer->inputs.has_words = true;
}

/* `part` is a value of `as`, or NULL. Returns the input's name. */
static const char *write_time_input(TableWriter *writer, const ColumnProfile *column, const char *suffix,
                                    const char *part, const char *keys)
{
    const char *name =
        suffix ? take_part_name(writer, column->name, suffix) : take_name(writer, column->name);
    begin_input(writer, name, column);
    text_printf(&writer->scaffold->text, "%s%s}\n", part ? label_printf("as: %s, ", part).text : "", keys);
    return name;
}

/* Returns the name of the phase's input. */
static const char *write_cycle(TableWriter *writer, const ColumnProfile *column, const char *part, int bins)
{
    const char *name = write_time_input(writer, column, part, part, "missing: mean");
    add_feature(writer, take_name(writer, arena_printf(&writer->scaffold->arena, "%s_curve", part)));
    text_printf(&writer->encoders,
                "  - {op: piecewise_linear, name: %s, in: %s, bins: %d, embedding_dim: 4}\n",
                vec_last(writer->inputs.features), name, bins);
    return name;
}

/* Training may lack part of a single year. Unlike a curve, a wave bridges that gap across the year's end. */
static void write_wave(TableWriter *writer, const char *phase)
{
    static const char *const functions[] = {"sin", "cos"};
    for (int k = 0; k < COUNT_OF(functions); k++) {
        add_feature(writer, take_part_name(writer, "year", functions[k]));
        text_printf(&writer->encoders, "  - {op: formula, name: %s, value: %s(2 * pi * %s)}\n",
                    vec_last(writer->inputs.features), functions[k], phase);
    }
}

static const char scaled[] = "standardize: true, clamp: true, missing: mean",
                  ranked[] = "transform: quantile, missing: mean";

/* The drift method: beyond the training rows the bends are 0, which leaves the line through the first level
 * and the last. A line over the rank stays at the last. */
static void write_trend(TableWriter *writer, const ColumnProfile *column, const Feature *feature,
                        const char *part)
{
    Arena *arena = &writer->scaffold->arena;
    const char *time = write_time_input(writer, column, NULL, part, scaled);
    const char *rank = write_time_input(writer, column, "ranked", part, ranked);
    const char *line = take_part_name(writer, column->name, "line");
    text_printf(&writer->encoders, "  - {op: formula, name: %s, value: %s if $extrapolate else 4 * %s - 2}\n",
                line, time, rank);
    vec_push(arena, &writer->inputs.trends, line);
    for (int k = 1; k <= feature->bends; k++) {
        vec_push(arena, &writer->inputs.trends,
                 take_part_name(writer, column->name, label_printf("bend_%d", k).text));
        text_printf(&writer->encoders, "  - {op: formula, name: %s, value: sin(%d * pi * %s)}\n",
                    vec_last(writer->inputs.trends), k, rank);
    }
}

static void write_time(TableWriter *writer, const ColumnProfile *column, const Feature *feature)
{
    const char *part =
        column->dates.is_dates || (column->dates.may_be_dates && holds_years(column)) ? "time" : NULL;
    if (feature->kind == FEATURE_TREND) {
        write_trend(writer, column, feature, part);
    } else if (feature->kind == FEATURE_DATE) {
        add_feature(writer, write_time_input(writer, column, NULL, part, scaled));
        vec_push(&writer->scaffold->arena, &writer->ranks,
                 write_time_input(writer, column, "ranked", part, ranked));
    }
    if (feature->cycles.time_of_day)
        write_cycle(writer, column, "time_of_day", filled_cells(column) < 2000 ? 24 : 48);
    if (feature->cycles.weekday)
        embed(writer, write_time_input(writer, column, "weekday", "weekday", "missing: unknown"), 7);
    if (feature->cycles.day)
        embed(writer, write_time_input(writer, column, "day", "day", "missing: unknown"), 0);
    if (!feature->cycles.time_of_year)
        return;
    const char *phase = write_cycle(writer, column, "time_of_year", filled_cells(column) < 2000 ? 24 : 52);
    if (feature->kind == FEATURE_CLOCK)
        write_wave(writer, phase);
}

/* The columns that get inputs of their own, with a comment above those and one above their nodes. */
static const struct {
    FeatureKind first, last;
    void (*write)(TableWriter *writer, const ColumnProfile *column, const Feature *feature);
    const char *of_inputs, *of_nodes;
} sections[] = {
    {FEATURE_CATEGORICAL, FEATURE_CATEGORICAL, write_category,
     "Categories. An empty cell, or a name that training did not see, is the class \"unknown\".",
     "Each category learns a short vector for each of its names."},
    {FEATURE_WORDS, FEATURE_WORDS, write_words, "Free text, as up to `shape` hashed words.",
     "A text is the mean of a vector for each of its words."},
    {FEATURE_TREND, FEATURE_CLOCK, write_time,
     "Times, and the cycles of the calendar that the table can show.",
     "Cycles come back. The bends of a trend end with the training rows, and its line may go on."},
};

static void write_section(TableWriter *writer, int section)
{
    Text earlier = writer->encoders;
    writer->encoders = (Text){0};
    for (int k = 0, written = 0; k < writer->analysis->profile.columns.count; k++) {
        const Feature *feature = &writer->analysis->features[k];
        if (feature->kind < sections[section].first || feature->kind > sections[section].last)
            continue;
        if (!written++)
            text_printf(&writer->scaffold->text, "  # %s\n", sections[section].of_inputs);
        sections[section].write(writer, &writer->analysis->profile.columns.items[k], feature);
    }
    if (writer->encoders.size)
        text_printf(&earlier, "  # %s\n%s", sections[section].of_nodes, text_string(&writer->encoders));
    text_free(&writer->encoders);
    writer->encoders = earlier;
}

static void encode_ranks(TableWriter *writer)
{
    if (writer->ranks.count)
        text_printf(&writer->encoders,
                    "  # Curves over each number's rank let the net learn thresholds, as trees do.\n");
    vec_each (const char *, rank, writer->ranks) {
        add_feature(writer, take_name(writer, "curves"));
        text_printf(&writer->encoders,
                    "  - {op: piecewise_linear, name: %s, in: %s, bins: $bins, embedding_dim: $curves}\n",
                    vec_last(writer->inputs.features), *rank);
        writer->inputs.has_bins = true;
    }
}

static void write_target(TableWriter *writer)
{
    Scaffold *scaffold = writer->scaffold;
    const ColumnProfile *target = writer->analysis->target;
    text_printf(&scaffold->text, "  # What to predict. Training leaves out rows without it%s.\n",
                writer->analysis->is_classifier ? "" : ", and predictions come back in its own units");
    begin_input(writer, writer->inputs.target, target);
    if (writer->analysis->is_classifier) {
        text_printf(&scaffold->text, "classes: auto, missing: drop");
        end_with_values(writer, target);
    } else {
        Label scaling = writer->analysis->has_log_link ? label_printf("std: %.4g", target->deviation)
                                                       : (Label){"standardize: true"};
        text_printf(&scaffold->text, "%s, missing: drop} # from %.10g to %.10g\n", scaling.text,
                    target->lowest, target->highest);
    }
    writer->inputs.judges = writer->inputs.target;
    if (!writer->analysis->weight)
        return;
    writer->inputs.weight = take_name(writer, writer->analysis->weight->name);
    writer->inputs.judges =
        arena_printf(&scaffold->arena, "%s, %s", writer->inputs.target, writer->inputs.weight);
    text_printf(&scaffold->text,
                "  # How much each row counts, in the loss and the metrics. `predict` does not need it.\n");
    begin_input(writer, writer->inputs.weight, writer->analysis->weight);
    text_printf(&scaffold->text, "missing: error}\n");
}

/* `reserved` ends with NULL. */
static TableWriter begin_writer(const TableAnalysis *analysis, const char *const *reserved)
{
    static const char *const usual[] = {"logits", "prediction", "cross_entropy", "accuracy",
                                        "f1",     "auc",        "mse_loss",      "mae",
                                        "rmse",   "r2",         "loss",          "null"};
    TableWriter writer = {analysis->scaffold, analysis};
    for (int k = 0; k < COUNT_OF(usual); k++)
        map_put(&writer.scaffold->arena, &writer.taken, usual[k], 0);
    for (; *reserved; reserved++)
        map_put(&writer.scaffold->arena, &writer.taken, *reserved, 0);
    writer.inputs.target = take_name(&writer, analysis->target->name);
    return writer;
}

const char *write_target_input(const TableAnalysis *analysis, const char *const *reserved)
{
    TableWriter writer = begin_writer(analysis, reserved);
    write_target(&writer);
    return writer.inputs.judges;
}

static void write_remarks(const TableAnalysis *analysis)
{
    Scaffold *scaffold = analysis->scaffold;
    for (int k = 0; k < analysis->profile.columns.count; k++)
        if (analysis->features[k].leaks_target)
            text_printf(&scaffold->text,
                        "  # '%s' alone gives the target away. Take it out unless it is known in time.\n",
                        yaml_comment(scaffold, analysis->profile.columns.items[k].name));
    for (int k = 0, listed = 0; k < analysis->profile.columns.count; k++)
        if (analysis->features[k].reason)
            text_printf(&scaffold->text, "%s  #   '%s': %s\n",
                        listed++ ? "" : "  # Columns that are left out:\n",
                        yaml_comment(scaffold, analysis->profile.columns.items[k].name),
                        yaml_comment(scaffold, analysis->features[k].reason));
}

TableInputs write_inputs(const TableAnalysis *analysis)
{
    /* The net's nodes; and since inputs stand in formulas, the words of that language. */
    static const char *const reserved[] = {"features",  "gates",  "hidden",     "drift",    "with_trend",
                                           "log_ratio", "excess", "log_amount", "deviance", "poisson_loss",
                                           "pi",        "if",     "else",       "and",      "or",
                                           "not",       "true",   "false",      NULL};
    Scaffold *scaffold = analysis->scaffold;
    TableWriter writer = begin_writer(analysis, reserved);
    text_printf(&scaffold->text, "inputs:\n");
    write_numbers(&writer, FEATURE_NUMERIC, "numbers",
                  "Each column is scaled to mean 0 and deviation 1, and read again as its rank.");
    write_numbers(&writer, FEATURE_SKEWED, "amounts",
                  "These span orders of magnitude, so their logarithms are used.");
    write_gaps(&writer);
    for (int section = 0; section < COUNT_OF(sections); section++)
        write_section(&writer, section);
    encode_ranks(&writer);
    write_target(&writer);
    write_remarks(analysis);
    writer.inputs.encoders = take_text(scaffold, &writer.encoders);
    return writer.inputs;
}
