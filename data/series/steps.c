/* The times of a table of series, as steps and back. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/series/table.h"

/* How far from its step a time may lie, in steps. */
static const double tolerance = 0.3;

const SeriesRow *series_row_from(const Series *series, int64_t step)
{
    const SeriesRow *low = series->first, *high = series->end;
    while (low < high) {
        const SeriesRow *middle = low + (high - low) / 2;
        if (middle->step < step)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

Moment series_time(const SeriesTable *table, const Series *series, int64_t step)
{
    const SeriesRow *after = series_row_from(series, step + 1);
    const SeriesRow *nearest = after == series->first ? after : after - 1;
    return nearest->step == step
               ? nearest->time
               : frequency_advance(table->frequency, nearest->time, step - nearest->step, table->month_day);
}

Moment table_time(const SeriesTable *table, int64_t step)
{
    const Series *series = table->series.items;
    while (series->end[-1].step < 0)
        series++;
    return series_time(table, series, step);
}

Label series_format_time(const SeriesTable *table, Moment time)
{
    if (table->frequency.unit == UNIT_NUMBER)
        return label_printf("%.0f", time.seconds);
    Label label = format_time(time.seconds, table->precision);
    char *space = strchr(label.text, ' ');
    if (space && table->has_t_before_hours)
        *space = 'T';
    if (!time.has_offset)
        return label;
    int minutes = abs(time.offset) / 60;
    return minutes || !table->has_t_before_hours
               ? label_printf("%.80s%c%02d:%02d", label.text, time.offset < 0 ? '-' : '+', minutes / 60,
                              minutes % 60)
               : label_printf("%.80sZ", label.text);
}

Label series_name(const SeriesTable *table, const Series *series)
{
    Label names = {""};
    for (int k = 0; k < table->key_names.count; k++)
        names = label_printf("%.100s%s%.60s", names.text, k ? ", " : "", series->key[k]);
    return table->key_names.count ? label_printf("the series '%.160s'", names.text) : (Label){"the series"};
}

#define fail_at_row(table, row, error, ...)                                                                  \
    csv_fail(&((CsvScanner){(table)->path, .line = (row)->line}), error, __VA_ARGS__)

static bool refuse_duplicate(const SeriesTable *table, const Series *series, const SeriesRow *row,
                             Error *error)
{
    enum { LAST_CLOCK_CHANGE = 3 };
    Label time = series_format_time(table, row->time), before = series_format_time(table, row[-1].time);
    bool is_same = !strcmp(time.text, before.text);
    (void)fail_at_row(
        table, row, error,
        "%s has %s%s, as on line %" PRId64
        "; if a column tells these rows apart, add it to `series`, and else sum them up or keep one",
        series_name(table, series).text, is_same ? "a second row for " : "a second row in the step of ",
        before.text, row[-1].line);
    double hour = time_part(CELL_HOUR, row->time.seconds);
    if (is_same && !row->time.has_offset && hour >= 1 && hour <= LAST_CLOCK_CHANGE &&
        table->frequency.unit != UNIT_NUMBER)
        error_add_line(error, "if the clocks went back then, write the times in UTC, or with their offsets");
    return false;
}

static bool learn_frequency(SeriesTable *table, bool has_numbers, Error *error)
{
    Interval *intervals = allocate((size_t)table->row_count, sizeof *intervals);
    int64_t count = 0;
    vec_each (const Series, series, table->series)
        for (const SeriesRow *row = series->first + 1; row < series->end; row++)
            if (moment_seconds(row->time) > moment_seconds(row[-1].time))
                intervals[count++] = (Interval){&row[-1].time, &row->time};
    if (count)
        table->frequency = frequency_learn(intervals, count, has_numbers);
    free(intervals);
    return count ||
           fail(error, STATUS_FILE,
                "no series of %s has two times in '%s'; check `time`, and that `series` names no more than "
                "their keys",
                table->path, table->time_name);
}

static bool find_latest(const SeriesTable *table, double *latest, Error *error)
{
    *latest = -INFINITY;
    for (const SeriesRow *row = table->rows; row < table->rows + table->row_count; row++) {
        double position = frequency_position(table->frequency, row->time);
        if (isnan(position))
            return fail_at_row(
                table, row, error,
                "%s is on a weekend, but these series go by business days; remove such rows, or train "
                "with `frequency: 1 day` beside `csv`",
                series_format_time(table, row->time).text);
        *latest = fmax(*latest, position);
    }
    return true;
}

/* A logger's clock may drift, but a calendar does not: such forecasts would get dates that never occur. */
static bool has_drifted(Frequency frequency, const SeriesRow *first, const SeriesRow *row)
{
    double distance = frequency_position(frequency, row->time) - frequency_position(frequency, first->time);
    return (frequency.unit == UNIT_DAY || frequency.unit == UNIT_WEEK) &&
           fabs(distance - (double)row->step) > 1;
}

/* By the distances between neighbours, so that each series may have its own weekday, or minute of the hour.
 */
static bool number_series(SeriesTable *table, const Series *series, double latest, Error *error)
{
    SeriesRow *first = table->rows + (series->first - table->rows),
              *end = first + (series->end - series->first);
    first->step = 0;
    for (SeriesRow *row = first + 1; row < end; row++) {
        double distance = frequency_position(table->frequency, row->time) -
                          frequency_position(table->frequency, row[-1].time);
        if (distance == 0)
            return refuse_duplicate(table, series, row, error);
        if (fabs(distance - round(distance)) > tolerance || distance < 1 - tolerance)
            return fail_at_row(
                table, row, error,
                "%s has %s after %s on line %" PRId64
                ", but its steps are %s apart; correct that time, or sum up or average the rows of "
                "each step",
                series_name(table, series).text, series_format_time(table, row->time).text,
                series_format_time(table, row[-1].time).text, row[-1].line,
                format_steps(table->frequency, 1).text);
        row->step = row[-1].step + llround(distance);
        if (has_drifted(table->frequency, first, row))
            return fail_at_row(
                table, row, error,
                "by %s, the times of %s have drifted from steps of %s, as those twice a month "
                "do; sum them up to months, or number the steps in a column and make that the time",
                series_format_time(table, row->time).text, series_name(table, series).text,
                format_steps(table->frequency, 1).text);
    }
    int64_t shift = llround(frequency_position(table->frequency, end[-1].time) - latest) - end[-1].step;
    for (SeriesRow *row = first; row < end; row++)
        row->step += shift;
    return true;
}

/* Weekly totals would otherwise pass for days with gaps between them. */
static bool check_not_coarser(const SeriesTable *table, Error *error)
{
    enum { FEWEST_INTERVALS = 4 };
    int64_t shortest = INT64_MAX;
    vec_each (const Series, series, table->series)
        for (const SeriesRow *row = series->first + 1; row < series->end; row++)
            shortest = min_i64(shortest, row->step - row[-1].step);
    return shortest == 1 || table->row_count - table->series.count < FEWEST_INTERVALS ||
           fail(error, STATUS_FILE,
                "the times of %s are at least %s apart, but the model's steps are %s; give rows at that "
                "frequency",
                table->path, format_steps(table->frequency, shortest).text,
                format_steps(table->frequency, 1).text);
}

bool series_table_number_steps(SeriesTable *table, bool has_numbers, bool may_be_sparse, Error *error)
{
    bool is_given = table->frequency.count;
    double latest;
    if ((!is_given && !learn_frequency(table, has_numbers, error)) || !find_latest(table, &latest, error))
        return false;
    vec_each (const Series, series, table->series)
        if (!number_series(table, series, latest, error))
            return false;
    return !is_given || may_be_sparse || check_not_coarser(table, error);
}
