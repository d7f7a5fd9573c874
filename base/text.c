#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"

static void make_room(Text *text, size_t more)
{
    if (text->bytes && text->size + more < text->capacity)
        return;
    text->capacity = 2 * (text->size + more) + 64;
    text->bytes = reallocate(text->bytes, text->capacity, 1);
}

void text_append(Text *text, const void *bytes, size_t size)
{
    make_room(text, size);
    if (size)
        memcpy(text->bytes + text->size, bytes, size);
    text->size += size;
    text->bytes[text->size] = '\0';
}

void text_printf(Text *text, const char *format, ...)
{
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    size_t size = (size_t)max_i64(vsnprintf(NULL, 0, format, arguments), 0);
    make_room(text, size);
    vsnprintf(text->bytes + text->size, size + 1, format, again);
    text->size += size;
    va_end(again);
    va_end(arguments);
}

const char *text_string(const Text *text)
{
    return text->bytes ? text->bytes : "";
}

void text_free(Text *text)
{
    free(text->bytes);
    *text = (Text){0};
}

Label label_printf(const char *format, ...)
{
    Label label;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(label.text, sizeof label.text, format, arguments);
    va_end(arguments);
    return label;
}

void label_list_add(Label *label, const char *word)
{
    size_t used = strlen(label->text);
    snprintf(label->text + used, sizeof label->text - used, "%s%s", used ? ", " : "", word);
}

Label format_count(int64_t count)
{
    if (count > -1000 && count < 1000)
        return label_printf("%" PRId64, count);
    return label_printf("%s,%03d", format_count(count / 1000).text, abs((int)(count % 1000)));
}

Label format_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    int unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    return label_printf("%.*f %s", unit > 0 ? 1 : 0, bytes, units[unit]);
}

Label format_duration(double seconds)
{
    if (seconds < 1)
        return label_printf("%.2f s", seconds);
    if (seconds < 10)
        return label_printf("%.1f s", seconds);
    if (seconds < 59.5)
        return label_printf("%.0f s", seconds);
    int64_t whole = (int64_t)((seconds < 1e15 ? seconds : 1e15) + 0.5);
    if (whole < 3600)
        return label_printf("%dm %02ds", (int)(whole / 60), (int)(whole % 60));
    return label_printf("%" PRId64 "h %02dm", whole / 3600, (int)(whole / 60 % 60));
}

const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}
