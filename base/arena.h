/* Memory for small things that die together. One thread at a time may use an arena.
 *
 * These allocations never return NULL: failure goes to the out-of-memory handler. Whatever is as large
 * as the user's data or tensors is allocated where an Error can name it instead. */
#pragma once

#include <stdarg.h>

#include "base/common.h"

/* `handler` must not return. The default aborts. `bytes` is 0 if a library did not say what it lacked. */
void set_out_of_memory_handler(void (*handler)(size_t bytes));
_Noreturn void out_of_memory(size_t bytes);

/* Zeroed; release with free(). */
void *allocate(size_t count, size_t size) NEVER_NULL;
void *reallocate(void *memory, size_t count, size_t size) NEVER_NULL;

/* A zeroed Arena is empty and ready. */
typedef struct {
    struct ArenaChunk *chunks;
    char *next;
    size_t left;
} Arena;

/* Zeroed, and aligned for any standard type. */
void *arena_allocate(Arena *arena, size_t count, size_t size) NEVER_NULL;
#define arena_new(arena, type, count) ((type *)arena_allocate(arena, (size_t)(count), sizeof(type)))

/* The copy is followed by a zero byte, so part of a string becomes a string. */
void *arena_copy(Arena *arena, const void *bytes, size_t size) NEVER_NULL;
char *arena_string(Arena *arena, const char *text) NEVER_NULL;
char *arena_printf(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3) NEVER_NULL;
char *arena_vprintf(Arena *arena, const char *format, va_list arguments) PRINTF_LIKE(2, 0) NEVER_NULL;

/* `count` indices, all NONE. */
int *arena_indices(Arena *arena, int count) NEVER_NULL;

/* What `other` holds now lives as long as `arena`. `other` is left empty and ready. */
void arena_adopt(Arena *arena, Arena *other);

/* Leaves the arena empty and ready. */
void arena_free(Arena *arena);
