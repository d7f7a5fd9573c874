/* `dfrun init forecast`: writes the model for a table's series. */
#include <inttypes.h>
#include <math.h>

#include "cli/init/forecast/analysis.h"
#include "data/classes.h"

typedef struct {
    Scaffold *scaffold;
    const ForecastAnalysis *analysis;
    const char *target, *time; /* as YAML */
    Text nodes;                /* that make [horizon, width] of what is known ahead */
    Text terms;                /* their sum, as a formula */
    bool has_months;
} ForecastWriter;

static const char *yaml_list(Scaffold *scaffold, StringVec names)
{
    const char *list = "";
    vec_each (const char *, name, names)
        list = arena_printf(&scaffold->arena, "%s%s%s", list, *list ? ", " : "", yaml_text(scaffold, *name));
    return arena_printf(&scaffold->arena, "[%s]", list);
}

static int choose_width(const ForecastAnalysis *analysis)
{
    return analysis->training_values < 2000 ? 16 : analysis->training_values < 50000 ? 32 : 64;
}

static void write_vars(const ForecastWriter *writer)
{
    const ForecastAnalysis *analysis = writer->analysis;
    text_printf(
        &writer->scaffold->text,
        "vars:\n"
        "  horizon: %" PRId64 " # steps of %s\n"
        "  season: %" PRId64 " # steps%s\n"
        "  seasons: %" PRId64 " # of history, at least 2\n"
        "  least_scale: %.2g # what a flat history is scaled by, in the target's units\n"
        "  width: %d\n"
        "  dropout: 0.1\n"
        "  lr: 3e-3\n"
        "  mirrored: %g # up to 0.5: the share of windows that train upside down, so that a trend may turn\n"
        "  smoothness: %d # of the loss: near 0 it aims at the median, and from about 30 at the mean\n"
        "  past: [1 - $seasons * $season, 0] # step 0 is the last that is known\n"
        "  future: [1, $horizon]\n\n",
        analysis->horizon, format_steps(analysis->frequency, 1).text, analysis->season,
        analysis->season == 1 ? "; 1 is none" : "", analysis->seasons, analysis->least_scale,
        choose_width(analysis), analysis->training_steps < 1000 && !analysis->is_intermittent ? 0.5 : 0,
        analysis->is_intermittent ? 30 : 1);
}

static void add_embedding(ForecastWriter *writer, const char *input)
{
    text_printf(&writer->nodes,
                "  - {op: embedding, name: by_%s, in: %s, embedding_dim: $width, init: zeros}\n", input,
                input);
    text_printf(&writer->terms, "%sby_%s", writer->terms.size ? " + " : "", input);
}

static void add_calendar_part(ForecastWriter *writer, const char *part)
{
    text_printf(&writer->scaffold->text, "  %s: {column: %s, as: %s, steps: $future}\n", part, writer->time,
                part);
    add_embedding(writer, part);
}

/* A cycle is used once training sees it twice. */
static void write_calendar(ForecastWriter *writer)
{
    const double day = SECONDS_PER_DAY, year = 365 * day;
    const ForecastAnalysis *analysis = writer->analysis;
    double step = frequency_seconds(analysis->frequency), span = step * (double)analysis->training_steps;
    if (step < day && span >= 2 * day)
        add_calendar_part(writer, "hour");
    if (step < 7 * day && span >= 14 * day)
        add_calendar_part(writer, "weekday");
    writer->has_months = step < year && span >= 2 * year;
    if (writer->has_months)
        add_calendar_part(writer, "month");
}

static void write_known_columns(ForecastWriter *writer)
{
    Scaffold *scaffold = writer->scaffold;
    const ForecastAnalysis *analysis = writer->analysis;
    if (analysis->known_numbers.count || analysis->known_categories.count)
        text_printf(&scaffold->text, "  # Known ahead of time: to predict, add rows for the future with "
                                     "these, and an empty target.\n");
    if (analysis->known_numbers.count) {
        text_printf(&scaffold->text,
                    "  known:\n"
                    "    columns: %s\n"
                    "    steps: [1 - $seasons * $season, $horizon]\n"
                    "    standardize: true\n"
                    "    missing: mean\n",
                    yaml_list(scaffold, analysis->known_numbers));
        text_printf(&writer->nodes, "  - {op: along_seasons, name: by_known, in: known, channels: %d}\n",
                    analysis->known_numbers.count);
        text_printf(&writer->terms, "%sby_known", writer->terms.size ? " + " : "");
    }
    for (int k = 0; k < analysis->known_categories.count; k++) {
        Label name = label_printf("category_%d", k + 1);
        text_printf(&scaffold->text, "  %s: {column: %s, steps: $future, classes: auto, missing: unknown}\n",
                    name.text, yaml_text(scaffold, analysis->known_categories.items[k]));
        add_embedding(writer, name.text);
    }
}

static void write_inputs(ForecastWriter *writer)
{
    Scaffold *scaffold = writer->scaffold;
    text_printf(&scaffold->text,
                "inputs:\n"
                "  # With `season`, a gap repeats the season before it, and so does the future.\n"
                "  history: {column: %s, steps: $past, season: $season}\n"
                "  last_season: {column: %s, steps: $future, season: $season}\n",
                writer->target, writer->target);
    write_calendar(writer);
    write_known_columns(writer);
    text_printf(&scaffold->text,
                "  # What to predict, and where it has no value. Such gaps count in no loss or metric.\n"
                "  actual: {column: %s, steps: $future, missing: 0}\n"
                "  gaps: {column: %s, steps: $future, as: missing}\n"
                "  past_gaps: {column: %s, steps: $past, as: missing}\n",
                writer->target, writer->target, writer->target);
    if (writer->analysis->unused.count)
        text_printf(&scaffold->text, "  # Not used: %s\n",
                    yaml_comment(scaffold, list_names(writer->analysis->unused).text));
}

static void write_splits(const ForecastWriter *writer, const char *path)
{
    Scaffold *scaffold = writer->scaffold;
    const ForecastAnalysis *analysis = writer->analysis;
    StringVec keys = analysis->table.source.series;
    text_printf(&scaffold->text,
                "\ndata:\n  train: {csv: %s%s, time: %s%s%s%s}\n"
                "  eval: {holdout: %g} # the latest times, and at least a horizon\n\n",
                yaml_path(scaffold, path), analysis->table.source_keys, writer->time,
                keys.count ? ", series: " : "",
                keys.count > 1 ? yaml_list(scaffold, keys)
                : keys.count   ? yaml_text(scaffold, keys.items[0])
                               : "",
                analysis->table.source.absent_is_zero ? ", absent: zero" : "", analysis->holdout);
}

static const char blocks[] =
    "blocks:\n"
    "  # For each step ahead, it weighs the same step of all earlier seasons: [horizon, width].\n"
    "  along_seasons:\n"
    "    args: {channels: 1}\n"
    "    net:\n"
    "      - {op: reshape, shape: [$channels, -1]}\n"
    "      - {op: conv1d, out_channels: $width, kernel_size: $seasons + 1, dilation: $season}\n"
    "      - {op: transpose, dims: [1, 2]}\n"
    "  # How the history has changed from season to season, lately and on the whole: [1, width].\n"
    "  trend:\n"
    "    net:\n"
    "      - {op: slice, name: later, in: x, start: $season}\n"
    "      - {op: slice, name: earlier, in: x, end: -$season}\n"
    "      - {op: sub, name: growth, in: [later, earlier]}\n"
    "      - {op: slice, name: last_value, in: x, start: -1}\n"
    "      - {op: slice, name: last_growth, in: growth, start: -1}\n"
    "      - {op: slice, in: growth, start: -$season}\n"
    "      - {op: mean, name: recent_growth, dim: 1, keepdim: true}\n"
    "      - {op: mean, name: mean_growth, in: growth, dim: 1, keepdim: true}\n"
    "      - {op: formula, value: abs(growth - mean_growth)}\n"
    "      - {op: mean, name: unrest, dim: 1, keepdim: true}\n"
    "      - {op: concat, in: [last_value, last_growth, recent_growth, mean_growth, unrest]}\n"
    "      - {op: linear, out_features: $width}\n"
    "      - {op: reshape, shape: [1, -1]}\n"
    "\n";

static const char scaling[] =
    "net:\n"
    "  # Each window is scaled by its own history, so series of any size or level share the net.\n"
    "  - {op: mean, name: level, in: history, dim: 1, keepdim: true}\n"
    "  - {op: formula, value: abs(history - level)}\n"
    "  - {op: mean, name: spread, dim: 1, keepdim: true}\n"
    "  - {op: noise, name: coin, distribution: uniform}\n"
    "  - {op: formula, name: side, value: -1 if coin < $mirrored else 1}\n"
    "  - {op: formula, name: scale, value: side * (spread + $least_scale)}\n"
    "  - {op: formula, name: scaled_history, value: (history - level) / scale}\n"
    "  - {op: formula, name: scaled_season, value: (last_season - level) / scale}\n"
    "  - {op: concat, in: [scaled_history, scaled_season]}\n"
    "  - {op: along_seasons, name: by_season}\n"
    "  - {op: trend, name: by_trend, in: scaled_history}\n";

static const char floor_at_zero[] =
    "  - {op: min, name: lowest, in: history, dim: 1, keepdim: true}\n"
    "  - {op: formula, name: prediction, value: \"forecast if lowest < 0 else max(forecast, 0)\"}\n";

static void write_net(const ForecastWriter *writer)
{
    static const char *const metrics[] = {"mae", "rmse", "r2"};
    Text *text = &writer->scaffold->text;
    text_printf(text, "%s%s", blocks, scaling);
    if (writer->terms.size)
        text_printf(text,
                    "%s  - {op: reshape, name: sides, in: side, shape: [1, 1]}\n"
                    "  - {op: formula, value: by_season + by_trend + sides * (%s)}\n",
                    text_string(&writer->nodes), text_string(&writer->terms));
    else
        text_printf(text, "  - {op: add, in: [by_season, by_trend]}\n");
    text_printf(
        text,
        "  - {op: positional_embedding, name: by_step, init: {normal: 0.1}}\n"
        "  - {op: linear, name: hidden, out_features: $width}\n"
        "  - gelu\n"
        "  - {op: dropout, p: $dropout}\n"
        "  - {op: concat, in: [by_step, dropout], dim: 2}\n"
        "  # It starts from last season's values, and learns how to correct them.\n"
        "  - {op: linear, name: head, out_features: 1, init: zeros}\n"
        "  - {op: flatten, name: change}\n"
        "  - {op: formula, name: forecast, value: last_season + scale * change}\n"
        "%s"
        "  # A smooth L1 loss, in units of each window's own unrest. Flat or gappy histories count less.\n"
        "  - {op: formula, name: counted, value: 1 - gaps}\n"
        "  - {op: mean, name: lacking, in: past_gaps, dim: 1, keepdim: true}\n"
        "  - {op: formula, name: trust, value: 1 if spread > 1e-6 * abs(level) else 1 / (1 + abs(level / "
        "scale))}\n"
        "  - {op: formula, name: weight, value: counted * trust * (1 - lacking) * (1 - lacking)}\n"
        "  - {op: formula, name: error, value: (forecast - actual) / scale / (0.2 + 2 * by_trend.unrest)}\n"
        "  - {op: formula, name: smooth_error, value: sqrt(error * error + $smoothness * $smoothness) - "
        "$smoothness}\n"
        "  - {op: mean_loss, name: loss, in: [smooth_error, weight]}\n",
        writer->analysis->is_signed ? "  - {op: identity, name: prediction}\n" : floor_at_zero);
    for (int k = 0; k < COUNT_OF(metrics); k++)
        text_printf(text, "  - {op: %s, in: [prediction, actual, counted], baseline: last_season_%s}\n",
                    metrics[k], metrics[k]);
    for (int k = 0; k < COUNT_OF(metrics); k++)
        text_printf(text, "  - {op: %s, name: last_season_%s, in: [last_season, actual, counted]}\n",
                    metrics[k], metrics[k]);
    text_printf(text, "\noutputs: [prediction]\n\n");
}

static void write_recipe(const ForecastWriter *writer)
{
    enum { EVALUATIONS = 20, MOST_FORECASTS = 4096 };
    const ForecastAnalysis *analysis = writer->analysis;
    int64_t values = analysis->training_values;
    int largest = values < 100 ? 16 : values < 2000 ? 32 : 64;
    /* A long horizon makes each window a batch by itself. */
    while (largest > 4 && largest * analysis->horizon > MOST_FORECASTS)
        largest /= 2;
    int steps = values < 500 ? 400 : values < 2000 ? 1000 : values < 50000 ? 2000 : 4000;
    text_printf(&writer->scaffold->text,
                "train:\n"
                "  batch_size: %d\n"
                "  steps: %d\n"
                "  eval_every: %d\n"
                "  optimizer: {type: adamw, lr: $lr, weight_decay: 0.1}\n"
                "  schedule: {type: cosine}\n"
                "%s",
                batch_size_for(values, largest), steps, steps / EVALUATIONS,
                writer->has_months ? "  lr_scale: {by_month: 0.1} # a few years are easily learned by heart\n"
                                   : "");
    if (analysis->is_intermittent)
        text_printf(&writer->scaffold->text, "  ema: %g # steadies the level, which rare large values jolt\n",
                    1 - 10.0 / steps);
    text_printf(&writer->scaffold->text,
                "  # Stops after this many evaluations without a better loss, and keeps the best weights.\n"
                "  early_stopping: {metric: loss, patience: 8}\n");
}

bool write_forecast_model(Scaffold *scaffold, Error *error)
{
    ForecastAnalysis analysis;
    if (!analyse_series(scaffold, &analysis, error))
        return false;
    const char *path = scaffold->data ? scaffold->data : "data.csv";
    ForecastWriter writer = {scaffold, &analysis, yaml_text(scaffold, analysis.target),
                             yaml_text(scaffold, analysis.table.source.time)};
    write_heading(
        scaffold,
        arena_printf(&scaffold->arena, "Forecasts '%s' of %s for the next %s.", analysis.target, path,
                     format_steps(analysis.frequency, analysis.horizon).text),
        "predict",
        arena_printf(&scaffold->arena, "--data %s --to forecast.csv", yaml_comment(scaffold, path)));
    write_vars(&writer);
    write_inputs(&writer);
    write_splits(&writer, path);
    write_net(&writer);
    write_recipe(&writer);
    text_free(&writer.nodes);
    text_free(&writer.terms);
    return true;
}
