#include "data/csv/header_kind.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "data/csv/number.h"

enum { SAMPLED_ROWS = 200, SAMPLED_BYTES = 1 << 18 };

/* Statistics of a column's first cells, to compare its name with. */
typedef struct {
    double name; /* as a number, or NaN */
    double lowest, highest;
    int filled, numbers, years;
    int same, same_pattern; /* cells that equal the name, or have its pattern */
} ColumnSummary;

static bool scan_sample(CsvScanner *scanner, const CsvScanner *header, int rows)
{
    Error ignored; /* csv_next reports it later */
    return rows < SAMPLED_ROWS && (rows < 4 || scanner->at - header->at < SAMPLED_BYTES) &&
           csv_scan(scanner, &ignored) == CSV_ROW;
}

static bool is_year(double number)
{
    return number >= 1800 && number <= 2200 && number == floor(number);
}

/* Digits in the same places, and the rest equal, as in dates and serial numbers. */
static bool has_same_pattern(Cell a, Cell b)
{
    int digits = 0;
    for (uint32_t k = 0; a.size == b.size && k < a.size; k++) {
        bool are_digits = isdigit((uint8_t)a.text[k]) && isdigit((uint8_t)b.text[k]);
        if (!are_digits && a.text[k] != b.text[k])
            return false;
        digits += are_digits;
    }
    return digits;
}

static void add_cell(ColumnSummary *column, Cell name, Cell cell)
{
    if (cell_is_missing(cell, true))
        return;
    column->filled++;
    column->same += cell_equals(cell, name);
    column->same_pattern += has_same_pattern(cell, name);
    double number = cell_rough_number(cell);
    if (isnan(number))
        return;
    column->lowest = column->numbers ? fmin(column->lowest, number) : number;
    column->highest = column->numbers ? fmax(column->highest, number) : number;
    column->numbers++;
    column->years += is_year(number);
}

static void summarize_columns(const CsvScanner *header, ColumnSummary *columns)
{
    CsvScanner scanner = csv_scanner_fork(header);
    for (int k = 0; k < header->count; k++)
        columns[k].name = cell_rough_number(header->cells[k]);
    for (int rows = 0; scan_sample(&scanner, header, rows); rows++) {
        bool is_repeat = csv_rows_are_equal(&scanner, header);
        for (int k = 0; !is_repeat && k < header->count && k < scanner.count; k++)
            add_cell(&columns[k], header->cells[k], scanner.cells[k]);
    }
    free(scanner.cells);
}

/* Numbers may name columns: years, the 0, 1, 2, … that pandas writes, or an axis such as wavelengths. */
static bool numbers_are_names(const ColumnSummary *columns, int width)
{
    int count = 0, years = 0, counting = 0, rising = 0, out_of_range = 0;
    double first = 0, last = 0;
    for (const ColumnSummary *column = columns; column < columns + width; column++) {
        if (isnan(column->name))
            continue;
        double range = column->highest - column->lowest;
        first = count ? first : column->name;
        years += is_year(column->name) && 2 * column->years <= column->numbers;
        counting += column->name == first + count;
        rising += count && column->name > last;
        out_of_range += column->name < column->lowest - range || column->name > column->highest + range;
        last = column->name;
        count++;
    }
    bool is_ordered = !rising || rising == count - 1;
    bool are_years = years == count && is_ordered;
    bool are_indices = count > 4 && counting == count;
    bool are_an_axis = count > 2 && is_ordered && out_of_range == count && columns[width - 1].filled > 4;
    return count && (are_years || are_indices || are_an_axis);
}

static HeaderKind classify(const CsvScanner *header, const ColumnSummary *columns)
{
    int named = 0, numbers = 0, recurring = 0, patterned = 0, fractions = 0, recurring_numbers = 0;
    for (int k = 0; k < header->count; k++) {
        const ColumnSummary *column = &columns[k];
        if (cell_is_missing(header->cells[k], true) || !column->filled)
            continue;
        bool is_number = !isnan(column->name), has_numbers = 2 * column->numbers > column->filled;
        if (has_numbers && !is_number)
            return HEADER_NAMES;
        named++;
        numbers += is_number && has_numbers;
        fractions += is_number && column->name != floor(column->name);
        recurring_numbers += is_number && column->same;
        recurring += !is_number && column->same;
        patterned += !is_number && !column->same && 2 * column->same_pattern > column->filled;
    }
    if (numbers && !recurring && !patterned && numbers_are_names(columns, header->count))
        return HEADER_NAMES;
    if (numbers && (recurring || (fractions && recurring_numbers)))
        return HEADER_SAMPLE;
    return numbers || (named && 2 * (recurring + patterned) >= named) ? HEADER_LIKELY_SAMPLE : HEADER_NAMES;
}

HeaderKind csv_classify_header(const CsvScanner *header)
{
    if (header->form == TABLE_RECORDS)
        return HEADER_NAMES;
    ColumnSummary *columns = allocate(header->count, sizeof *columns);
    summarize_columns(header, columns);
    HeaderKind kind = classify(header, columns);
    free(columns);
    return kind;
}

static bool may_be_row_name(const CsvScanner *header, Cell name)
{
    if (!name.size)
        return false;
    if (name.is_quoted)
        return header->cells[0].is_quoted;
    int64_t integer;
    return isspace(header->delimiter) && (!cell_is_number(name) || cell_as_integer(name, &integer));
}

/* A delimiter at the end of each row, or a decimal comma in each, also makes a cell too many. But R's names
 * differ from each other, and are in quotes unless tabs or spaces are the delimiter. */
bool csv_has_row_names(const CsvScanner *header)
{
    CsvScanner scanner = csv_scanner_fork(header);
    Arena arena = {0};
    Map seen = {0};
    bool fits = true, fills_last_cell = false;
    for (int rows = 0; fits && scan_sample(&scanner, header, rows); rows++) {
        Cell name = scanner.cells[0];
        bool is_new = map_get_bytes(&seen, name.text, name.size) == NONE;
        fits = scanner.count == header->count + 1 && may_be_row_name(header, name) && is_new;
        map_put_bytes(&arena, &seen, name.text, name.size, 0);
        fills_last_cell |= scanner.cells[scanner.count - 1].size > 0;
    }
    free(scanner.cells);
    arena_free(&arena);
    return fits && fills_last_cell;
}
