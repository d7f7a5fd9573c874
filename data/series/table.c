#include "data/series/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/csv/dates.h"
#include "data/csv/number.h"
#include "data/table/units.h"
#include "data/unicode.h"

typedef struct {
    SeriesTable *table;
    Csv *csv;
    CsvDates *dates;
    int time_column;
    IntVec key_columns;
    CsvInput *channel_inputs; /* each with its one column */
    FarValues *far;           /* for each channel */
    bool has_numbers;         /* for times */
    DayTally days;
    Map series_index, text_index;
    Text key;
    int64_t capacity; /* in rows */
} Reading;

static bool find_columns(Reading *reading, const SourceSpec *settings, Error *error)
{
    SeriesTable *table = reading->table;
    Csv *csv = reading->csv;
    reading->time_column = csv_find_column(csv, settings->time, error);
    if (reading->time_column == NONE) {
        error_add_line(error, "it has the times of the series");
        return false;
    }
    table->time_name = arena_string(&table->arena, csv->columns.items[reading->time_column].name);
    vec_each (const char *, name, settings->series) {
        int column = csv_find_column(csv, *name, error);
        if (column == NONE) {
            error_add_line(error, "it tells the series apart");
            return false;
        }
        vec_push(&csv->arena, &reading->key_columns, column);
        vec_push(&table->arena, &table->key_names,
                 arena_string(&table->arena, csv->columns.items[column].name));
    }
    reading->channel_inputs = arena_new(&csv->arena, CsvInput, table->channels.count);
    reading->far = arena_new(&csv->arena, FarValues, table->channels.count);
    for (int k = 0; k < table->channels.count; k++) {
        Channel *channel = &table->channels.items[k];
        int column = csv_find_column(csv, channel->column, error);
        if (column == NONE && channel->input)
            error_add_line(error, "input '%s' reads it", channel->input->name);
        if (column == NONE)
            return false;
        channel->column = arena_string(&table->arena, csv->columns.items[column].name);
        CsvInput *csv_input = &reading->channel_inputs[k];
        csv_input->input = channel->input;
        vec_push(&csv->arena, &csv_input->columns, column);
        if (channel->kind == CHANNEL_CLASS)
            csv_input->classes = class_index_make(&csv->arena, channel->input);
    }
    return true;
}

/* Whole numbers count steps, unless all are dates, as years and 20240131 are. */
static bool times_are_numbers(Reading *reading)
{
    enum { FIRST_YEAR = 1000 };
    Csv *csv = reading->csv;
    Error ignored; /* reading the rows meets it again */
    bool are_whole = true, are_dates = true;
    while (are_whole && csv_next(csv, &ignored) == CSV_ROW) {
        Cell cell = csv->row.cells[reading->time_column];
        int64_t number;
        if (cell_is_missing(cell, true))
            continue;
        are_whole = cell_as_integer(cell, &number);
        are_dates = are_whole && are_dates && number >= FIRST_YEAR &&
                    csv_date(reading->dates, reading->time_column, &(Moment){0}, &ignored);
    }
    csv_rewind(csv);
    return are_whole && !are_dates;
}

static void note_spelling(Reading *reading, Cell cell, Moment time)
{
    SeriesTable *table = reading->table;
    table->precision = time.precision > table->precision ? time.precision : table->precision;
    table->has_t_before_hours |= cell.size > 10 && cell.text[10] == 'T';
    day_tally_add(&reading->days, time);
}

static bool read_time(Reading *reading, Moment *time, Error *error)
{
    const int64_t largest_number = INT64_C(1) << 52;
    Csv *csv = reading->csv;
    Cell cell = csv->row.cells[reading->time_column];
    const char *name = reading->table->time_name;
    if (cell_is_missing(cell, true))
        return csv_fail(&csv->row, error, "column '%s' has no time; fill it in, or remove the row", name);
    if (reading->has_numbers) {
        int64_t number;
        if (!cell_as_integer(cell, &number) || llabs(number) > largest_number)
            return csv_fail(
                &csv->row, error,
                "column '%s' has %s, but these series count their steps in whole numbers; write one", name,
                csv_quote(csv, cell).text);
        *time = (Moment){(double)number};
        return true;
    }
    if (!csv_date(reading->dates, reading->time_column, time, error))
        return false;
    note_spelling(reading, cell, *time);
    return !time->lacks_date ||
           csv_fail(&csv->row, error, "column '%s' has %s, a time without a date; put both in that column",
                    name, csv_quote(csv, cell).text);
}

static int read_series(Reading *reading)
{
    SeriesTable *table = reading->table;
    Csv *csv = reading->csv;
    reading->key.size = 0;
    vec_each (const int, column, reading->key_columns) {
        const char *name = csv_text(csv, csv->row.cells[*column]);
        text_append(&reading->key, name, strlen(name) + 1);
    }
    int index = map_get_bytes(&reading->series_index, text_string(&reading->key), reading->key.size);
    if (index != NONE)
        return index;
    map_put_bytes(&csv->arena, &reading->series_index, text_string(&reading->key), reading->key.size,
                  table->series.count);
    /* A NULL ends the names. */
    const char **key = arena_new(&table->arena, const char *, reading->key_columns.count + 1);
    for (int k = 0; k < reading->key_columns.count; k++)
        key[k] = arena_string(&table->arena, csv_text(csv, csv->row.cells[reading->key_columns.items[k]]));
    vec_push(&table->arena, &table->series, (Series){key});
    return table->series.count - 1;
}

static double read_text(Reading *reading, Cell cell)
{
    SeriesTable *table = reading->table;
    const char *text = csv_text(reading->csv, cell);
    if (map_get(&reading->text_index, text) == NONE) {
        map_put(&reading->csv->arena, &reading->text_index, text, table->texts.count);
        vec_push(&table->arena, &table->texts, arena_string(&table->arena, text));
    }
    return map_get(&reading->text_index, text);
}

static bool read_cell(Reading *reading, int index, double *value, Error *error)
{
    Csv *csv = reading->csv;
    Channel *channel = &reading->table->channels.items[index];
    CsvInput *csv_input = &reading->channel_inputs[index];
    int column = csv_input->columns.items[0];
    Cell cell = csv->row.cells[column];
    *value = NAN;
    switch (channel->kind) {
    case CHANNEL_NUMBER:
        if (!csv_number(csv, column, value, error) ||
            !csv_check_number(csv, channel->input, column, *value, error))
            return false;
        count_far_value(&reading->far[index], channel->input, channel->position, *value, csv->row.line);
        break;
    case CHANNEL_CLASS:
        if (csv_input_cell_is_missing(csv, csv_input, cell))
            break;
        int32_t number;
        if (!csv_input_class(csv, csv_input, cell, &number, error))
            return csv_fail(&csv->row, error, "column '%s': %s", channel->column, error->message);
        channel->unseen_names += channel->input->has_unknown_class && number == channel->input->classes - 1;
        *value = number;
        break;
    case CHANNEL_PRESENCE: *value = cell_is_missing(cell, true) ? NAN : 0; break;
    case CHANNEL_TEXT: *value = read_text(reading, cell);
    }
    channel->empty_cells += isnan(*value) != 0;
    return true;
}

static bool make_room(Reading *reading, Error *error)
{
    SeriesTable *table = reading->table;
    if (table->row_count < reading->capacity)
        return true;
    reading->capacity += reading->capacity / 2 + 16;
    SeriesRow *rows = realloc(table->rows, reading->capacity * sizeof *rows);
    table->rows = rows ? rows : table->rows;
    double *cells = realloc(table->cells, (reading->capacity * table->channels.count + 1) * sizeof *cells);
    table->cells = cells ? cells : table->cells;
    return (rows && cells) ||
           fail(error, STATUS_DEVICE, "%s does not fit in memory; give fewer series, or later times only",
                table->path);
}

static bool read_rows(Reading *reading, Error *error)
{
    SeriesTable *table = reading->table;
    CsvStep step;
    for (; (step = csv_next(reading->csv, error)) == CSV_ROW; table->row_count++) {
        if (!make_room(reading, error))
            return false;
        SeriesRow *row = &table->rows[table->row_count];
        *row = (SeriesRow){.line = reading->csv->row.line,
                           .first_cell = table->row_count * table->channels.count,
                           .series = read_series(reading)};
        if (!read_time(reading, &row->time, error))
            return false;
        for (int k = 0; k < table->channels.count; k++)
            if (!read_cell(reading, k, &table->cells[row->first_cell + k], error))
                return false;
    }
    table->month_day = day_tally_month_day(reading->days);
    return step == CSV_END && file_check_unchanged(reading->csv->content, error) &&
           (table->row_count || csv_refuse_empty(reading->csv, error));
}

static int compare_rows(const void *a, const void *b)
{
    const SeriesRow *left = a, *right = b;
    double left_time = moment_seconds(left->time), right_time = moment_seconds(right->time);
    if (left->series != right->series)
        return left->series - right->series;
    return left_time != right_time ? compare_doubles(&left_time, &right_time)
                                   : (left->line > right->line) - (left->line < right->line);
}

static int compare_series(const void *a, const void *b)
{
    const char **left = ((const Series *)a)->key, **right = ((const Series *)b)->key;
    while (*left && !strcmp(*left, *right))
        left++, right++;
    return *left ? strcmp(*left, *right) : 0;
}

/* So the order of the file plays no part in anything. */
static void sort_rows(SeriesTable *table)
{
    qsort(table->rows, (size_t)table->row_count, sizeof *table->rows, compare_rows);
    for (const SeriesRow *row = table->rows; row < table->rows + table->row_count; row++) {
        Series *series = &table->series.items[row->series];
        series->first = series->first ? series->first : row;
        series->end = row + 1;
    }
    qsort(table->series.items, (size_t)table->series.count, sizeof *table->series.items, compare_series);
}

/* Such rows would be two series with half of the values each. */
static void warn_of_spellings(const SeriesTable *table, const Notes *notes)
{
    Arena arena = {0};
    Map seen = {0};
    vec_each (const Series, series, table->series) {
        const char *folded = fold_name(&arena, series_name(table, series).text);
        int other = map_get(&seen, folded);
        if (other != NONE && strcmp(series_name(table, series).text,
                                    series_name(table, &table->series.items[other]).text) != 0) {
            add_note(notes, NOTE_WARNING, "%s:%" PRId64 ": %s is not %s; if they are one, spell them alike",
                     table->path, series->first->line, series_name(table, series).text,
                     series_name(table, &table->series.items[other]).text);
            break;
        }
        map_put(&arena, &seen, folded, (int)(series - table->series.items));
    }
    arena_free(&arena);
}

SeriesTable *series_table_read(Csv *csv, const SourceSpec *settings, ChannelVec channels, Error *error)
{
    SeriesTable *table = allocate(1, sizeof *table);
    table->path = arena_string(&table->arena, csv->row.path);
    vec_each (const Channel, channel, channels)
        vec_push(&table->arena, &table->channels, *channel);
    Reading reading = {table, csv, csv->dates};
    bool ok = (!settings->frequency || frequency_parse(settings->frequency, &table->frequency, error)) &&
              find_columns(&reading, settings, error);
    if (ok)
        reading.has_numbers =
            settings->frequency ? table->frequency.unit == UNIT_NUMBER : times_are_numbers(&reading);
    ok = ok && read_rows(&reading, error);
    text_free(&reading.key);
    if (ok) {
        csv_note_dates(reading.dates);
        for (int k = 0; k < channels.count; k++)
            csv_warn_of_far_values(csv, channels.items[k].input, reading.far[k]);
        sort_rows(table);
        warn_of_spellings(table, csv->notes);
    }
    if (ok && series_table_number_steps(table, reading.has_numbers, settings->absent_is_zero, error))
        return table;
    series_table_free(table);
    return NULL;
}

void series_table_free(SeriesTable *table)
{
    if (!table)
        return;
    free(table->rows);
    free(table->cells);
    arena_free(&table->arena);
    free(table);
}
