/* What workbook.c does for xlsx.c: it parses the XML in the archive, chooses a sheet, and keeps its cells. */
#pragma once

#include "base/map.h"
#include "data/convert/converted.h"
#include "data/zip/archive.h"

/* As in Excel and LibreOffice at their largest. */
enum { SHEET_MOST_ROWS = 1 << 24, SHEET_MOST_COLUMNS = 1 << 14 };

/* A value that stands in the rows below its own too. */
typedef struct {
    const char *text;
    bool is_text;
    int64_t last_row;
} MergedCell;

typedef struct {
    ConvertedTable *table;
    Archive *archive;
    Error *error;
    Arena arena;
    const char *wanted, *chosen; /* sheets; or NULL */
    StringVec filled, shown;     /* the sheets that have content, and those of them that are not hidden */

    /* The current sheet. Only the chosen one's cells are kept. */
    const char *sheet;
    bool is_hidden, has_content, is_chosen;
    int64_t last_row, next_column;
    Map merges;             /* from the column and the row of a merge's first cell to its last row */
    VEC(MergedCell) merged; /* the latest of each column */

    /* While a part is parsed: */
    Text text; /* the characters that came while `takes_text` was set */
    bool takes_text;
    int skipped_depth; /* set it to 1 where an element starts, to pass over it, its end included */
    bool is_done;      /* set it to pass over the rest of the part */
} Workbook;

/* Elements are named without their prefix. A handler that returns false has set the error. `end` may be NULL.
 */
typedef struct {
    bool (*start)(void *context, const char *element, const char **attributes);
    bool (*end)(void *context, const char *element);
    void *context;
} XmlHandlers;

bool workbook_parse(Workbook *book, const char *part, XmlHandlers handlers);
/* "" if it is absent. A `name` that starts with a colon matches under any prefix. */
const char *xml_attribute(const char **attributes, const char *name);

void workbook_start_sheet(Workbook *book, const char *name, bool is_hidden);
/* For each cell that is not empty. Returns whether the sheet is the chosen one. */
bool workbook_meet_content(Workbook *book);
/* Rows count from 1 and columns from 0, and cells come in that order. */
bool workbook_put_cell(Workbook *book, int64_t row, int64_t column, const char *text, bool is_text);
/* From now on, that cell's value also fills the rest of these rows, where they have other content. */
bool workbook_note_merge(Workbook *book, int64_t column, int64_t first_row, int64_t last_row);
/* Forgets the cells, but not the merges. */
void workbook_restart_sheet(Workbook *book);
/* Fills the merged cells at the row's end. Only the last row needs the call. */
bool workbook_finish_row(Workbook *book);

/* Always false. */
bool workbook_is_damaged(Workbook *book, const char *reason);
bool workbook_lacks_result(Workbook *book, int64_t row, int64_t column);

bool read_xlsx(Workbook *book);
