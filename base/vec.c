#include "base/vec.h"

#include <stdlib.h>
#include <string.h>

void *vec_make_room(Arena *arena, void *items, int count, int *capacity, size_t item_size)
{
    if (items && count < *capacity)
        return items;
    size_t wanted = count < 2 ? 4 : 2 * (size_t)count;
    /* A count that overflows an int asks for SIZE_MAX items, and so ends in the out-of-memory handler. */
    void *moved = arena_allocate(arena, wanted > INT32_MAX ? SIZE_MAX : wanted, item_size);
    *capacity = (int)wanted;
    return items ? memcpy(moved, items, (size_t)count * item_size) : moved;
}

int ints_find(IntVec vec, int value)
{
    for (int k = 0; k < vec.count; k++)
        if (vec.items[k] == value)
            return k;
    return NONE;
}

void ints_add_once(Arena *arena, IntVec *vec, int value)
{
    if (ints_find(*vec, value) == NONE)
        vec_push(arena, vec, value);
}

IntVec ints_copy(Arena *arena, const int *items, int count)
{
    return (IntVec){arena_copy(arena, items, (size_t)count * sizeof *items), count, count};
}

static int compare_ints(const void *a, const void *b)
{
    int left = *(const int *)a, right = *(const int *)b;
    return (left > right) - (left < right);
}

void ints_sort_unique(IntVec *vec)
{
    if (vec->count < 2)
        return;
    qsort(vec->items, (size_t)vec->count, sizeof *vec->items, compare_ints);
    int kept = 1;
    for (int k = 1; k < vec->count; k++)
        if (vec->items[k] != vec->items[kept - 1])
            vec->items[kept++] = vec->items[k];
    vec->count = kept;
}

bool ints_equal(IntVec a, IntVec b)
{
    return a.count == b.count && (!a.count || !memcmp(a.items, b.items, (size_t)a.count * sizeof *a.items));
}

bool strings_have(StringVec vec, const char *string)
{
    vec_each (const char *, item, vec)
        if (!strcmp(*item, string))
            return true;
    return false;
}
