/* A table of another format, as text that data/csv/scan.h reads. Each row is "LINE:" and its cells, where
 * LINE is the place in the original that messages name. Text has quotes; numbers, dates and truth values have
 * none, and a number's decimal mark is a point. Empty cells at a row's end are left out, and so are a sheet's
 * empty rows. */
#pragma once

#include "base/error.h"
#include "base/text.h"

typedef enum {
    TABLE_CSV,     /* not converted */
    TABLE_SHEET,   /* may have titles and totals, as CSV may */
    TABLE_RECORDS, /* a header, then only samples */
} TableForm;

typedef struct {
    const char *path;
    size_t most_bytes; /* of `text` */
    TableForm form;
    Text text;
    int width;  /* of the widest row */
    int column; /* of the last cell */
} ConvertedTable;

void converted_start_row(ConvertedTable *table, int64_t line);
/* A row's columns must rise. */
bool converted_put_cell(ConvertedTable *table, int column, const char *bytes, size_t size, bool is_text,
                        Error *error);
/* For memory that a converter holds beside the text. */
bool converted_check_size(const ConvertedTable *table, size_t bytes, Error *error);
