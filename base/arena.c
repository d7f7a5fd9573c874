#include "base/arena.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sanitizer.h"

/* The gap is a red zone between allocations, for AddressSanitizer. */
enum { CHUNK_BYTES = 64 << 10, GAP_BYTES = CHECKS_ADDRESSES ? 16 : 0 };

typedef struct ArenaChunk {
    struct ArenaChunk *next;
    max_align_t bytes[];
} ArenaChunk;

static void (*out_of_memory_handler)(size_t bytes);

void set_out_of_memory_handler(void (*handler)(size_t bytes))
{
    out_of_memory_handler = handler;
}

_Noreturn void out_of_memory(size_t bytes)
{
    if (out_of_memory_handler)
        out_of_memory_handler(bytes);
    abort();
}

/* At least 1, and with room to add a header without overflow. */
static size_t total_bytes(size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2)
        out_of_memory(SIZE_MAX);
    return bytes ? bytes : 1;
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(1, total_bytes(count, size));
    if (!memory)
        out_of_memory(count * size);
    return memory;
}

void *reallocate(void *memory, size_t count, size_t size)
{
    void *moved = realloc(memory, total_bytes(count, size));
    if (!moved)
        out_of_memory(count * size);
    return moved;
}

static char *add_chunk(Arena *arena, size_t bytes)
{
    ArenaChunk *chunk = allocate(1, sizeof *chunk + bytes);
    chunk->next = arena->chunks;
    arena->chunks = chunk;
    forbid_memory(chunk->bytes, bytes);
    return (char *)chunk->bytes;
}

static char *take_bytes(Arena *arena, size_t bytes)
{
    if (bytes > CHUNK_BYTES / 4)
        return add_chunk(arena, bytes);
    if (bytes > arena->left) {
        arena->next = add_chunk(arena, CHUNK_BYTES);
        arena->left = CHUNK_BYTES;
    }
    arena->next += bytes;
    arena->left -= bytes;
    return arena->next - bytes;
}

void *arena_allocate(Arena *arena, size_t count, size_t size)
{
    size_t bytes = total_bytes(count, size);
    char *memory = take_bytes(arena, (size_t)round_up((int64_t)bytes, alignof(max_align_t)) + GAP_BYTES);
    permit_memory(memory, bytes);
    return memory;
}

void *arena_copy(Arena *arena, const void *bytes, size_t size)
{
    void *copy = arena_allocate(arena, 1, size + 1);
    return size ? memcpy(copy, bytes, size) : copy;
}

char *arena_string(Arena *arena, const char *text)
{
    return arena_copy(arena, text, strlen(text));
}

char *arena_vprintf(Arena *arena, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    char brief[256] = "";
    size_t size = (size_t)max_i64(vsnprintf(brief, sizeof brief, format, arguments), 0) + 1;
    char *text = arena_allocate(arena, 1, size);
    if (size <= sizeof brief)
        memcpy(text, brief, size - 1);
    else
        vsnprintf(text, size, format, again);
    va_end(again);
    return text;
}

char *arena_printf(Arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = arena_vprintf(arena, format, arguments);
    va_end(arguments);
    return text;
}

int *arena_indices(Arena *arena, int count)
{
    int *indices = arena_new(arena, int, count);
    for (int k = 0; k < count; k++)
        indices[k] = NONE;
    return indices;
}

void arena_adopt(Arena *arena, Arena *other)
{
    ArenaChunk **end = &other->chunks;
    while (*end)
        end = &(*end)->next;
    *end = arena->chunks;
    arena->chunks = other->chunks;
    *other = (Arena){0};
}

void arena_free(Arena *arena)
{
    for (ArenaChunk *chunk = arena->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    *arena = (Arena){0};
}
