/* A table in a CSV file, as people and their programs save it, read row by row. JSON records and workbooks
 * are first converted to text (data/convert/converted.h). Ambiguous input
 * is an error that names the model key that resolves it. Failures are STATUS_FILE; all of these may block. */
#pragma once

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "data/csv/header_kind.h"
#include "graph/data.h"

typedef struct {
    const char *name; /* may be empty */
    const char *folded_name;
    int duplicate; /* another column whose name folds alike, or NONE */

    /* How its numbers are written, as far as they have been read; see data/csv/number.c. */
    char decimal;
    int64_t decimal_line;
    bool has_points, has_commas; /* as decimal marks, in the rows that the lookahead has seen */
    bool has_plain_numbers;
    const char *unit;
    bool may_hold_lists; /* its commas may separate integers, as in 2,12 */

    /* Statistics of the first rows; see data/csv/quotes.c. */
    double lowest, highest;
    int cells_with_lines;
} CsvColumn;

typedef struct {
    Arena arena;
    const Notes *notes;
    FileContent content;  /* UTF-8 */
    CsvScanner row;       /* the current one */
    CsvScanner lookahead; /* looks ahead for decimal marks */
    CsvScanner header;
    VEC(CsvColumn) columns;
    Map column_index, folded_index;
    bool is_decimal_given, has_format1_rows;
    int padded_width; /* of rows, in a file where each ends with a delimiter */
    int64_t repeated_headers;
    VEC(int64_t) totals; /* the lines of rows that sum up others, rising */
    int totals_passed;
    /* Set by a reader that gives a result for each row of the file; see csv_next. */
    bool gives_every_row;
    bool is_sample;  /* whether the current row is one */
    Map usual_cells; /* see data/csv/quotes.c */
    int sampled_rows;
    bool has_needed_quotes;
    struct CsvDates *dates; /* see data/csv/dates.h; set by csv_open_for */
    const char *released;   /* the pages before this have been released */
    Text text;
} Csv;

/* Finds the encoding, the delimiter and the header. `expected` names help to tell the header from a title
 * above it, and from a sample. NULL on failure. Under the source's `has_format1_rows`, totals are samples,
 * and stray quotes, lists and JSON are not looked for. */
Csv *csv_open(const SourceSpec *source, StringVec expected, const Notes *notes, Error *error);
/* For a header that csv_classify_header doubts. Always false. */
bool csv_refuse_header(const Csv *csv, Error *error);
/* For a table without samples. Always false. */
bool csv_refuse_empty(const Csv *csv, Error *error);
/* Takes NULL. */
void csv_close(Csv *csv);

/* Moves to the next sample, which then has a cell for each column. Under `gives_every_row` it also stops at
 * totals and at repeats of the header. */
CsvStep csv_next(Csv *csv, Error *error);
/* Back to the header. Notes are not given again. */
void csv_rewind(Csv *csv);

/* Whatever the letter case and spaces, though the exact name wins. NONE on failure. */
int csv_find_column(Csv *csv, const char *name, Error *error);

/* A cell as a string, with its quotes unescaped. It lasts until the next call. */
const char *csv_text(Csv *csv, Cell cell);
/* Its start, in quotes, for messages. */
Label csv_quote(Csv *csv, Cell cell);

/* Releases the mapped pages before `at`, which are read from the file again if need be. */
void csv_release_pages_before(Csv *csv, const char *at);
