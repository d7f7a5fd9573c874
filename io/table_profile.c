#include "io/table_profile.h"

#include <math.h>

#include "io/csv_number.h"

/* So that a wide table of measurements does not fill the memory with its values. */
enum { MOST_DISTINCT = 20000, MOST_DISTINCT_IN_ALL = 1000000, ALWAYS_COUNTED = 100 };

typedef struct {
    Map seen;
    int64_t count, gaps_among_numbers;
    double origin, last, sums[3]; /* of powers of the distance from the first number */
} Tally;

static void add_number(ColumnProfile *column, Tally *tally, double number)
{
    if (!tally->count)
        column->lowest = column->highest = tally->origin = number;
    column->is_rising &= !tally->count++ || number > tally->last;
    column->is_whole &= number == floor(number);
    column->lowest = fmin(column->lowest, number);
    column->highest = fmax(column->highest, number);
    tally->last = number;
    double distance = number - tally->origin;
    tally->sums[0] += distance;
    tally->sums[1] += distance * distance;
    tally->sums[2] += distance * distance * distance;
}

static void add_cell(Arena *arena, Csv *csv, int index, ColumnProfile *column, Tally *tally)
{
    Cell cell = csv->row.cells[index];
    if (cell_is_missing(cell, false)) {
        column->missing++;
        return;
    }
    int most = (int)min_i64(MOST_DISTINCT, MOST_DISTINCT_IN_ALL / csv->columns.count + ALWAYS_COUNTED);
    if (column->distinct.count < most && map_get_bytes(&tally->seen, cell.text, cell.size) == NONE) {
        map_put_bytes(&csv->arena, &tally->seen, cell.text, cell.size, 0);
        vec_push(arena, &column->distinct, arena_string(arena, csv_text(csv, cell)));
        column->is_varied = column->distinct.count == most;
    }
    if (cell_is_missing(cell, true)) {
        tally->gaps_among_numbers++;
    } else if (cell_is_number(cell)) {
        column->numbers++;
        column->has_leading_zeros |=
            cell.size > 1 && *cell.text == '0' && cell.text[1] >= '0' && cell.text[1] <= '9';
        double number;
        Error error; /* it matters only if the column is to be read as numbers */
        if (csv_number(csv, index, &number, &error))
            add_number(column, tally, number);
        else if (!column->number_error)
            column->number_error = arena_copy(arena, &error, sizeof error);
    } else if (!column->words++) {
        column->first_word = csv_quote(csv, cell);
        column->first_word_line = csv->row.line;
    }
}

static void finish_column(ColumnProfile *column, const Tally *tally)
{
    /* "none" is a gap among numbers, but a name among names. */
    *(column->numbers > column->words ? &column->missing : &column->words) += tally->gaps_among_numbers;
    double count = (double)max_i64(tally->count, 1), mean = tally->sums[0] / count;
    double variance = fmax(tally->sums[1] / count - mean * mean, 0);
    column->mean = tally->origin + mean;
    column->deviation = sqrt(variance);
    if (variance > 0)
        column->skew =
            (tally->sums[2] / count - 3 * mean * variance - mean * mean * mean) / pow(variance, 1.5);
}

static bool check_has_header(const Csv *csv, Error *error)
{
    return !header_is_numbers(csv) ||
           csv_fail(&csv->header, error,
                    "this row holds only numbers; add a first row that names the columns");
}

/* As in a file without a header: each name is a number, or a word that its column goes on to hold. */
static bool check_header_is_no_sample(Csv *csv, const Tally *tallies, Error *error)
{
    int numbers = 0;
    for (int k = 0; k < csv->header.count; k++) {
        Cell cell = csv->header.cells[k];
        if (cell_is_number(cell))
            numbers++;
        else if (cell.size && map_get_bytes(&tallies[k].seen, cell.text, cell.size) == NONE)
            return true;
    }
    return !numbers || numbers == csv->header.count ||
           csv_fail(&csv->header, error,
                    "this row looks like a sample; add a first row that names the columns");
}

static bool read_rows(Arena *arena, Csv *csv, TableProfile *profile, Error *error)
{
    Tally *tallies = arena_new(&csv->arena, Tally, csv->columns.count);
    vec_each (const CsvColumn, column, csv->columns)
        vec_push(arena, &profile->columns,
                 (ColumnProfile){arena_string(arena, column->name), column->namesake != NONE,
                                 .is_whole = true, .is_rising = true});
    CsvStep step;
    for (; (step = csv_next(csv, error)) == CSV_ROW; profile->rows++)
        for (int k = 0; k < csv->columns.count; k++)
            add_cell(arena, csv, k, &profile->columns.items[k], &tallies[k]);
    for (int k = 0; k < csv->columns.count; k++)
        finish_column(&profile->columns.items[k], &tallies[k]);
    return step == CSV_END && check_header_is_no_sample(csv, tallies, error);
}

bool profile_table(Arena *arena, const SourceSpec *source, const char *target, const Notes *notes,
                   TableProfile *profile, Error *error)
{
    *profile = (TableProfile){.target = NONE};
    Csv *csv = csv_open(source, (StringVec){&target, target != NULL, 0}, notes, error);
    bool ok = csv &&
              (target ? (profile->target = csv_find_column(csv, target, error)) != NONE
                      : check_has_header(csv, error)) &&
              read_rows(arena, csv, profile, error);
    csv_close(csv);
    return ok;
}
