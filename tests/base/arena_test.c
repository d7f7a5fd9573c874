#include "base/arena.h"

#include <criterion/criterion.h>
#include <signal.h>
#include <stdalign.h>
#include <string.h>

#include "tests/support/scratch.h"

/* The sizes cross the ends of chunks, and the size from which a block gets a chunk of its own. */
Test(arena, blocks_are_zeroed_aligned_and_apart)
{
    enum { BLOCKS = 200 };
    Arena arena = {0};
    uint8_t *blocks[BLOCKS];
    for (size_t k = 0; k < BLOCKS; k++) {
        blocks[k] = arena_allocate(&arena, k, k);
        cr_assert_eq((uintptr_t)blocks[k] % alignof(max_align_t), 0);
        for (size_t at = 0; at < k * k; at++)
            blocks[k][at] += k;
    }
    for (size_t k = 0; k < BLOCKS; k++) {
        size_t same = 0;
        while (same < k * k && blocks[k][same] == k)
            same++;
        cr_assert_eq(same, k * k, "block %zu", k);
    }
    arena_free(&arena);
    cr_assert_eq(*arena_new(&arena, int, 1), 0);
    arena_free(&arena);
}

Test(arena, makes_strings_and_indices)
{
    Arena *arena = test_arena();
    cr_assert_str_eq(arena_copy(arena, "sixteen letters, and more", 16), "sixteen letters,");
    cr_assert_str_empty(arena_copy(arena, NULL, 0));
    cr_assert_str_eq(arena_printf(arena, "%s.%d", arena_string(arena, "layer"), 3), "layer.3");
    cr_assert_eq(strlen(arena_printf(arena, "%100000d", 1)), 100000);
    cr_assert_arr_eq(arena_indices(arena, 2), ((int[]){NONE, NONE}), 2 * sizeof(int));
}

Test(arena, reallocating_keeps_the_items)
{
    int *numbers = allocate(2, sizeof *numbers);
    numbers[1] = 7;
    numbers = reallocate(numbers, 100000, sizeof *numbers);
    cr_expect(numbers[0] == 0 && numbers[1] == 7);
    free(numbers);
}

static void raise_if_impossible(size_t bytes)
{
    if (bytes == SIZE_MAX)
        raise(SIGTERM);
}

Test(arena, a_size_that_overflows_goes_to_the_handler, .signal = SIGTERM)
{
    set_out_of_memory_handler(raise_if_impossible);
    arena_allocate(test_arena(), SIZE_MAX / 2 + 2, 2);
    cr_assert_fail("the allocation returned");
}
