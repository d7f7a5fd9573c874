#include "data/csv/windows_1252.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/encoding.h"
#include "base/text.h"
#include "data/csv/header.h"

typedef struct {
    const char *path;
    Text decoded;
    const char *pending; /* where the text that is still to convert begins */
    Error *error;
} Decoder;

static FileContent between(const char *begin, const char *end)
{
    return (FileContent){.bytes = (const uint8_t *)begin, .size = (size_t)(end - begin)};
}

static bool is_ascii(const char *begin, const char *end)
{
    while (begin < end && isascii((uint8_t)*begin))
        begin++;
    return begin == end;
}

static bool convert_until(Decoder *decoder, const char *end)
{
    FileContent converted;
    if (!encoding_to_utf8(between(decoder->pending, end), ENCODING_WINDOWS_1252, decoder->path, &converted,
                          decoder->error))
        return false;
    text_append(&decoder->decoded, converted.bytes, converted.size);
    file_release(&converted);
    return true;
}

/* Anything else stays pending, so that ICU is called seldom. */
static bool keep_if_utf8(Decoder *decoder, const char *begin, const char *end)
{
    if (is_ascii(begin, end) || !is_utf8(between(begin, end)))
        return true;
    if (!convert_until(decoder, begin))
        return false;
    text_append(&decoder->decoded, begin, (size_t)(end - begin));
    decoder->pending = end;
    return true;
}

/* The row starts at `at`. Between its cells may lie no-break spaces, which the scanner has trimmed. */
static bool keep_utf8_cells(Decoder *decoder, const char *at, const CsvScanner *row)
{
    for (const Cell *cell = row->cells; cell < row->cells + row->count; cell++) {
        if (!cell->size)
            continue;
        const char *end = cell->text + cell->size;
        if (!keep_if_utf8(decoder, at, cell->text) || !keep_if_utf8(decoder, cell->text, end))
            return false;
        at = end;
    }
    return keep_if_utf8(decoder, at, row->at);
}

static char guess_delimiter(const CsvScanner *rows)
{
    CsvScanner header = csv_scanner_fork(rows);
    int titles, matches;
    Error ignored;
    bool is_found = csv_find_header(&header, (StringVec){0}, &titles, &matches, &ignored);
    free(header.cells);
    return (char)(is_found ? header.delimiter : ',');
}

bool csv_decode_windows_1252(FileContent raw, CsvScanner rows, FileContent *decoded, Error *error)
{
    const char *start = (const char *)raw.bytes;
    Decoder decoder = {rows.path, .pending = start, .error = error};
    rows.delimiter = guess_delimiter(&rows);
    Error ignored;                                    /* reading the decoded text reports it */
    bool ok = keep_if_utf8(&decoder, start, rows.at); /* a byte-order mark */
    for (const char *at = rows.at; ok && csv_scan(&rows, &ignored) == CSV_ROW; at = rows.at)
        ok = keep_utf8_cells(&decoder, at, &rows);
    free(rows.cells);
    if (ok && decoder.pending == start)
        return encoding_to_utf8(raw, ENCODING_WINDOWS_1252, rows.path, decoded, error);
    ok = ok && convert_until(&decoder, rows.end);
    *decoded = (FileContent){.bytes = (const uint8_t *)decoder.decoded.bytes, .size = decoder.decoded.size};
    return ok;
}
