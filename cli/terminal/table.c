#include "cli/terminal/table.h"

#include <string.h>

#include "base/printable.h"

void table_add(Table *table, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *cell = arena_vprintf(&table->arena, format, arguments);
    va_end(arguments);
    /* Class names come from users' files, and must neither break a row nor drive the terminal. */
    for (char *at = cell; (at = strpbrk(at, "\t\n"));)
        *at = ' ';
    Text shown = {0};
    append_printable(&shown, cell, strlen(cell));
    vec_push(&table->arena, &table->cells, arena_string(&table->arena, text_string(&shown)));
    text_free(&shown);
}

void table_add_titles(Table *table, const char *titles)
{
    for (const char *at = titles; *at;) {
        size_t length = strcspn(at, "|");
        table_add(table, "%.*s", (int)length, at);
        at += length + (at[length] == '|');
    }
}

static int count_characters(const char *text)
{
    int count = 0;
    for (; *text; text++)
        count += (*text & 0xC0) != 0x80;
    return count;
}

void table_finish(Table *table, Text *out)
{
    int columns = (int)strlen(table->alignments);
    int *widths = arena_new(&table->arena, int, columns);
    for (int k = 0; k < table->cells.count; k++)
        widths[k % columns] = (int)max_i64(widths[k % columns], count_characters(table->cells.items[k]));
    /* Spaces are written only before text, so that no line ends in them. */
    for (int k = 0, spaces = 0; k < table->cells.count; k++) {
        const char *cell = table->cells.items[k];
        int column = k % columns, padding = widths[column] - count_characters(cell);
        bool is_right = table->alignments[column] == 'r';
        spaces += is_right ? padding : 0;
        if (*cell) {
            text_printf(out, "%*s%s", spaces, "", cell);
            spaces = 0;
        }
        spaces += 2 + (is_right ? 0 : padding);
        if (column == columns - 1) {
            text_append(out, "\n", 1);
            spaces = 0;
        }
    }
    arena_free(&table->arena);
}
