#include "base/printable.h"

#include <utf8proc.h>

#define REPLACEMENT "\xEF\xBF\xBD"

static int character_size(uint8_t first)
{
    if (first >= 0xF0)
        return 4;
    if (first >= 0xE0)
        return 3;
    return first >= 0xC0 ? 2 : 1;
}

void printable_end(Printable *filter, Text *text)
{
    if (filter->count)
        text_printf(text, REPLACEMENT);
    filter->count = 0;
}

void printable_add(Printable *filter, uint8_t byte, Text *text)
{
    bool continues = (byte & 0xC0) == 0x80;
    if (!continues)
        printable_end(filter, text);
    filter->pending[filter->count++] = byte;
    if (filter->count < character_size(filter->pending[0]))
        return;
    utf8proc_int32_t code;
    bool is_shown = utf8proc_iterate(filter->pending, filter->count, &code) > 0 &&
                    (utf8proc_category(code) != UTF8PROC_CATEGORY_CC || code == '\n' || code == '\t');
    if (is_shown)
        text_append(text, filter->pending, (size_t)filter->count);
    if (is_shown || byte == '\r')
        filter->count = 0;
    printable_end(filter, text);
}

void append_printable(Text *text, const char *bytes, size_t size)
{
    Printable filter = {0};
    for (size_t k = 0; k < size; k++)
        printable_add(&filter, (uint8_t)bytes[k], text);
    printable_end(&filter, text);
}
