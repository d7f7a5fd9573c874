#include "data/csv/writer.h"

#include <math.h>
#include <string.h>

#include "data/csv/number.h"
#include "data/unicode.h"

/* A signed number is no formula, and should stay a number. */
static bool could_be_formula(const char *text)
{
    const char *first = text + strspn(text, " \n");
    if (!*first || !strchr("=+-@\t\r", *first))
        return false;
    return !cell_is_number((Cell){.text = first, .size = (uint32_t)strlen(first)});
}

static void put_cell(Text *row, const char *text)
{
    /* Semicolons and tabs part cells in some spreadsheets, and could start a formula there. */
    bool is_quoted = text[strcspn(text, ",;\t\"\r\n")];
    text_printf(row, "%s%s", is_quoted ? "\"" : "", could_be_formula(text) ? "'" : "");
    for (const char *quote; (quote = strchr(text, '"')); text = quote + 1)
        text_printf(row, "%.*s\"\"", (int)(quote - text), text);
    text_printf(row, "%s%s,", text, is_quoted ? "\"" : "");
}

/* A file's name may be in any encoding, and one stray byte makes strict readers refuse the whole table. */
void csv_put_text(Text *row, const char *text)
{
    Text valid = {0};
    append_as_utf8(&valid, text, strlen(text));
    put_cell(row, text_string(&valid));
    text_free(&valid);
}

void csv_put_number(Text *row, double number, int digits)
{
    /* 123456789 reads better than 1.234568e+08. */
    if (fabs(number) >= 1e7 && fabs(number) < 1e15)
        text_printf(row, "%.0f,", number);
    else
        text_printf(row, "%.*g,", digits, number);
}

void csv_end_row(Text *row)
{
    row->bytes[row->size - 1] = '\n';
}
