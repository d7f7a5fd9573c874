/* OpenDocument spreadsheets. A cell has its type and its value in attributes, and equal cells or rows are
 * written once, with a count. */
#include <stdlib.h>
#include <string.h>

#include "data/convert/sheets.h"

typedef struct {
    int64_t column, repeats;
    const char *value;
    bool is_text;
} RowCell;

typedef struct {
    Workbook *book;
    int64_t row, row_repeats;
    Arena row_arena;
    VEC(RowCell) cells; /* of the row, but for the empty ones */
    size_t row_bytes;
    RowCell cell;     /* without a value if that is its text */
    bool has_formula; /* and no type, as a result would give it */
    int paragraphs;
} Ods;

static bool is(const char *a, const char *b)
{
    return !strcmp(a, b);
}

static int64_t count_in(const char **attributes, const char *name, int64_t most)
{
    return min_i64(max_i64(strtoll(xml_attribute(attributes, name), NULL, 10), 1), most);
}

/* From PT13H45M30S to 13:45:30. */
static const char *format_time(Arena *arena, const char *period)
{
    char *at;
    if (strncmp(period, "PT", 2) != 0)
        return arena_string(arena, period);
    long hours = strtol(period + 2, &at, 10), minutes = *at == 'H' ? strtol(at + 1, &at, 10) : NONE;
    double seconds = minutes != NONE && *at == 'M' ? strtod(at + 1, &at) : NONE;
    if (!(seconds >= 0 && seconds <= 60) || !is(at, "S"))
        return arena_string(arena, period);
    bool is_whole = seconds == (int)seconds;
    return arena_printf(arena, "%02ld:%02ld:%0*.*f", hours, minutes, is_whole ? 2 : 6, is_whole ? 0 : 3,
                        seconds);
}

/* NULL for a text. An error, such as #DIV/0!, is a text with the value 0 in some programs' files. */
static const char *typed_value(Arena *arena, const char *type, const char **attributes)
{
    Label room;
    if (is(xml_attribute(attributes, "calcext:value-type"), "error"))
        return NULL;
    if (is(type, "float") || is(type, "percentage") || is(type, "currency"))
        return arena_string(arena, shortest_number(xml_attribute(attributes, ":value"), &room));
    if (is(type, "date"))
        return arena_string(arena, xml_attribute(attributes, ":date-value"));
    if (is(type, "time"))
        return format_time(arena, xml_attribute(attributes, ":time-value"));
    if (is(type, "boolean"))
        return strcasecmp(xml_attribute(attributes, ":boolean-value"), "true") ? "FALSE" : "TRUE";
    return NULL;
}

static void start_cell(Ods *ods, const char **attributes)
{
    const char *type = xml_attribute(attributes, "office:value-type"),
               *text = xml_attribute(attributes, ":string-value");
    const char *value = typed_value(&ods->row_arena, type, attributes);
    ods->cell.repeats = count_in(attributes, ":number-columns-repeated", SHEET_MOST_COLUMNS);
    ods->cell.is_text = !value;
    ods->cell.value = !value && *text ? arena_string(&ods->row_arena, text) : value;
    ods->has_formula = !*type && *xml_attribute(attributes, ":formula");
    ods->paragraphs = 0;
    ods->book->text.size = 0;
}

static bool finish_cell(Ods *ods)
{
    Workbook *book = ods->book;
    RowCell cell = ods->cell;
    ods->cell = (RowCell){cell.column + cell.repeats};
    if (!cell.value)
        cell.value = book->text.size ? arena_string(&ods->row_arena, book->text.bytes) : "";
    bool is_uncalculated = ods->has_formula && !ods->paragraphs;
    if ((!*cell.value && !is_uncalculated) || !workbook_meet_content(book))
        return true;
    if (is_uncalculated)
        return workbook_lacks_result(book, ods->row, cell.column);
    vec_push(&ods->row_arena, &ods->cells, cell);
    ods->row_bytes += strlen(cell.value) + 2 * sizeof cell;
    return converted_check_size(book->table, ods->row_bytes, book->error);
}

static bool finish_row(Ods *ods)
{
    for (int64_t row = ods->row; ods->cells.count && row < ods->row + ods->row_repeats; row++)
        vec_each (const RowCell, cell, ods->cells)
            for (int64_t k = 0; k < cell->repeats; k++)
                if (!workbook_put_cell(ods->book, row, cell->column + k, cell->value, cell->is_text))
                    return false;
    arena_free(&ods->row_arena);
    *ods = (Ods){ods->book, ods->row + ods->row_repeats};
    return true;
}

static bool is_cell(const char *element)
{
    return is(element, "table-cell") || is(element, "covered-table-cell");
}

static bool start_element(void *context, const char *element, const char **attributes)
{
    Ods *ods = context;
    Workbook *book = ods->book;
    if (is_cell(element)) {
        start_cell(ods, attributes);
    } else if (is(element, "p")) {
        text_append(&book->text, "\n", ods->paragraphs++ ? 1 : 0);
        book->takes_text = true;
    } else if (is(element, "s")) {
        text_printf(&book->text, "%*s", (int)count_in(attributes, ":c", 1000), "");
    } else if (is(element, "tab") || is(element, "line-break")) {
        text_append(&book->text, is(element, "tab") ? "\t" : "\n", 1);
    } else if (is(element, "table-row")) {
        ods->row_repeats = count_in(attributes, ":number-rows-repeated", SHEET_MOST_ROWS);
    } else if (is(element, "table")) {
        workbook_start_sheet(book, xml_attribute(attributes, ":name"), false);
        ods->row = 1;
    } else if (ods->cell.repeats ? !book->takes_text : is(element, "shapes") || is(element, "dde-links")) {
        book->skipped_depth = 1; /* a comment or a drawing, which has paragraphs of its own */
    }
    return converted_check_size(book->table, book->text.size, book->error);
}

static bool end_element(void *context, const char *element)
{
    Ods *ods = context;
    if (is(element, "p"))
        ods->book->takes_text = false;
    if (is_cell(element))
        return finish_cell(ods);
    return !is(element, "table-row") || finish_row(ods);
}

bool read_ods(Workbook *book)
{
    Ods ods = {book};
    bool ok = workbook_parse(book, "content.xml", (XmlHandlers){start_element, end_element, &ods});
    arena_free(&ods.row_arena);
    return ok;
}
