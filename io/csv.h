/* A table in a CSV file, as people and their programs save it, read row by row. What can be read two ways
 * is an error that names the key that settles it. Failures are STATUS_FILE; all of these may block. */
#pragma once

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "graph/data.h"
#include "io/csv_scan.h"

typedef struct {
    const char *name; /* may be empty */
    const char *folded_name;
    int namesake; /* another column whose name folds alike, or NONE */

    /* How its numbers are written, as far as they have been read; see io/csv_number.c. */
    char decimal;
    int64_t decimal_line;
    bool has_points, has_commas; /* as decimal marks, in the rows that the scout has seen */
    bool has_plain_numbers;
    const char *unit;
} CsvColumn;

typedef struct {
    Arena arena;
    const Notes *notes;
    FileContent content;
    CsvScanner row;   /* the current one */
    CsvScanner scout; /* looks ahead for decimal marks */
    CsvScanner header;
    VEC(CsvColumn) columns;
    Map column_index, folded_index;
    bool is_decimal_given;
    int padded_width; /* of rows, in a file where each ends with a delimiter */
    int64_t repeated_headers;
    const char *forgotten; /* the pages before this have been given back */
    Text text;
} Csv;

/* Finds the encoding, the delimiter and the header. `expected` names help to tell the header from a title
 * above it. NULL on failure. */
Csv *csv_open(const SourceSpec *source, StringVec expected, const Notes *notes, Error *error);
/* Takes NULL. */
void csv_close(Csv *csv);

/* Moves to the next row that is not blank, which then has a cell for each column. */
CsvStep csv_next(Csv *csv, Error *error);

/* Whatever the letter case and spaces, though the exact name wins. NONE on failure. */
int csv_find_column(Csv *csv, const char *name, Error *error);

/* A cell as UTF-8, which lasts until the next call. */
const char *csv_text(Csv *csv, Cell cell);
/* Its start, for messages. */
Label csv_quote(Csv *csv, Cell cell);

/* Gives back the memory of the file's text before `at`, which is read from the disk again if need be. */
void csv_forget_before(Csv *csv, const char *at);
