/* Splitting CSV text into rows and cells, without copying. */
#pragma once

#include "base/error.h"
#include "data/convert/converted.h"

enum { CSV_MOST_ROW_BYTES = 16 << 20, CSV_MOST_COLUMNS = 100000 };

/* Without its outer spaces and quotes. Quotes inside a quoted cell are still doubled. */
typedef struct {
    const char *text;
    uint32_t size;
    bool is_quoted;
    bool is_string; /* of JSON, which has null for a gap */
} Cell;

/* Start as (CsvScanner){path, delimiter, at, end, .next_line = 1}. */
typedef struct {
    const char *path;
    char delimiter;
    const char *at, *end;
    int64_t next_line, line; /* `line` is where the current row starts */
    Cell *cells;             /* of the current row; release with free() */
    int count, capacity;
    /* What was passed over on the way to it: lines with nothing, and rows of empty cells. */
    int64_t blank_lines, empty_rows;
    TableForm form;
    int width; /* of every row of a converted table */
} CsvScanner;

typedef enum { CSV_ROW, CSV_END, CSV_FAILED } CsvStep;

/* Moves to the next record, or the next row that has a cell which is not empty. */
CsvStep csv_scan(CsvScanner *scanner, Error *error);
/* One that goes on from the same place, and has cells of its own. */
CsvScanner csv_scanner_fork(const CsvScanner *scanner);

/* Adds empty cells to the current row. */
void csv_pad_row(CsvScanner *scanner, int width);

Cell csv_trimmed_cell(const char *begin, const char *end);
bool cell_equals(Cell a, Cell b);
bool csv_rows_are_equal(const CsvScanner *a, const CsvScanner *b);

/* STATUS_FILE, at PATH:LINE of the current row. */
void csv_error(const CsvScanner *scanner, Error *error, const char *format, ...) PRINTF_LIKE(3, 4);
#define csv_fail(scanner, error, ...) (csv_error(scanner, error, __VA_ARGS__), false)
