#include "base/vec.h"

#include <criterion/criterion.h>

#include "tests/support/scratch.h"

Test(vec, grows_and_keeps_its_order)
{
    IntVec vec = {0};
    int visited = 0;
    vec_each (const int, item, vec)
        visited++;
    cr_assert_eq(visited, 0);
    for (int k = 0; k < 10000; k++)
        vec_push(test_arena(), &vec, vec.count ? vec_last(vec) + 1 : 0);
    vec_each (const int, item, vec)
        if (*item == visited)
            visited++;
    cr_assert_eq(visited, 10000);
}

Test(vec, a_copy_is_its_own_and_can_grow)
{
    int items[] = {4, 5, 4};
    IntVec vec = ints_copy(test_arena(), items, COUNT_OF(items));
    items[1] = 0;
    ints_add_once(test_arena(), &vec, 5);
    ints_add_once(test_arena(), &vec, 6);
    cr_assert(ints_equal(vec, (IntVec){(int[]){4, 5, 4, 6}, 4, 4}));
    cr_assert(ints_find(vec, 4) == 0 && ints_find(vec, 6) == 3 && ints_find(vec, 0) == NONE);
}

Test(vec, sorts_and_drops_repeats)
{
    IntVec vec = {(int[]){INT32_MAX, 2, INT32_MIN, 2, INT32_MAX}, 5, 5}, empty = {0};
    ints_sort_unique(&vec);
    ints_sort_unique(&empty);
    cr_assert(ints_equal(vec, (IntVec){(int[]){INT32_MIN, 2, INT32_MAX}, 3, 3}));
    cr_assert_not(ints_equal(vec, (IntVec){(int[]){INT32_MIN, 2, 3}, 3, 3}));
    cr_assert(!ints_equal(empty, vec) && ints_equal(empty, ints_copy(test_arena(), NULL, 0)));
}
