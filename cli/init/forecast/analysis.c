#include "cli/init/forecast/analysis.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/init/forecast/layout.h"
#include "data/series/windows.h"

enum { LONGEST_SEASON = 1500, LONGEST_HISTORY = 3000, LONGEST_HORIZON = 10000 };

typedef struct {
    Scaffold *scaffold;
    ForecastAnalysis *analysis;
    DataSpec spec; /* with the target alone */
    SeriesView view;
    int64_t last_trained;
} Study;

static bool sort_columns(Study *study, Error *error)
{
    Scaffold *scaffold = study->scaffold;
    ForecastAnalysis *analysis = study->analysis;
    vec_each (const char *, name, scaffold->flags->known) {
        const ColumnProfile *column = find_flagged_column(&analysis->table, "--known", *name, error);
        if (!column)
            return false;
        if (column->name == analysis->table.source.time)
            return fail(error, STATUS_USAGE,
                        "--known need not name '%s', whose calendar is used anyway; remove it", *name);
        StringVec *list = column->words ? &analysis->known_categories : &analysis->known_numbers;
        if (!strings_have(*list, column->name))
            vec_push(&scaffold->arena, list, column->name);
    }
    vec_each (const ColumnProfile, column, analysis->table.profile.columns)
        if (*column->name && column->name != analysis->target &&
            column->name != analysis->table.source.time &&
            !strings_have(analysis->table.source.series, column->name) &&
            !strings_have(analysis->known_numbers, column->name) &&
            !strings_have(analysis->known_categories, column->name))
            vec_push(&scaffold->arena, &analysis->unused, column->name);
    return true;
}

static bool read_series(Study *study, Error *error)
{
    Arena *arena = &study->scaffold->arena;
    ForecastAnalysis *analysis = study->analysis;
    InputSpec target = input_make(arena, analysis->target, (Span){0});
    target.role = INPUT_TARGET;
    target.shape = SHAPE(analysis->horizon);
    vec_push(arena, &target.steps, 1);
    vec_push(arena, &target.steps, (double)analysis->horizon);
    study->spec = (DataSpec){.sources = {analysis->table.source}};
    vec_push(arena, &study->spec.inputs, target);
    series_view_close(&study->view);
    if (series_view_open(&study->view, &study->spec, SPLIT_TRAIN, &(bool){true}, (StringVec){0}, NULL, error))
        return true;
    if (strstr(error->message, "`series`"))
        error_add_line(
            error, "`dfrun init` takes the time's column as --time, and each key of the series as --series");
    return false;
}

static double value_of(const Study *study, const SeriesRow *row)
{
    return series_cell(study->view.table, row, 0);
}

/* Records of sales list only the steps at which something was sold: small counts, but never 0. */
static bool lists_only_events(const Study *study)
{
    enum { STEPS_FOR_AN_ABSENCE = 10, ROWS_FOR_A_ONE = 10 };
    const ColumnProfile *target = study->analysis->table.target;
    const SeriesTable *table = study->view.table;
    int64_t steps = 0, ones = 0;
    vec_each (const Series, series, table->series)
        steps += series->end[-1].step - series->first->step + 1;
    for (const SeriesRow *row = table->rows; row < table->rows + table->row_count; row++)
        ones += value_of(study, row) == 1;
    return target->is_whole && target->lowest == 1 && ones * ROWS_FOR_A_ONE >= table->row_count &&
           (steps - table->row_count) * STEPS_FOR_AN_ABSENCE >= steps;
}

/* Small enough to be evaluated often, and to leave training the recent past. */
static double holdout_for(int64_t values, int64_t horizon)
{
    static const double shares[] = {0.1, 0.05, 0.02, 0.01}, most_forecasts = 1e6;
    if (values < 5000)
        return 0.2;
    int k = 0;
    while (k + 1 < COUNT_OF(shares) &&
           shares[k] * (double)values * (double)max_i64(horizon, 20) > most_forecasts)
        k++;
    return shares[k];
}

/* The variance of the changes over `lag` steps, which a steady trend leaves as it is, and the count of those.
 */
static double variance_of_changes(const Study *study, const Series *series, int64_t lag, int64_t *count)
{
    enum { MOST_STEPS = 5000 };
    StepRange known = known_steps(&study->view, series);
    int64_t last = min_i64(known.last, study->last_trained), first = max_i64(known.first, last - MOST_STEPS);
    double sum = 0, squares = 0;
    *count = 0;
    for (int64_t step = first + lag; step <= last; step++) {
        double change = series_view_value(&study->view, series, 0, step) -
                        series_view_value(&study->view, series, 0, step - lag);
        if (isnan(change))
            continue;
        sum += change;
        squares += change * change;
        ++*count;
    }
    return *count ? fmax(squares / (double)*count - pow(sum / (double)*count, 2), 0) : 0;
}

/* How values that are `lag` steps apart differ, against those that are `shorter` and `longer` apart: below 1
 * if they are more alike. Each series counts by its length, whatever its scale. NaN if they are too short. */
static double compare_lag(const Study *study, int64_t lag, int64_t shorter, int64_t longer, int64_t *pairs)
{
    enum { MOST_SERIES = 40, FEWEST_PAIRS = 6 };
    const SeriesTable *table = study->view.table;
    double own = 0, others = 0;
    *pairs = 0;
    for (int64_t k = 0; k < table->series.count; k += divide_up(table->series.count, MOST_SERIES)) {
        const Series *series = &table->series.items[k];
        int64_t counts[3];
        double at_lag = variance_of_changes(study, series, lag, &counts[0]);
        double around = sqrt(variance_of_changes(study, series, shorter, &counts[1])) *
                        sqrt(variance_of_changes(study, series, longer, &counts[2]));
        int64_t count = min_i64(counts[0], min_i64(counts[1], counts[2]));
        if (count < FEWEST_PAIRS)
            continue;
        double share = at_lag + around > 0 ? at_lag / (at_lag + around) : 0.5;
        own += (double)count * share;
        others += (double)count * (1 - share);
        *pairs += count;
    }
    return own / others;
}

/* A season shows as a dip in the variogram, deeper than chance would make it. */
static bool shows_season(const Study *study, int64_t season, double *depth)
{
    int64_t aside = max_i64(season / 4, 1), pairs;
    *depth = compare_lag(study, season, season - aside, season + aside, &pairs);
    return *depth < fmax(fmin(1 - 2 / sqrt((double)pairs), 0.98), 0.7);
}

/* With no calendar to go by, the evidence must be strong. */
static int64_t season_of_numbers(const Study *study)
{
    enum { LONGEST_SOUGHT = 168 };
    int64_t best = 1, pairs;
    for (int64_t season = 2; season <= min_i64(study->analysis->training_steps / 3, LONGEST_SOUGHT);
         season++) {
        double depth;
        if (shows_season(study, season, &depth) && depth < 0.6 &&
            (best == 1 || compare_lag(study, season, best, best, &pairs) < (season == best + 1 ? 1 : 0.8)))
            best = season;
    }
    return best;
}

/* The calendar's shortest cycle that the values follow, or a longer one that repeats them clearly better. */
static int64_t choose_season(const Study *study)
{
    static const double cycles[] = {60, 3600, SECONDS_PER_DAY, 7 * SECONDS_PER_DAY, 365.25 * SECONDS_PER_DAY};
    const ForecastAnalysis *analysis = study->analysis;
    Frequency frequency = analysis->frequency;
    if (frequency.unit == UNIT_NUMBER)
        return season_of_numbers(study);
    int64_t best = 1, pairs;
    for (int k = 0; k < COUNT_OF(cycles); k++) {
        double steps = cycles[k] / frequency_seconds(frequency), depth;
        int64_t season = llround(frequency.unit == UNIT_BUSINESS_DAY ? steps * 5 / 7 : steps);
        /* A year of days has no whole weeks, so the calendar's input follows it instead. */
        bool is_year_of_days = k == COUNT_OF(cycles) - 1 && frequency.unit < UNIT_WEEK;
        if (season < 2 || season > min_i64(LONGEST_SEASON, analysis->training_steps) || is_year_of_days)
            continue;
        bool shows = shows_season(study, season, &depth);
        if (best == 1 ? shows || (isnan(depth) && frequency.unit >= UNIT_DAY)
                      : 3 * season <= analysis->training_steps &&
                            compare_lag(study, season, best, best, &pairs) < 0.9)
            best = season;
    }
    return best;
}

static int64_t choose_seasons(const ForecastAnalysis *analysis)
{
    enum { FEWEST_STEPS = 28, FEWEST_SEASONS = 4 };
    int64_t season = analysis->season;
    int64_t wanted = max_i64(divide_up(max_i64(2 * analysis->horizon, FEWEST_STEPS), season), FEWEST_SEASONS);
    int64_t room = min_i64(analysis->training_steps / 3, LONGEST_HISTORY) / season;
    return max_i64(min_i64(wanted, room), 2);
}

/* Of one series' training values. */
typedef struct {
    int64_t steps, values, nonzero, ones, negative;
    double travel, size; /* the sums of the absolute changes, and values */
} Totals;

static Totals total_series(const Study *study, const Series *series)
{
    StepRange known = known_steps(&study->view, series);
    Totals totals = {min_i64(known.last, study->last_trained) - known.first + 1};
    double before = NAN;
    for (const SeriesRow *row = series->first; row < series->end && row->step <= study->last_trained; row++) {
        double value = value_of(study, row);
        if (isnan(value))
            continue;
        totals.travel += totals.values++ ? fabs(value - before) : 0;
        totals.size += fabs(value);
        totals.nonzero += value != 0;
        totals.ones += value == 1;
        totals.negative += value < 0;
        before = value;
    }
    totals.values = study->view.absent_is_zero ? totals.steps : totals.values;
    return totals;
}

static double quantile_of(NumberVec numbers, double share, double otherwise)
{
    if (!numbers.count)
        return otherwise;
    qsort(numbers.items, (size_t)numbers.count, sizeof *numbers.items, compare_doubles);
    return numbers.items[(int)(share * numbers.count)];
}

static void measure_series(Study *study)
{
    ForecastAnalysis *analysis = study->analysis;
    Arena arena = {0};
    NumberVec lengths = {0}, changes = {0}, sizes = {0};
    Totals all = {0};
    vec_each (const Series, series, study->view.table->series) {
        Totals own = total_series(study, series);
        if (own.steps < 1)
            continue;
        all.values += own.values;
        all.nonzero += own.nonzero;
        all.ones += own.ones;
        all.negative += own.negative;
        vec_push(&arena, &lengths, (double)own.steps);
        if (own.travel > 0)
            vec_push(&arena, &changes, own.travel / (double)own.values);
        if (own.nonzero)
            vec_push(&arena, &sizes, own.size / (double)own.nonzero);
    }
    int64_t zeros = all.values - all.nonzero;
    analysis->training_values = all.values;
    analysis->training_steps = (int64_t)quantile_of(lengths, 0.75, 0);
    analysis->is_intermittent = 5 * zeros > all.values || 50 * min_i64(zeros, all.ones) > all.values;
    analysis->is_signed = 100 * all.negative > all.values;
    /* After a history of zeros, the next sale would otherwise be an outlier, which the loss plays down. */
    analysis->least_scale =
        analysis->is_intermittent ? quantile_of(sizes, 0.1, 1) / 2 : quantile_of(changes, 0.1, 1) / 4;
    arena_free(&arena);
}

static void tell_findings(const Study *study)
{
    const ForecastAnalysis *analysis = study->analysis;
    const SeriesTable *table = study->view.table;
    const Notes *notes = study->scaffold->notes;
    int64_t first = NEVER;
    for (int k = 0; k < table->series.count; k++)
        first = min_i64(first, study->view.known[k].first);
    add_note(notes, NOTE_INFO, "the time is '%s', from %s to %s in steps of %s", table->time_name,
             series_format_time(table, table_time(table, first)).text,
             series_format_time(table, table_time(table, study->view.last_known)).text,
             format_steps(analysis->frequency, 1).text);
    if (analysis->frequency.unit == UNIT_NUMBER && !study->scaffold->flags->time)
        add_note(notes, NOTE_WARNING,
                 "no column reads as dates, so '%s' is taken to count the steps; if it does not, "
                 "name the times with --time",
                 table->time_name);
    if (table->key_names.count)
        add_note(notes, NOTE_INFO, "there are %s series, told apart by %s",
                 format_count(table->series.count).text, list_names(table->key_names).text);
    else
        add_note(notes, NOTE_INFO, "there is one series");
    if (analysis->table.source.absent_is_zero)
        add_note(
            notes, NOTE_WARNING,
            "'%s' has small counts but no 0, and many steps have no row, so those count as 0; if they are "
            "unknown, remove `absent: zero` from the model",
            analysis->target);
    else if (series_note_gaps(&study->view, notes) > table->row_count / 10)
        add_note(notes, NOTE_INFO,
                 "every step gets a forecast, even one that never has a value; if a step without a row means "
                 "0, as "
                 "when a shop is closed, add `absent: zero` beside `csv`");
    if (analysis->season > 1)
        add_note(notes, NOTE_INFO, "a season is %s, and last season's values are the baseline",
                 format_steps(analysis->frequency, analysis->season).text);
    else
        add_note(notes, NOTE_INFO, "no season shows, so the last value is the baseline");
    add_note(notes, NOTE_INFO,
             "the net forecasts %s from the last %s; the times from %s on are held out to judge it",
             format_steps(analysis->frequency, analysis->horizon).text,
             format_steps(analysis->frequency, analysis->season * analysis->seasons).text,
             series_format_time(table, table_time(table, study->last_trained + 1)).text);
    if (analysis->unused.count)
        add_note(
            notes, NOTE_INFO,
            "not used: %s; if a column is known ahead of time, as a planned price is, name it with --known",
            list_names(analysis->unused).text);
}

static bool check_length(const Study *study, Error *error)
{
    enum { FEWEST_STEPS = 6 };
    const ForecastAnalysis *analysis = study->analysis;
    return analysis->training_steps >= max_i64(analysis->horizon + 1, FEWEST_STEPS) ||
           fail(error, STATUS_FILE,
                "the series of %s are too short to learn a forecast of %s: with the latest held out, %s are "
                "left; give "
                "more history, or a shorter --horizon",
                study->scaffold->data, format_steps(analysis->frequency, analysis->horizon).text,
                format_steps(analysis->frequency, analysis->training_steps).text);
}

static bool study_table(Study *study, Error *error)
{
    Scaffold *scaffold = study->scaffold;
    ForecastAnalysis *analysis = study->analysis;
    TableProfile *profile = &analysis->table.profile;
    if (!profile_table(&scaffold->arena, &analysis->table.source, scaffold->target, scaffold->notes, profile,
                       error))
        return false;
    const ColumnProfile *target = &profile->columns.items[profile->target];
    analysis->table.target = target;
    analysis->target = target->name;
    if (target->words)
        return fail(error, STATUS_FILE,
                    "%s:%" PRId64
                    ": a forecast is of numbers, but column '%s' has %s; correct or empty that cell, or "
                    "name another --target",
                    scaffold->data, target->first_word_line, target->name, target->first_word.text);
    if (!find_series_layout(&analysis->table, error) || !sort_columns(study, error) ||
        !read_series(study, error))
        return false;
    analysis->table.source.absent_is_zero = lists_only_events(study);
    if (analysis->table.source.absent_is_zero && !read_series(study, error))
        return false;
    analysis->frequency = study->view.table->frequency;
    analysis->holdout = holdout_for(profile->rows, analysis->horizon);
    study->last_trained = first_held_step(&study->view, analysis->holdout) - 1;
    measure_series(study);
    if (!check_length(study, error))
        return false;
    analysis->season = choose_season(study);
    analysis->seasons = choose_seasons(analysis);
    tell_findings(study);
    return true;
}

static void describe_example(Scaffold *scaffold, ForecastAnalysis *analysis)
{
    const InitOptions *flags = scaffold->flags;
    analysis->target = scaffold->target ? scaffold->target : "sales";
    analysis->table.source.time = flags->time ? flags->time : "date";
    analysis->table.source.series = flags->series;
    analysis->known_numbers = flags->known;
    analysis->frequency = (Frequency){UNIT_DAY, 1};
    analysis->horizon = flags->horizon ? flags->horizon : 7;
    analysis->season = 7;
    analysis->training_values = analysis->training_steps = 500;
    analysis->seasons = choose_seasons(analysis);
    analysis->holdout = holdout_for(analysis->training_values, analysis->horizon);
    analysis->least_scale = 0.25;
}

bool analyse_series(Scaffold *scaffold, ForecastAnalysis *analysis, Error *error)
{
    *analysis = (ForecastAnalysis){.horizon = scaffold->flags->horizon};
    if (analysis->horizon > LONGEST_HORIZON)
        return fail(error, STATUS_USAGE,
                    "--horizon may be at most %s steps; sum the series up to longer steps",
                    format_count(LONGEST_HORIZON).text);
    if (!begin_analysis(scaffold, &analysis->table, error))
        return false;
    if (!scaffold->data) {
        describe_example(scaffold, analysis);
        return true;
    }
    if (!scaffold->target || !analysis->horizon)
        return fail(error, STATUS_USAGE, "a forecast needs %s",
                    scaffold->target ? "--horizon N: how many of the table's steps it reaches ahead"
                                     : "--target COLUMN: the numbers to forecast");
    Study study = {scaffold, analysis};
    bool ok = study_table(&study, error);
    series_view_close(&study.view);
    return ok || advise_on_marks(&analysis->table, error);
}
