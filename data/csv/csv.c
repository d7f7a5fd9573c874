#include "data/csv/csv.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/encoding.h"
#include "base/machine.h"
#include "base/names.h"
#include "data/convert/records.h"
#include "data/convert/workbook.h"
#include "data/csv/header.h"
#include "data/csv/quotes.h"
#include "data/csv/totals.h"
#include "data/csv/windows_1252.h"
#include "data/gzip.h"
#include "data/unicode.h"
#include "data/zip/archive.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum { RELEASED_AT_ONCE = 4 << 20, SNIFFED_BYTES = 4096, MOST_LISTED = 30 };

static bool starts_with(FileContent content, const char *magic)
{
    return content.size >= strlen(magic) && !memcmp(content.bytes, magic, strlen(magic));
}

static bool check_not_other_format(const char *path, FileContent content, Error *error)
{
    static const struct {
        const char *magic, *advice;
        const char *before, *after; /* the path, in a command */
    } others[] = {
        {"\xD0\xCF\x11\xE0",
         "is a workbook in Excel's old format (.xls), or has a password; save it as .xlsx, without one",
         "Gnumeric converts an .xls file: ssconvert '", "' table.xlsx"},
        {"PAR1\x15", "is a Parquet file; convert it to CSV",
         "DuckDB does that: duckdb -c \"COPY (FROM read_parquet('", "')) TO 'table.csv'\""},
        {"\x93NUMPY", "is a NumPy array; name it under `arrays`"},
        {"<!DOCTYPE", "is a web page; download the raw file"},
        {"<html", "is a web page; download the raw file"},
        {"<?xml", "is XML; export it as CSV"},
    };
    for (int k = 0; k < COUNT_OF(others); k++) {
        if (!starts_with(content, others[k].magic))
            continue;
        error_set(error, STATUS_FILE, "%s %s", path, others[k].advice);
        if (others[k].before)
            error_add_line(error, "%s%s%s", others[k].before, path, others[k].after);
        return false;
    }
    return true;
}

static bool check_is_text(const char *path, FileContent content, Error *error)
{
    if (!check_not_other_format(path, content, error))
        return false;
    return !memchr(content.bytes, 0, min_i64(content.size, SNIFFED_BYTES)) ||
           fail(error, STATUS_FILE,
                "%s has zero bytes, so it is not text in UTF-8, UTF-16 or Windows-1252; save it as CSV",
                path);
}

/* Skips byte-order marks, and Excel's "sep=;" line. */
static CsvScanner start_scanning(const SourceSpec *source, FileContent content)
{
    const char *text = (const char *)content.bytes;
    CsvScanner scanner = {source->file.path, source->delimiter, text, text + content.size, .next_line = 1};
    while (scanner.end - scanner.at >= 3 && !memcmp(scanner.at, BYTE_ORDER_MARK, 3))
        scanner.at += 3;
    const char *at = scanner.at;
    if (scanner.end - at > 5 && !memcmp(at, "sep=", 4) && !strchr("\"\r\n", at[4]) && strchr("\r\n", at[5])) {
        scanner.delimiter = (char)(source->delimiter ? source->delimiter : at[4]);
        scanner.at += 5;
    }
    return scanner;
}

const char *csv_text(Csv *csv, Cell cell)
{
    csv->text.size = 0;
    text_append(&csv->text, cell.text, cell.size);
    char *text = csv->text.bytes, *end = text;
    for (const char *at = text; at < text + csv->text.size; at++) {
        bool is_doubled_quote = cell.is_quoted && at[0] == '"' && at[1] == '"';
        bool is_crlf = at[0] == '\r' && at[1] == '\n';
        if (is_doubled_quote || is_crlf)
            at++;
        *end++ = (char)(*at ? *at : ' ');
    }
    *end = '\0';
    return text;
}

Label csv_quote(Csv *csv, Cell cell)
{
    enum { LONGEST = 60 };
    const char *text = csv_text(csv, cell);
    size_t length = 0;
    while ((uint8_t)text[length] >= ' ' && (length < LONGEST || (text[length] & 0xC0) == 0x80))
        length++;
    return label_printf("'%.*s%s'", (int)length, text, text[length] ? "…" : "");
}

static void add_column(Csv *csv, Cell cell, char decimal)
{
    Arena *arena = &csv->arena;
    const char *name = arena_string(arena, csv_text(csv, cell)), *folded = fold_name(arena, name);
    int index = csv->columns.count, duplicate = map_get(&csv->folded_index, folded);
    vec_push(arena, &csv->columns, (CsvColumn){name, folded, duplicate, .decimal = decimal});
    if (duplicate != NONE)
        csv->columns.items[duplicate].duplicate = index;
    map_put(arena, &csv->folded_index, folded, index);
    map_put(arena, &csv->column_index, name, index);
}

bool csv_refuse_header(const Csv *csv, Error *error)
{
    csv_error(&csv->header, error, "this row looks like a sample; add a first row that names the columns");
    error_add_line(error,
                   "if it is the header, name one of its columns in full, under `columns` or with --target");
    return false;
}

bool csv_refuse_empty(const Csv *csv, Error *error)
{
    return fail(error, STATUS_FILE, "%s has a header but no rows; add a row for each sample", csv->row.path);
}

/* R leaves out the header's first cell. */
static void add_unnamed_column(Csv *csv)
{
    CsvScanner *header = &csv->header;
    header->capacity = header->count + 1;
    header->cells = reallocate(header->cells, header->capacity, sizeof(Cell));
    memmove(header->cells + 1, header->cells, header->count * sizeof(Cell));
    header->count++;
    header->cells[0] = (Cell){.text = ""};
    add_note(csv->notes, NOTE_INFO,
             "%s: each row has one cell more than the header, so the first is its name", header->path);
}

/* Puts the text of a workbook's sheet, or of JSON records, in place of the content. */
static bool convert(Csv *csv, const SourceSpec *source, StringVec expected, Error *error)
{
    FileContent raw = csv->content;
    /* The text may move as it grows, and its values need room too. */
    ConvertedTable table = {source->file.path, .most_bytes = machine_free_memory() / 3};
    bool ok = is_zip_archive(raw) ? convert_workbook(raw, source->sheet, csv->notes, &table, error)
                                  : convert_records(raw, expected, &table, error);
    ok = file_check_unchanged(raw, error) && ok;
    file_release(&raw);
    const char *text = table.text.bytes;
    csv->content = (FileContent){(const uint8_t *)text, table.text.size};
    if (ok)
        csv->header = (CsvScanner){
            table.path,          ',', text, text + table.text.size, .next_line = 1, .form = table.form,
            .width = table.width};
    return ok;
}

static bool decode(Csv *csv, const SourceSpec *source, Encoding encoding, Error *error)
{
    FileContent raw = csv->content;
    csv->content = (FileContent){0};
    bool ok = encoding == ENCODING_WINDOWS_1252
                  ? csv_decode_windows_1252(raw, start_scanning(source, raw), &csv->content, error)
                  : encoding_to_utf8(raw, encoding, source->file.path, &csv->content, error);
    ok = ok && file_check_unchanged(raw, error);
    file_release(&raw);
    return ok;
}

/* Sets the table's content, as UTF-8, and puts the header's scanner at its start. */
static bool read_text(Csv *csv, const SourceSpec *source, StringVec expected, Error *error)
{
    const char *path = source->file.path;
    if (path_is_folder(path))
        return fail(error, STATUS_FILE, "%s is a folder, but a table is one CSV file; name that file", path);
    if (!file_read_unpacked(path, &csv->content, error) || !check_not_other_format(path, csv->content, error))
        return false;
    if (is_zip_archive(csv->content))
        return convert(csv, source, expected, error);
    if (source->sheet)
        return fail(error, STATUS_FILE, "%s is no workbook, so it has no sheet '%s'; name none", path,
                    source->sheet);
    Encoding encoding;
    if (!encoding_detect(csv->content, path, &encoding, error))
        return false;
    bool is_utf16 = encoding == ENCODING_UTF16_LE || encoding == ENCODING_UTF16_BE;
    if ((is_utf16 && !decode(csv, source, encoding, error)) || !check_is_text(path, csv->content, error))
        return false;
    if (!csv->has_format1_rows && is_json_table(path, csv->content))
        return convert(csv, source, expected, error);
    if (encoding == ENCODING_WINDOWS_1252 && !decode(csv, source, encoding, error))
        return false;
    csv->header = start_scanning(source, csv->content);
    return true;
}

/* In CSV such columns stand side by side. Among records they are likelier one key, spelt in two ways. */
static void warn_of_like_keys(Csv *csv)
{
    vec_each (const CsvColumn, column, csv->columns) {
        if (column->duplicate == NONE)
            continue;
        add_note(csv->notes, NOTE_WARNING,
                 "%s: the keys '%s' and '%s' are two columns; if they are one, spell it one way",
                 csv->header.path, column->name, csv->columns.items[column->duplicate].name);
        return;
    }
}

static bool read_header(Csv *csv, const SourceSpec *source, StringVec expected, Error *error)
{
    const char *path = source->file.path;
    bool has_records = csv->header.form == TABLE_RECORDS;
    int titles = 0, matches = 0;
    if (has_records ? csv_scan(&csv->header, error) != CSV_ROW
                    : !csv_find_header(&csv->header, expected, &titles, &matches, error))
        return false;
    if (csv_has_row_names(&csv->header))
        add_unnamed_column(csv);
    if (!matches && csv_classify_header(&csv->header) != HEADER_NAMES)
        return csv_refuse_header(csv, error);
    if (titles)
        add_note(csv->notes, NOTE_INFO, "%s: the header is line %" PRId64 "; what is above it is skipped",
                 path, csv->header.line);
    for (int k = 0; k < csv->header.count; k++)
        add_column(csv, csv->header.cells[k], source->decimal);
    if (has_records)
        warn_of_like_keys(csv);
    csv->row = csv_scanner_fork(&csv->header);
    csv->lookahead = csv_scanner_fork(&csv->header);
    csv->released = (const char *)csv->content.bytes;
    return true;
}

Csv *csv_open(const SourceSpec *source, StringVec expected, const Notes *notes, Error *error)
{
    Csv *csv = allocate(1, sizeof *csv);
    csv->has_format1_rows = source->has_format1_rows;
    csv->notes = notes;
    csv->is_decimal_given = source->decimal;
    bool ok = read_text(csv, source, expected, error) && read_header(csv, source, expected, error);
    if (ok && (csv->has_format1_rows || csv->header.form == TABLE_RECORDS || csv_find_totals(csv, error)))
        return csv;
    csv_close(csv);
    return NULL;
}

void csv_close(Csv *csv)
{
    if (!csv)
        return;
    free(csv->row.cells);
    free(csv->lookahead.cells);
    free(csv->header.cells);
    text_free(&csv->text);
    file_release(&csv->content);
    arena_free(&csv->arena);
    free(csv);
}

void csv_release_pages_before(Csv *csv, const char *at)
{
    if (!csv->content.mapping || (at >= csv->released && at - csv->released < RELEASED_AT_ONCE))
        return;
    size_t size = (at - (const char *)csv->content.bytes) / RELEASED_AT_ONCE * RELEASED_AT_ONCE;
    const char *end = (const char *)csv->content.bytes + size;
    if (end > csv->released)
        mapping_release_pages(csv->released, end);
    csv->released = end;
}

/* Headers repeat where files were joined, or where a report has one on each page. */
static bool repeats_header(Csv *csv)
{
    if (csv->row.form == TABLE_RECORDS || csv->row.count < 2 || !csv_rows_are_equal(&csv->row, &csv->header))
        return false;
    csv->repeated_headers++;
    if (csv->repeated_headers == 1)
        add_note(csv->notes, NOTE_INFO,
                 "%s: lines that repeat the header, as %" PRId64 " does, are no samples", csv->row.path,
                 csv->row.line);
    return true;
}

static bool is_totals(Csv *csv)
{
    bool found =
        csv->totals_passed < csv->totals.count && csv->totals.items[csv->totals_passed] == csv->row.line;
    if (found)
        csv->totals_passed++;
    return found;
}

/* Surplus empty cells are allowed only if every row has them. Otherwise they show that cells have shifted. */
static bool check_width(Csv *csv, Error *error)
{
    CsvScanner *row = &csv->row;
    int width = csv->columns.count, named = width, filled = row->count;
    if (!csv->padded_width)
        csv->padded_width = row->count;
    if (row->count == width)
        return true;
    while (named && !*csv->columns.items[named - 1].name)
        named--;
    while (!row->cells[filled - 1].size)
        filled--;
    if (row->count == csv->padded_width && row->count >= named && filled <= width) {
        csv_pad_row(row, width);
        return true;
    }
    csv_error(row, error, "this row has %d cell%s, but the header in line %" PRId64 " has %d; %s", row->count,
              plural(row->count), csv->header.line, width,
              row->count > width ? "put quotes around a cell that holds the delimiter"
                                 : "complete the row, or remove it if it is a note");
    if (row->next_line > row->line + 1)
        error_add_line(error, "a quote makes it go on to line %" PRId64 "; remove that if it is a stray one",
                       row->next_line - 1);
    else if (row->count == width + 1 && row->count == csv->padded_width)
        error_add_line(error, "if the first column holds the rows' names, give it a name in the header");
    return false;
}

static bool check_sample(Csv *csv, Error *error)
{
    bool is_one_line = csv->row.next_line == csv->row.line + 1;
    return check_width(csv, error) && (is_one_line || csv->has_format1_rows || csv_check_quotes(csv, error));
}

CsvStep csv_next(Csv *csv, Error *error)
{
    CsvScanner *row = &csv->row;
    CsvStep step;
    csv_release_pages_before(csv, row->at);
    while ((step = csv_scan(row, error)) == CSV_ROW) {
        csv->is_sample = !is_totals(csv) && !repeats_header(csv);
        if (csv->is_sample)
            return check_sample(csv, error) ? CSV_ROW : CSV_FAILED;
        if (csv->gives_every_row) {
            csv_pad_row(row, csv->columns.count);
            break;
        }
    }
    return step;
}

void csv_rewind(Csv *csv)
{
    free(csv->row.cells);
    csv->row = csv_scanner_fork(&csv->header);
    csv->totals_passed = 0;
}

static void explain_absent_column(Csv *csv, const char *name, Error *error)
{
    Suggestion suggestion = {.wrong = name};
    Text all = {0};
    for (int k = 0; k < csv->columns.count; k++) {
        suggest(&suggestion, csv->columns.items[k].name);
        if (k < MOST_LISTED)
            text_printf(&all, "%s%s", k ? ", " : "", csv_quote(csv, csv->header.cells[k]).text);
    }
    csv_error(&csv->header, error, "there is no column '%s'%s", name, did_you_mean(&suggestion).text);
    bool has_records = csv->header.form == TABLE_RECORDS;
    error_add_line(error, "the %s %s%s", has_records ? "records have" : "header has", text_string(&all),
                   csv->columns.count > MOST_LISTED ? ", …" : "");
    if (has_records && !*suggestion.best.text)
        error_add_line(error, "name one of these, or give a record the key, with null if it has no value");
    else if (csv->columns.count == 1 && csv->header.form == TABLE_CSV)
        error_add_line(error, "if that is several names, say what parts them with `delimiter`, beside `csv`");
    else if (!*suggestion.best.text)
        error_add_line(error, "add the column, or name one of these");
    text_free(&all);
}

int csv_find_column(Csv *csv, const char *name, Error *error)
{
    int exact = map_get(&csv->column_index, name);
    int index = exact != NONE ? exact : map_get(&csv->folded_index, fold_name(&csv->arena, name));
    if (index == NONE) {
        explain_absent_column(csv, name, error);
        return NONE;
    }
    int other = csv->columns.items[index].duplicate;
    if (other == NONE || (exact != NONE && strcmp(csv->columns.items[other].name, name) != 0))
        return index;
    csv_error(&csv->header, error, "columns %" PRId64 " and %" PRId64 " are both called '%s'; rename one",
              min_i64(index, other) + 1, max_i64(index, other) + 1, name);
    return NONE;
}
