/* What parsing and rendering share: memory, limits, and the way out of a failure. All memory is in an arena,
 * so a failure simply jumps back to runtime_run. */
#pragma once

#include <setjmp.h>

#include "base/arena.h"
#include "base/error.h"

enum { JINJA_MOST_DEPTH = 300 };

/* What is left. A step is one node of the template, one item of a list, or 16 bytes of a string. */
typedef struct {
    int64_t steps, bytes;
} Allowance;

#define JINJA_ALLOWANCE ((Allowance){100000000, (int64_t)512 << 20})

typedef struct {
    Arena *arena;
    Allowance left;
    Error *error;
    const Source *source; /* NULL outside a template */
    size_t at;            /* the byte of it that a failure is blamed on */
    int depth;
    jmp_buf escape;
} Runtime;

/* False if `work` failed. The functions below, and all that take a Runtime, may be called only inside it. */
bool runtime_run(Runtime *runtime, void (*work)(Runtime *runtime, void *context), void *context);

_Noreturn void runtime_fail(Runtime *runtime, const char *format, ...) PRINTF_LIKE(2, 3);
/* The same, where the error is set already. */
_Noreturn void runtime_abandon(Runtime *runtime);

static inline void runtime_spend(Runtime *runtime, int64_t steps)
{
    if ((runtime->left.steps -= steps) < 0)
        runtime_fail(runtime,
                     "the template takes too many steps; if the conversation is very long, split it");
}

static inline void runtime_scan(Runtime *runtime, size_t bytes)
{
    runtime_spend(runtime, 1 + (int64_t)(bytes / 16));
}

/* Around each level of a recursion. */
static inline void runtime_enter(Runtime *runtime)
{
    runtime_spend(runtime, 1);
    if (++runtime->depth > JINJA_MOST_DEPTH)
        runtime_fail(runtime, "the template or its data nests more than %d deep", JINJA_MOST_DEPTH);
}

static inline void runtime_leave(Runtime *runtime)
{
    runtime->depth--;
}

/* Zeroed. */
void *runtime_allocate(Runtime *runtime, size_t count, size_t size) NEVER_NULL;
#define runtime_new(runtime, type) ((type *)runtime_allocate(runtime, 1, sizeof(type)))

/* vec_push, within the limits. The item is made first, so making it may push too. */
#define runtime_push(runtime, vec, ...)                                                                      \
    do {                                                                                                     \
        __typeof__(*(vec)->items) pushed = (__VA_ARGS__);                                                    \
        (vec)->items =                                                                                       \
            runtime_make_room(runtime, (vec)->items, (vec)->count, &(vec)->capacity, sizeof pushed);         \
        (vec)->items[(vec)->count++] = pushed;                                                               \
    } while (0)

void *runtime_make_room(Runtime *runtime, void *items, int count, int *capacity, size_t size) NEVER_NULL;
