#include "data/csv/table_profile.h"

#include <math.h>

#include "base/random.h"
#include "data/classes.h"
#include "data/csv/number.h"

/* So that a wide table of measurements does not fill the memory with its values. */
enum { MOST_DISTINCT = 20000, MOST_DISTINCT_IN_ALL = 1000000, ALWAYS_COUNTED = 100 };
enum { MOST_SAMPLED_ROWS = 20000, MOST_SAMPLED_CELLS = 1000000, ALWAYS_SAMPLED = 100 };

typedef struct {
    Map seen;
    int64_t count, gaps_among_numbers;
    double origin, last, sums[3]; /* of powers of the distance from the first number */
    double last_value;            /* as in the sample */
    double squared_steps;
    int64_t na_cells;
    bool takes_na, quotes_na, quotes_names;
} ColumnCounts;

static void add_number(ColumnProfile *column, ColumnCounts *counts, double number)
{
    if (!counts->count)
        column->lowest = column->highest = counts->origin = number;
    double step = counts->count ? number - counts->last : 0;
    counts->count++;
    column->rises += step > 0;
    column->falls += step < 0;
    counts->squared_steps += step * step;
    column->is_whole &= number == floor(number);
    column->lowest = fmin(column->lowest, number);
    column->highest = fmax(column->highest, number);
    counts->last = number;
    double distance = number - counts->origin;
    counts->sums[0] += distance;
    counts->sums[1] += distance * distance;
    counts->sums[2] += distance * distance * distance;
}

static double hash_cell(Cell cell)
{
    return (double)(hash_bytes(0, cell.text, cell.size) >> 11);
}

/* Returns its number; -infinity for a gap, and NaN for anything else. */
static double count_cell(Arena *arena, Csv *csv, int index, ColumnProfile *column, ColumnCounts *counts)
{
    Cell cell = csv->row.cells[index];
    bool is_name = counts->takes_na && cell_is_na(cell);
    if (!is_name && cell_is_missing(cell, false)) {
        column->missing++;
        return -INFINITY;
    }
    int most = (int)min_i64(MOST_DISTINCT, MOST_DISTINCT_IN_ALL / csv->columns.count + ALWAYS_COUNTED);
    if (column->distinct.count < most && map_get_bytes(&counts->seen, cell.text, cell.size) == NONE) {
        map_put_bytes(&csv->arena, &counts->seen, cell.text, cell.size, 0);
        vec_push(arena, &column->distinct, arena_string(arena, csv_text(csv, cell)));
        column->is_varied = column->distinct.count == most;
        counts->quotes_names |= cell.is_quoted;
    }
    if (!is_name && cell_is_missing(cell, true)) {
        counts->gaps_among_numbers++;
        return -INFINITY;
    }
    if (cell_is_number(cell)) {
        column->numbers++;
        column->has_leading_zeros |=
            cell.size > 1 && *cell.text == '0' && cell.text[1] >= '0' && cell.text[1] <= '9';
        double number;
        Error error; /* it matters only if the column is to be read as numbers */
        if (csv_number(csv, index, &number, &error))
            return number;
        if (!column->number_error) {
            column->number_error = arena_copy(arena, &error, sizeof error);
            column->has_infinity = cell_is_infinite(cell);
        }
    } else if (!column->words++) {
        column->first_word = csv_quote(csv, cell);
        column->first_word_line = csv->row.line;
    }
    return NAN;
}

/* Returns the cell's value for ColumnProfile.sample. */
static double add_cell(Arena *arena, Csv *csv, CsvDates *dates, int index, ColumnProfile *column,
                       ColumnCounts *counts)
{
    double value = count_cell(arena, csv, index, column, counts);
    if (column->dates.may_be_dates && !isinf(value)) {
        double days = add_to_date_profile(arena, dates, index, &column->dates);
        value = column->dates.is_dates ? days : value;
    }
    if (isfinite(value))
        add_number(column, counts, value);
    value = isnan(value) ? hash_cell(csv->row.cells[index]) : value;
    column->runs += !column->runs || value != counts->last_value;
    return counts->last_value = value;
}

static void finish_column(ColumnProfile *column, const ColumnCounts *counts)
{
    /* "none" is a gap among numbers, but a name among names. */
    if (column->numbers > column->words || column->dates.is_dates)
        column->missing += counts->gaps_among_numbers;
    else
        column->words += counts->gaps_among_numbers;
    if (column->words && !column->is_varied)
        merge_spellings(&column->distinct);
    double count = (double)max_i64(counts->count, 1), mean = counts->sums[0] / count;
    double variance = fmax(counts->sums[1] / count - mean * mean, 0);
    column->mean = counts->origin + mean;
    column->deviation = sqrt(variance);
    column->is_monotonic = max_i64(column->rises, column->falls) == counts->count - 1;
    double step = (counts->last - counts->origin) / fmax(count - 1, 1);
    if (step != 0)
        column->step_variation = sqrt(fmax(counts->squared_steps / (count - 1) / (step * step) - 1, 0));
    if (variance > 0)
        column->skew =
            (counts->sums[2] / count - 3 * mean * variance - mean * mean * mean) / pow(variance, 1.5);
}

static bool lacks_target(Csv *csv, TableProfile *profile, ColumnCounts *counts)
{
    Cell cell = csv->row.cells[profile->target];
    if (!cell_is_missing(cell, false) || (counts->takes_na && cell_is_na(cell)))
        return false;
    counts->quotes_na |= cell.is_quoted && cell_is_na(cell);
    if (cell.size && !*profile->first_gap_word.text)
        profile->first_gap_word = csv_quote(csv, cell);
    profile->rows_without_target++;
    return true;
}

static bool read_rows(Arena *arena, Csv *csv, CsvDates *dates, TableProfile *profile,
                      ColumnCounts *all_counts, Error *error)
{
    int room = (int)min_i64(MOST_SAMPLED_ROWS, MOST_SAMPLED_CELLS / csv->columns.count + ALWAYS_SAMPLED);
    for (int k = 0; k < csv->columns.count; k++) {
        const CsvColumn *column = &csv->columns.items[k];
        vec_push(
            arena, &profile->columns,
            (ColumnProfile){arena_string(arena, column->name), column->duplicate != NONE,
                            .dates = guess_date_profile(dates, k, column->folded_name, k == profile->target),
                            .is_whole = true, .sample = arena_new(arena, double, room)});
    }
    CsvStep step;
    while ((step = csv_next(csv, error)) == CSV_ROW) {
        for (int k = 0; k < csv->columns.count; k++)
            all_counts[k].na_cells += cell_is_na(csv->row.cells[k]);
        if (lacks_target(csv, profile, &all_counts[profile->target]))
            continue;
        /* Reservoir sampling. */
        int64_t slot =
            profile->rows < room ? profile->rows : (int64_t)random_below(0, profile->rows, profile->rows + 1);
        profile->rows++;
        for (int k = 0; k < csv->columns.count; k++) {
            double value = add_cell(arena, csv, dates, k, &profile->columns.items[k], &all_counts[k]);
            if (slot < room)
                profile->columns.items[k].sample[slot] = value;
        }
    }
    profile->sampled_rows = (int)min_i64(profile->rows, room);
    for (int k = 0; k < csv->columns.count; k++) {
        finish_column(&profile->columns.items[k], &all_counts[k]);
        profile->columns.items[k].may_hold_lists = csv->columns.items[k].may_hold_lists;
    }
    return step == CSV_END && (profile->rows || profile->rows_without_target || csv_refuse_empty(csv, error));
}

static bool read_table(Arena *arena, Csv *csv, CsvDates *dates, int target, TableProfile *profile,
                       Error *error)
{
    *profile = (TableProfile){.target = target};
    ColumnCounts *all_counts = arena_new(&csv->arena, ColumnCounts, csv->columns.count),
                 *target_counts = &all_counts[target];
    if (!read_rows(arena, csv, dates, profile, all_counts, error))
        return false;
    bool marks_gaps = target_counts->quotes_names && !target_counts->quotes_na;
    for (int k = 0; k < csv->columns.count; k++)
        marks_gaps |= k != target && all_counts[k].na_cells;
    profile->doubtful_nas = marks_gaps ? 0 : target_counts->na_cells;
    if (!target_counts->na_cells || !na_is_a_name(csv, profile->columns.items[target].distinct,
                                                  target_counts->quotes_names, target_counts->quotes_na))
        return true;
    *profile = (TableProfile){.target = target, .na_is_class = true};
    all_counts = arena_new(&csv->arena, ColumnCounts, csv->columns.count);
    all_counts[target].takes_na = true;
    csv_rewind(csv);
    return read_rows(arena, csv, dates, profile, all_counts, error);
}

static int find_target(Csv *csv, const char *name, Error *error)
{
    int last = csv->columns.count - 1;
    while (last && !*csv->columns.items[last].name)
        last--;
    return csv_find_column(csv, name ? name : csv->columns.items[last].name, error);
}

bool profile_table(Arena *arena, const SourceSpec *source, const char *target, const Notes *notes,
                   TableProfile *profile, Error *error)
{
    Csv *csv = csv_open(source, (StringVec){&target, target ? 1 : 0, 0}, notes, error);
    int index = csv ? find_target(csv, target, error) : NONE;
    /* A target may be one of a sample's cells by chance. */
    bool ok = index != NONE &&
              (csv_classify_header(&csv->header) != HEADER_SAMPLE || csv_refuse_header(csv, error)) &&
              read_table(arena, csv, csv_dates_open(csv, source->date_order, (InputSpecVec){0}), index,
                         profile, error);
    csv_close(csv);
    return ok;
}
