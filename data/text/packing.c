#include "data/text/packing.h"

#include <stdlib.h>

#include "base/arena.h"
#include "base/ordered_set.h"

static int compare_longest_first(const void *a, const void *b, void *context)
{
    const int32_t *lengths = context;
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return lengths[left] != lengths[right] ? lengths[right] - lengths[left] : (left > right) - (left < right);
}

static void number_by_first_text(int64_t *window_of, int64_t count, int64_t windows)
{
    int64_t *numbers = allocate((size_t)windows, sizeof *numbers), seen = 0; /* from 1 */
    for (int64_t k = 0; k < count; k++) {
        if (!numbers[window_of[k]])
            numbers[window_of[k]] = ++seen;
        window_of[k] = numbers[window_of[k]] - 1;
    }
    free(numbers);
}

int64_t pack_texts(const int32_t *lengths, int64_t count, int64_t window, int64_t *window_of)
{
    int64_t *order = allocate((size_t)count, sizeof *order), windows = 0;
    for (int64_t k = 0; k < count; k++)
        order[k] = k;
    qsort_r(order, (size_t)count, sizeof *order, compare_longest_first, (void *)lengths);

    Arena arena = {0};
    OrderedSetItem *open = NULL; /* windows by the room that they have left, then by number */
    for (const int64_t *text = order; text < order + count; text++) {
        OrderedSetItem *best = ordered_set_first_from(open, lengths[*text]);
        if (best) {
            ordered_set_remove(&open, best);
        } else {
            best = arena_new(&arena, OrderedSetItem, 1);
            *best = (OrderedSetItem){.key = window, .tie = windows++};
        }
        window_of[*text] = best->tie;
        *best = (OrderedSetItem){best->key - lengths[*text], best->tie};
        if (best->key)
            ordered_set_insert(&open, best);
    }
    arena_free(&arena);
    free(order);
    number_by_first_text(window_of, count, windows);
    return windows;
}
