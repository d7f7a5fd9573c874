#include "data/text/packing.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/random.h"
#include "data/text/spool.h"
#include "tests/support/scratch.h"

/* Best-fit decreasing as it is defined, in quadratic time. */
static int64_t pack_plainly(const int32_t *lengths, int64_t count, int64_t window)
{
    int64_t *room = arena_new(test_arena(), int64_t, count), windows = 0;
    for (int64_t length = window; length > 0; length--) {
        for (int64_t text = 0; text < count; text++) {
            if (lengths[text] != length)
                continue;
            int64_t best = windows;
            for (int64_t k = 0; k < windows; k++)
                if (room[k] >= length && (best == windows || room[k] < room[best]))
                    best = k;
            if (best == windows)
                room[windows++] = window;
            room[best] -= length;
        }
    }
    return windows;
}

Test(packing, fills_as_few_windows_as_the_plain_algorithm_and_overfills_none)
{
    for (RandomKey seed = 0; seed < 300; seed++) {
        int64_t window = 1 + (int64_t)random_below(seed, 0, 90),
                count = 1 + (int64_t)random_below(seed, 1, 150);
        int32_t *lengths = arena_new(test_arena(), int32_t, count);
        for (int64_t k = 0; k < count; k++)
            lengths[k] = 1 + (int32_t)random_below(seed, 2 + k, divide_up(window, 1 + (int64_t)(seed % 4)));
        int64_t *window_of = arena_new(test_arena(), int64_t, count), seen = 0;
        int64_t *used = arena_new(test_arena(), int64_t, count);
        int64_t windows = pack_texts(lengths, count, window, window_of);
        for (int64_t k = 0; k < count; k++) {
            cr_assert_leq(window_of[k], seen, "windows are numbered by their first texts");
            seen += window_of[k] == seen;
            used[window_of[k]] += lengths[k];
            cr_assert_leq(used[window_of[k]], window);
        }
        cr_assert_eq(windows, seen);
        cr_assert_eq(windows, pack_plainly(lengths, count, window), "seed %d", (int)seed);
    }
}

Test(spool, gives_back_what_outgrew_memory_and_leaves_no_file)
{
    setenv("TMPDIR", scratch_path(""), true);
    TokenSpool spool = {"text", .most_in_memory = 100};
    Error error;
    for (uint32_t k = 0; k < 3000; k += 3)
        cr_assert(spool_append(&spool, (uint32_t[]){k, k + 1, k + 2}, 3, &error));
    cr_assert(spool_finish(&spool, &error) && spool.has_file);
    for (uint32_t k = 0; k < 3000; k++)
        cr_assert_eq(spool.tokens[k], k);
    cr_assert_eq(list_folder(test_arena(), scratch_path("")).count, 0);
    spool_free(&spool);

    setenv("TMPDIR", scratch_path("absent"), true);
    spool = (TokenSpool){"text", .most_in_memory = 4};
    cr_assert_not(spool_append(&spool, (uint32_t[]){1, 2}, 2, &error));
    assert_contains(error.message, "set TMPDIR");
    spool_free(&spool);
}
