#include "base/error.h"

#include <stdio.h>
#include <string.h>

enum { EXCERPT_WIDTH = 140, EXCERPT_LEAD = 60 };

PRINTF_LIKE(2, 3) static void add_detail(Error *error, const char *format, ...)
{
    size_t used = strlen(error->detail);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->detail + used, sizeof error->detail - used, format, arguments);
    va_end(arguments);
}

static bool ends_line(const char *at, const char *end)
{
    return at >= end || *at == '\n' || *at == '\r';
}

static const char *next_character(const char *at, const char *end)
{
    const char *limit = at + 4 < end ? at + 4 : end;
    at++;
    while (at < limit && (*at & 0xC0) == 0x80) /* a continuation byte of UTF-8 */
        at++;
    return at;
}

static const char *start_of_line(const Source *source, int line)
{
    const char *at = source->text, *end = at + source->size;
    for (; line > 1 && at < end; at++) {
        bool is_lone_return = *at == '\r' && (at + 1 == end || at[1] != '\n');
        if (*at == '\n' || is_lone_return)
            line--;
    }
    return at;
}

/* A long line is cut to a window around the caret. Control characters, tabs too, show as one space,
 * which keeps the caret in its column and the terminal safe. */
static void add_excerpt(Error *error, Span span)
{
    const char *at = start_of_line(span.source, span.line), *end = span.source->text + span.source->size;
    int skipped = span.column > EXCERPT_WIDTH - EXCERPT_LEAD / 2 ? span.column - EXCERPT_LEAD : 0;
    int shown = 0;
    for (int k = 0; k < skipped && !ends_line(at, end); k++)
        at = next_character(at, end);

    if (span.source->is_flag)
        add_detail(error, "      | ");
    else
        add_detail(error, "%5d | ", span.line);
    add_detail(error, "%s", skipped ? "..." : "");
    for (; shown < EXCERPT_WIDTH && !ends_line(at, end); shown++) {
        const char *next = next_character(at, end);
        bool is_control = (unsigned char)*at < ' ' || *at == 0x7F;
        add_detail(error, "%.*s", is_control ? 1 : (int)(next - at), is_control ? " " : at);
        at = next;
    }
    int before = (int)max_i64(span.column - 1 - skipped, 0);
    add_detail(error, "%s\n      | %*s^", ends_line(at, end) ? "" : "...", before + (skipped ? 3 : 0), "");
    for (int k = 1; k < span.length && before + k < shown; k++)
        add_detail(error, "~");
    add_detail(error, "\n");
}

void error_vset_at(Error *error, Status status, Span span, const char *format, va_list arguments)
{
    /* Through a copy: the arguments may quote the message that is being replaced. */
    char message[sizeof error->message];
    vsnprintf(message, sizeof message, format, arguments);
    memcpy(error->message, message, strlen(message) + 1);
    error->status = status;
    error->where[0] = error->detail[0] = '\0';
    if (!span.source)
        return;
    if (span.source->is_flag)
        snprintf(error->where, sizeof error->where, "%s", span.source->name);
    else
        snprintf(error->where, sizeof error->where, "%s:%d:%d", span.source->name, span.line, span.column);
    add_excerpt(error, span);
}

void error_set_at(Error *error, Status status, Span span, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_vset_at(error, status, span, format, arguments);
    va_end(arguments);
}

void error_set(Error *error, Status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_vset_at(error, status, (Span){0}, format, arguments);
    va_end(arguments);
}

void error_add_line(Error *error, const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    add_detail(error, "   %s\n", line);
}

void add_note(const Notes *notes, NoteLevel level, const char *format, ...)
{
    if (!notes)
        return;
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    notes->emit(notes->context, level, text);
}
