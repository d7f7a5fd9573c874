/* libzip and Expat take the file apart. No library that Debian 12 has for whole workbooks, and that C can
 * call, reads them rightly: GDAL 3.6 ignores the 1904 date system and drops times of day, and FreeXL 1 drops
 * formulas. */
#include "data/convert/workbook.h"

#include <dlfcn.h>
#include <expat.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/lazy_library.h"
#include "data/classes.h"
#include "data/convert/sheets.h"
#include "data/unicode.h"

#define FUNCTIONS(X)                                                                                         \
    X(XML_ParserCreate)                                                                                      \
    X(XML_ParserFree)                                                                                        \
    X(XML_SetUserData)                                                                                       \
    X(XML_SetElementHandler)                                                                                 \
    X(XML_SetCharacterDataHandler)                                                                           \
    X(XML_Parse)                                                                                             \
    X(XML_GetErrorCode)                                                                                      \
    X(XML_ErrorString)
LAZY_LIBRARY(expat, "libexpat.so.1", FUNCTIONS);

typedef struct {
    Workbook *book;
    XmlHandlers handlers;
    XML_Parser parser;
    bool is_sound, is_well_formed;
} Parsing;

static const char *without_prefix(const char *name)
{
    const char *colon = strchr(name, ':');
    return colon ? colon + 1 : name;
}

const char *xml_attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2)
        if (!strcmp(*name == ':' ? strchrnul(*attributes, ':') : *attributes, name))
            return attributes[1];
    return "";
}

static void start_element(void *context, const char *name, const char **attributes)
{
    Parsing *parsing = context;
    if (parsing->book->skipped_depth)
        parsing->book->skipped_depth++;
    else if (parsing->is_sound && !parsing->book->is_done)
        parsing->is_sound =
            parsing->handlers.start(parsing->handlers.context, without_prefix(name), attributes);
}

static void end_element(void *context, const char *name)
{
    Parsing *parsing = context;
    if (parsing->book->skipped_depth)
        parsing->book->skipped_depth--;
    else if (parsing->is_sound && !parsing->book->is_done && parsing->handlers.end)
        parsing->is_sound = parsing->handlers.end(parsing->handlers.context, without_prefix(name));
}

static void take_characters(void *context, const char *bytes, int size)
{
    Parsing *parsing = context;
    Workbook *book = parsing->book;
    if (!parsing->is_sound || !book->takes_text || book->skipped_depth)
        return;
    text_append(&book->text, bytes, (size_t)size);
    parsing->is_sound = converted_check_size(book->table, book->text.size, book->error);
}

static bool parse_piece(void *context, const char *bytes, size_t size)
{
    Parsing *parsing = context;
    parsing->is_well_formed = expat.XML_Parse(parsing->parser, bytes, (int)size, !size) == XML_STATUS_OK;
    return parsing->is_well_formed && parsing->is_sound && !parsing->book->is_done;
}

bool workbook_parse(Workbook *book, const char *part, XmlHandlers handlers)
{
    int member = archive_find(book->archive, part, true);
    if (member == NONE)
        return workbook_is_damaged(book, label_printf("it lacks %s", part).text);
    Parsing parsing = {book, handlers, expat.XML_ParserCreate(NULL), .is_sound = true};
    if (!parsing.parser)
        out_of_memory(0);
    book->takes_text = book->is_done = false;
    book->skipped_depth = 0;
    expat.XML_SetUserData(parsing.parser, &parsing);
    expat.XML_SetElementHandler(parsing.parser, start_element, end_element);
    expat.XML_SetCharacterDataHandler(parsing.parser, take_characters);
    bool ok = archive_stream(book->archive, member, parse_piece, &parsing, book->error) && parsing.is_sound;
    if (ok && !parsing.is_well_formed)
        ok = workbook_is_damaged(
            book,
            label_printf("%.80s: %s", part, expat.XML_ErrorString(expat.XML_GetErrorCode(parsing.parser)))
                .text);
    expat.XML_ParserFree(parsing.parser);
    return ok;
}

bool workbook_is_damaged(Workbook *book, const char *reason)
{
    return fail(book->error, STATUS_FILE, "%s is a damaged workbook (%s); download or save it again",
                book->table->path, reason);
}

static Label column_letters(int64_t column)
{
    return label_printf("%s%c", column >= 26 ? column_letters(column / 26 - 1).text : "",
                        (int)('A' + column % 26));
}

bool workbook_lacks_result(Workbook *book, int64_t row, int64_t column)
{
    const char *path = book->table->path;
    error_set(book->error, STATUS_FILE,
              "the formula in cell %s%" PRId64
              " has never been calculated; open the workbook in a spreadsheet "
              "and save it",
              column_letters(max_i64(column, 0)).text, row);
    error_add_line(book->error, "or, with Gnumeric: ssconvert --recalc '%s' calculated.xlsx", path);
    snprintf(book->error->where, sizeof book->error->where, "%.480s:%" PRId64, path, row);
    return false;
}

void workbook_start_sheet(Workbook *book, const char *name, bool is_hidden)
{
    book->sheet = arena_string(&book->arena, name);
    book->is_hidden = is_hidden;
    book->has_content = book->is_chosen = false;
}

bool workbook_meet_content(Workbook *book)
{
    if (book->has_content || !book->sheet)
        return book->is_chosen;
    Arena *arena = &book->arena;
    book->has_content = true;
    vec_push(arena, &book->filled, book->sheet);
    if (!book->is_hidden)
        vec_push(arena, &book->shown, book->sheet);
    bool fits = book->wanted ? !strcmp(fold_name(arena, book->wanted), fold_name(arena, book->sheet))
                             : !book->is_hidden;
    book->is_chosen = fits && !book->chosen;
    book->chosen = book->is_chosen ? book->sheet : book->chosen;
    return book->is_chosen;
}

bool workbook_note_merge(Workbook *book, int64_t column, int64_t first_row, int64_t last_row)
{
    enum { ENTRY_BYTES = 128 };
    const int64_t place[] = {column, first_row};
    if (book->is_chosen && last_row > first_row)
        map_put_bytes(&book->arena, &book->merges, place, sizeof place, (int)last_row);
    return converted_check_size(book->table, book->merges.count * ENTRY_BYTES, book->error);
}

void workbook_restart_sheet(Workbook *book)
{
    book->table->text.size = 0;
    book->last_row = 0;
    book->merged.count = 0;
}

static bool fill_merged_cells(Workbook *book, int64_t end)
{
    for (int64_t column = book->next_column; column < min_i64(end, book->merged.count); column++) {
        MergedCell cell = book->merged.items[column];
        if (book->last_row <= cell.last_row &&
            !converted_put_cell(book->table, (int)column, cell.text, strlen(cell.text), cell.is_text,
                                book->error))
            return false;
    }
    return true;
}

bool workbook_finish_row(Workbook *book)
{
    return fill_merged_cells(book, SHEET_MOST_COLUMNS);
}

static void keep_if_merged(Workbook *book, int64_t column, const char *text, bool is_text)
{
    const int64_t place[] = {column, book->last_row};
    int last_row = map_get_bytes(&book->merges, place, sizeof place);
    if (last_row == NONE)
        return;
    while (book->merged.count <= column)
        vec_push(&book->arena, &book->merged, (MergedCell){0});
    book->merged.items[column] = (MergedCell){arena_string(&book->arena, text), is_text, last_row};
}

bool workbook_put_cell(Workbook *book, int64_t row, int64_t column, const char *text, bool is_text)
{
    if (row < 1 || row > SHEET_MOST_ROWS || column < 0 || column >= SHEET_MOST_COLUMNS)
        return workbook_is_damaged(book, "a cell lies outside the sheet");
    if (row < book->last_row || (row == book->last_row && column < book->next_column))
        return workbook_is_damaged(book, "its cells are out of order");
    if (row > book->last_row) {
        if (!workbook_finish_row(book))
            return false;
        converted_start_row(book->table, book->last_row = row);
        book->next_column = 0;
    }
    if (!fill_merged_cells(book, column))
        return false;
    keep_if_merged(book, column, text, is_text);
    book->next_column = column + 1;
    return converted_put_cell(book->table, (int)column, text, strlen(text), is_text, book->error);
}

static bool check_choice(const Workbook *book, const Notes *notes)
{
    const char *path = book->table->path;
    if (!book->filled.count)
        return fail(book->error, STATUS_FILE,
                    "%s is empty; a table has a header row, then a sample in each row", path);
    if (!book->wanted && book->shown.count == 1 && book->filled.count > 1)
        add_note(notes, NOTE_INFO, "%s: the sheet '%s' is read, since the others are hidden", path,
                 book->chosen);
    if (book->wanted ? book->chosen != NULL : book->shown.count == 1)
        return true;
    if (book->wanted)
        return fail(book->error, STATUS_FILE, "%s has no sheet '%s' with content; name one of %s", path,
                    book->wanted, list_names(book->filled).text);
    error_set(book->error, STATUS_FILE, "%s has %s (%s); name the one with the table", path,
              book->shown.count ? "several sheets" : "only hidden sheets", list_names(book->filled).text);
    error_add_line(book->error, "that is `sheet: NAME` beside `csv` in a model, or --data FILE:NAME");
    return false;
}

static bool refuse_other_archive(const Workbook *book)
{
    const char *path = book->table->path;
    StringVec names = archive_names(book->archive);
    if (archive_find(book->archive, "xl/workbook.bin", true) != NONE)
        return fail(book->error, STATUS_FILE, "%s is a binary workbook (.xlsb); save it as .xlsx", path);
    if (archive_find(book->archive, "content.xml", true) != NONE) {
        error_set(book->error, STATUS_FILE, "%s is an OpenDocument file, such as .ods; save it as .xlsx",
                  path);
        error_add_line(book->error, "LibreOffice does that: soffice --convert-to xlsx '%s'", path);
        return false;
    }
    if (names.count && !fnmatch("*.npy", names.items[0], 0))
        return fail(book->error, STATUS_FILE, "%s holds NumPy arrays; name it under `arrays`", path);
    return fail(book->error, STATUS_FILE,
                "%s is a zip archive (of %s), but no workbook; unzip it, and name the table in it", path,
                names.count ? list_names(names).text : "nothing");
}

static bool read_workbook(Workbook *book)
{
    if (archive_find(book->archive, "xl/workbook.xml", true) == NONE)
        return refuse_other_archive(book);
    if (!lazy_library_load(&expat_library))
        return fail(
            book->error, STATUS_DEVICE,
            "%s needs the library Expat, which cannot be loaded (%s); install it, as with `apt install "
            "libexpat1`, or save the sheet as CSV",
            book->table->path, dlerror());
    return read_xlsx(book);
}

bool convert_workbook(FileContent content, const char *sheet, const Notes *notes, ConvertedTable *table,
                      Error *error)
{
    table->form = TABLE_SHEET;
    Workbook book = {table, archive_open(table->path, content, error), error, .wanted = sheet};
    bool ok = book.archive && read_workbook(&book) && check_choice(&book, notes);
    archive_close(book.archive);
    text_free(&book.text);
    arena_free(&book.arena);
    return ok;
}
