/* Growable arrays whose items live in an arena. A zeroed vector is empty and ready.
 * A push may move the items: a pointer taken before it then sees an old copy. */
#pragma once

#include "base/arena.h"

#define VEC(type)                                                                                            \
    struct {                                                                                                 \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                                \
        int count, capacity;                                                                                 \
    }

typedef VEC(int) IntVec;
typedef VEC(const char *) StringVec;

/* Returns where the items are now, with room for one more. */
void *vec_make_room(Arena *arena, void *items, int count, int *capacity, size_t item_size) NEVER_NULL;

/* The item must not itself push to the vector. */
#define vec_push(arena, vec, ...)                                                                            \
    ((vec)->items =                                                                                          \
         vec_make_room(arena, (vec)->items, (vec)->count, &(vec)->capacity, sizeof *(vec)->items),           \
     (vec)->items[(vec)->count] = (__VA_ARGS__), (void)(vec)->count++)

/* Declares `item` as a pointer to each item in turn. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define vec_each(type, item, vec)                                                                            \
    for (__typeof__(type) *item = (vec).items, *item##_end = (vec).count ? item + (vec).count : item;        \
         item != item##_end; (item)++)
/* NOLINTEND(bugprone-macro-parentheses) */

#define vec_last(vec) ((vec).items[(vec).count - 1])

/* The position of the first `value`, or NONE. Linear: for short lists. */
int ints_find(IntVec vec, int value);
void ints_add_once(Arena *arena, IntVec *vec, int value);
IntVec ints_copy(Arena *arena, const int *items, int count);
void ints_sort_unique(IntVec *vec);
bool ints_equal(IntVec a, IntVec b);
/* Linear too. */
bool strings_have(StringVec vec, const char *string);
