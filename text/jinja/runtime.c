#include "text/jinja/runtime.h"

#include <string.h>

bool runtime_run(Runtime *runtime, void (*work)(Runtime *runtime, void *context), void *context)
{
    if (setjmp(runtime->escape))
        return false;
    work(runtime, context);
    return true;
}

_Noreturn void runtime_fail(Runtime *runtime, const char *format, ...)
{
    Span span = {runtime->source, 1, 1, 1};
    for (size_t k = 0; span.source && k < runtime->at; k++) {
        char byte = span.source->text[k];
        span.line += byte == '\n';
        span.column = byte == '\n' ? 1 : span.column + ((byte & 0xC0) != 0x80);
    }
    va_list arguments;
    va_start(arguments, format);
    error_vset_at(runtime->error, STATUS_FILE, span, format, arguments);
    va_end(arguments);
    runtime_abandon(runtime);
}

_Noreturn void runtime_abandon(Runtime *runtime)
{
    longjmp(runtime->escape, 1);
}

void *runtime_allocate(Runtime *runtime, size_t count, size_t size)
{
    if (count > (size_t)runtime->left.bytes / size)
        runtime_fail(runtime,
                     "the template needs too much memory; if the conversation is very long, split it");
    runtime->left.bytes -= (int64_t)(count * size);
    runtime_scan(runtime, count * size);
    return arena_allocate(runtime->arena, count, size);
}

void *runtime_make_room(Runtime *runtime, void *items, int count, int *capacity, size_t size)
{
    if (count < *capacity)
        return items;
    *capacity = count ? 2 * count : 2;
    void *larger = runtime_allocate(runtime, *capacity, size);
    return count ? memcpy(larger, items, count * size) : larger;
}
