#include "data/csv/scan.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/arena.h"
#include "base/text.h"

void csv_error(const CsvScanner *scanner, Error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_vset_at(error, STATUS_FILE, (Span){0}, format, arguments);
    va_end(arguments);
    snprintf(error->where, sizeof error->where, "%.480s:%" PRId64, scanner->path, scanner->line);
}

CsvScanner csv_scanner_fork(const CsvScanner *scanner)
{
    return (CsvScanner){scanner->path,
                        scanner->delimiter,
                        scanner->at,
                        scanner->end,
                        .next_line = scanner->next_line,
                        .form = scanner->form,
                        .width = scanner->width};
}

static inline bool ends_cell(char byte, char delimiter)
{
    return byte == delimiter || byte == '\n' || byte == '\r';
}

static inline bool is_padding(char byte, char delimiter)
{
    return (byte == ' ' || byte == '\t') && byte != delimiter;
}

static inline bool is_no_break_space(const uint8_t *pair)
{
    return pair[0] == 0xC2 && pair[1] == 0xA0;
}

static inline Cell trimmed_cell(const char *begin, const char *end, bool is_quoted)
{
    const uint8_t *first = (const uint8_t *)begin, *last = (const uint8_t *)end;
    while (first < last && (*first <= ' ' || (last - first > 1 && is_no_break_space(first))))
        first += *first <= ' ' ? 1 : 2;
    while (first < last && (last[-1] <= ' ' || (last - first > 1 && is_no_break_space(last - 2))))
        last -= last[-1] <= ' ' ? 1 : 2;
    return (Cell){(const char *)first, (uint32_t)(last - first), is_quoted};
}

Cell csv_trimmed_cell(const char *begin, const char *end)
{
    return trimmed_cell(begin, end, false);
}

bool cell_equals(Cell a, Cell b)
{
    return a.size == b.size && !memcmp(a.text, b.text, a.size);
}

bool csv_rows_are_equal(const CsvScanner *a, const CsvScanner *b)
{
    for (int k = 0; a->count == b->count && k < a->count; k++)
        if (!cell_equals(a->cells[k], b->cells[k]))
            return false;
    return a->count == b->count;
}

/* The quote that closes a cell whose text starts at `at`, or NULL. Counts the line ends on the way. */
static const char *find_closing_quote(const char *at, const char *end, int64_t *lines)
{
    for (; at < end; at++) {
        *lines += *at == '\r' || (*at == '\n' && at[-1] != '\r');
        if (*at == '"' && (at + 1 == end || at[1] != '"'))
            return at;
        if (*at == '"')
            at++; /* a doubled quote */
    }
    return NULL;
}

/* Gives the end of the cell, or NULL. A cell such as `"Hank" Pym` is taken as it stands. */
static const char *scan_cell(CsvScanner *scanner, const char *at, const char *end, Cell *cell)
{
    char delimiter = scanner->delimiter;
    while (at < end && is_padding(*at, delimiter))
        at++;
    const char *begin = at;
    /* Spreadsheets write ="007" to protect leading zeros. */
    const char *quote = end - at > 1 && at[0] == '=' ? at + 1 : at;
    if (quote < end && *quote == '"') {
        int64_t lines = 0;
        const char *closing = find_closing_quote(quote + 1, end, &lines);
        if (!closing)
            return NULL;
        for (at = closing + 1; at < end && is_padding(*at, delimiter);)
            at++;
        if (at == end || ends_cell(*at, delimiter)) {
            scanner->next_line += lines;
            *cell = trimmed_cell(quote + 1, closing, true);
            return at;
        }
        if (lines)
            return NULL;
    }
    while (at < end && !ends_cell(*at, delimiter))
        at++;
    *cell = trimmed_cell(begin, at, false);
    return at;
}

static bool scan_row(CsvScanner *scanner, bool *is_blank, Error *error)
{
    const char *at = scanner->at, *end = at + min_i64(scanner->end - at, CSV_MOST_ROW_BYTES);
    scanner->line = scanner->next_line++;
    scanner->count = 0;
    for (;; at++) {
        if (scanner->count == CSV_MOST_COLUMNS)
            return csv_fail(scanner, error,
                            "this row is past the limit of %s columns; save such data as a .npy array",
                            format_count(CSV_MOST_COLUMNS).text);
        if (scanner->count == scanner->capacity) {
            scanner->capacity = 2 * scanner->capacity + 32;
            scanner->cells = reallocate(scanner->cells, scanner->capacity, sizeof(Cell));
        }
        Cell *cell = &scanner->cells[scanner->count++];
        at = scan_cell(scanner, at, end, cell);
        if (!at)
            return csv_fail(
                scanner, error,
                "the quote that opens cell %d is never closed; close it, or write a quote inside a "
                "cell twice",
                scanner->count);
        *is_blank &= !cell->size;
        if (at == end || *at != scanner->delimiter)
            break;
    }
    if (at == end && end != scanner->end)
        return csv_fail(scanner, error, "this row is past the limit of %s; check that the file is a table",
                        format_bytes(CSV_MOST_ROW_BYTES).text);
    if (at < end) {
        bool is_crlf = *at == '\r' && at + 1 < scanner->end && at[1] == '\n';
        at += is_crlf ? 2 : 1;
    }
    scanner->at = at;
    return true;
}

void csv_pad_row(CsvScanner *scanner, int width)
{
    if (scanner->capacity < width) {
        scanner->capacity = width;
        scanner->cells = reallocate(scanner->cells, width, sizeof(Cell));
    }
    while (scanner->count < width)
        scanner->cells[scanner->count++] = (Cell){.text = ""};
}

/* See data/convert/converted.h. */
static bool scan_converted_row(CsvScanner *scanner, bool *is_blank, Error *error)
{
    enum { MOST_DIGITS = 15 };
    int64_t line = 0;
    for (int k = 0; k < MOST_DIGITS && scanner->at < scanner->end && isdigit((uint8_t)*scanner->at); k++)
        line = 10 * line + (*scanner->at++ - '0');
    scanner->at += scanner->at < scanner->end;
    if (scanner->form == TABLE_SHEET)
        scanner->empty_rows += max_i64(line - scanner->next_line, 0);
    scanner->next_line = line;
    if (!scan_row(scanner, is_blank, error))
        return false;
    scanner->next_line = line + 1;
    csv_pad_row(scanner, scanner->width);
    if (scanner->form != TABLE_RECORDS)
        return true;
    for (Cell *cell = scanner->cells; cell < scanner->cells + scanner->count; cell++)
        cell->is_string = cell->is_quoted;
    *is_blank = false;
    return true;
}

CsvStep csv_scan(CsvScanner *scanner, Error *error)
{
    scanner->blank_lines = scanner->empty_rows = 0;
    while (scanner->at < scanner->end) {
        bool is_blank = true;
        if (!(scanner->form ? scan_converted_row : scan_row)(scanner, &is_blank, error))
            return CSV_FAILED;
        if (!is_blank)
            return CSV_ROW;
        if (scanner->count > 1 || scanner->cells[0].is_quoted)
            scanner->empty_rows++;
        else
            scanner->blank_lines++;
    }
    return CSV_END;
}
