#include "data/convert/converted.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

void converted_start_row(ConvertedTable *table, int64_t line)
{
    text_printf(&table->text, "%s%" PRId64 ":", table->text.size ? "\n" : "", line);
    table->column = 0;
}

static bool needs_quotes(const char *bytes, size_t size)
{
    for (size_t k = 0; k < size; k++)
        if (!isgraph((uint8_t)bytes[k]) || bytes[k] == ',' || bytes[k] == '"')
            return true;
    return false;
}

static void append_quoted(Text *text, const char *bytes, size_t size)
{
    text_append(text, "\"", 1);
    const char *end = bytes + size;
    for (const char *quote; (quote = memchr(bytes, '"', end - bytes)); bytes = quote + 1) {
        text_append(text, bytes, quote - bytes);
        text_append(text, "\"\"", 2);
    }
    text_append(text, bytes, end - bytes);
    text_append(text, "\"", 1);
}

bool converted_put_cell(ConvertedTable *table, int column, const char *bytes, size_t size, bool is_text,
                        Error *error)
{
    for (; table->column < column; table->column++)
        text_append(&table->text, ",", 1);
    table->width = (int)max_i64(table->width, column + 1);
    if (is_text || needs_quotes(bytes, size))
        append_quoted(&table->text, bytes, size);
    else
        text_append(&table->text, bytes, size);
    return converted_check_size(table, table->text.size, error);
}

bool converted_check_size(const ConvertedTable *table, size_t bytes, Error *error)
{
    return bytes <= table->most_bytes ||
           fail(error, STATUS_DEVICE,
                "%s does not fit in memory as text; save it as CSV, which is read in place", table->path);
}
