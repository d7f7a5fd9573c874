/* Two stray quotes turn the rows between them into one cell. Such rows have the table's width, and cells
 * like those of its other rows. Prose does that by chance at times, so a higher score is required in a file
 * that quotes its other cells correctly. */
#include "data/csv/quotes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "data/csv/number.h"

enum { SAMPLED_ROWS = 200, SAMPLED_BYTES = 1 << 20, SIGNIFICANT_SCORE = 4 };

static bool has_lines(Cell cell)
{
    return memchr(cell.text, '\n', cell.size) || memchr(cell.text, '\r', cell.size);
}

static uint64_t cell_key(int column, Cell cell)
{
    return hash_bytes((uint64_t)column, cell.text, cell.size);
}

static void sample_cells(Csv *csv)
{
    CsvScanner scanner = csv_scanner_fork(&csv->header);
    Error ignored; /* csv_next reports it later */
    vec_each (CsvColumn, column, csv->columns)
        column->lowest = column->highest = NAN;
    for (; csv->sampled_rows < SAMPLED_ROWS && scanner.at - csv->header.at < SAMPLED_BYTES &&
           csv_scan(&scanner, &ignored) == CSV_ROW;
         csv->sampled_rows++) {
        for (int k = 0; k < scanner.count && k < csv->columns.count; k++) {
            Cell cell = scanner.cells[k];
            CsvColumn *column = &csv->columns.items[k];
            column->lowest = fmin(column->lowest, cell_rough_number(cell));
            column->highest = fmax(column->highest, cell_rough_number(cell));
            column->cells_with_lines += has_lines(cell);
            uint64_t key = cell_key(k, cell);
            map_put_bytes(&csv->arena, &csv->usual_cells, &key, sizeof key, 0);
            csv->has_needed_quotes |=
                cell.is_quoted && !has_lines(cell) &&
                (memchr(cell.text, scanner.delimiter, cell.size) || memchr(cell.text, '"', cell.size));
        }
    }
    free(scanner.cells);
}

/* The current row's number widens the range, since a column may count up. */
static bool is_in_range(const Csv *csv, int index, double number)
{
    const CsvColumn *column = &csv->columns.items[index];
    double near = cell_rough_number(csv->row.cells[index]);
    double lowest = fmin(column->lowest, near), highest = fmax(column->highest, near);
    return fabs(number - (lowest + highest) / 2) <= fmax(highest - lowest, 1);
}

/* 1 if the cell is like its column's, -1 if it cannot be one of them, else 0. */
static int likeness(Csv *csv, int column, Cell cell)
{
    uint64_t key = cell_key(column, cell);
    if (cell_is_missing(cell, true))
        return 0;
    if (cell_is_number(csv->row.cells[column]))
        return cell_is_number(cell) ? is_in_range(csv, column, cell_rough_number(cell)) : -1;
    return map_get_bytes(&csv->usual_cells, &key, sizeof key) != NONE;
}

static bool holds_rows(Csv *csv, int index)
{
    Cell quoted = csv->row.cells[index];
    const char *begin = quoted.text, *end = begin + quoted.size;
    while (begin[-1] != '"')
        begin--;
    while (*end != '"')
        end++;
    char delimiter = csv->row.delimiter;
    /* Several lines are normal for a column if most of its cells have them, unless the quotes are ditto
     * marks. */
    int with_lines = csv->columns.items[index].cells_with_lines;
    if (delimiter != '\t' && with_lines > 2 && 2 * with_lines > csv->sampled_rows && *begin != delimiter &&
        *begin != '\n' && *begin != '\r')
        return false;
    /* Prose has no tabs. */
    int column = index, rows = 0, score = delimiter == '\t' ? SIGNIFICANT_SCORE : 0;
    for (const char *at = begin, *start = at; at < end; at++) {
        if (*at != delimiter && *at != '\n' && *at != '\r')
            continue;
        bool ends_line = *at != delimiter, is_blank_line = ends_line && !column && at == start && rows;
        if (!is_blank_line && ends_line != (column == csv->row.count - 1))
            return false;
        if (!is_blank_line && column != index && column < csv->columns.count)
            score += likeness(csv, column, csv_trimmed_cell(start, at));
        rows += ends_line;
        column = ends_line ? 0 : column + 1;
        start = at + 1;
    }
    return rows && column == index && score >= (csv->has_needed_quotes ? SIGNIFICANT_SCORE : 1);
}

bool csv_check_quotes(Csv *csv, Error *error)
{
    const CsvScanner *row = &csv->row;
    if (!csv->sampled_rows)
        sample_cells(csv);
    for (int k = 0; row->count > 1 && k < row->count && k < csv->columns.count; k++) {
        if (!row->cells[k].is_quoted || !holds_rows(csv, k))
            continue;
        csv_error(row, error,
                  "the quote that opens cell %d takes in the lines up to %" PRId64
                  ", which look like rows of the table",
                  k + 1, row->next_line - 1);
        error_add_line(error,
                       "if they are, remove the stray quote, or write a cell such as \"a as \"\"\"a\"");
        error_add_line(error, "if they are one cell, put it on one line");
        return false;
    }
    return true;
}
