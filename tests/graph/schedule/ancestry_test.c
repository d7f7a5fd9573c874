#include "graph/schedule/ancestry.h"

#include <criterion/criterion.h>

/* How far back the last of a chain of tasks knows its ancestors. */
static int reach_at(int length)
{
    Arena arena = {0};
    Ancestry ancestry = ancestry_make(&arena, length);
    for (int task = 0; task < length; task++)
        ancestry_add(&ancestry, &(IntVec){(int[]){task - 1}, task > 0, 0});
    int reach = 0;
    while (ancestry_includes(&ancestry, length - 2 - reach))
        reach++;
    arena_free(&arena);
    return reach;
}

/* A worker numbers its part anew, and must still see every path by which rank 0 dropped an edge. */
Test(ancestry, reaches_equally_far_from_every_task)
{
    int reach = reach_at(5000);
    cr_assert_gt(reach, 4000);
    for (int length = 5001; length < 5064; length++)
        cr_assert_eq(reach_at(length), reach, "from task %d", length - 1);
}
