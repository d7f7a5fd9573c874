#include "graph/schedule/lifetimes.h"

#include <criterion/criterion.h>

#include "base/random.h"

enum { COUNT = 60, TASKS = 40 };

static void draw_lifetimes(RandomKey key, Lifetime *lifetimes)
{
    static const size_t sizes[] = {0, 4, 100, 5000, 20000, 20000, 70000, 1 << 20};
    uint64_t draws = 0;
    for (int k = 0; k < COUNT; k++) {
        Lifetime *lifetime = &lifetimes[k];
        *lifetime = UNUSED_LIFETIME;
        lifetime->bytes = sizes[random_below(key, draws++, COUNT_OF(sizes))];
        int first = (int)random_below(key, draws++, TASKS);
        if (k > 0 && random_below(key, draws++, 3) == 0) {
            lifetime->donor = (int)random_below(key, draws++, (uint64_t)k);
            lifetime->bytes = lifetimes[lifetime->donor].bytes;
            first = lifetimes[lifetime->donor].last;
        }
        lifetime_touch(lifetime, first);
        lifetime_touch(lifetime, first + (int)random_below(key, draws++, 12));
    }
}

/* An heir begins in the task where its donor ends, at the very same place. */
static bool collide(const Lifetime *lifetimes, int earlier, int later)
{
    const Lifetime *a = &lifetimes[earlier], *b = &lifetimes[later];
    if (b->donor == earlier && b->first == a->last && b->offset == a->offset)
        return false;
    return a->first <= b->last && b->first <= a->last && a->offset < b->offset + b->bytes &&
           b->offset < a->offset + a->bytes;
}

Test(lifetimes, buffers_that_live_together_never_overlap)
{
    for (int seed = 0; seed < 500; seed++) {
        Lifetime lifetimes[COUNT];
        draw_lifetimes(random_key((uint64_t)seed, "lifetimes"), lifetimes);
        size_t size = lay_out_lifetimes(lifetimes, COUNT);
        int faults = 0;
        for (int k = 0; k < COUNT; k++) {
            faults += lifetimes[k].offset % 64 != 0 || lifetimes[k].offset + lifetimes[k].bytes > size;
            for (int earlier = 0; earlier < k; earlier++)
                faults += collide(lifetimes, earlier, k);
        }
        cr_assert_eq(faults, 0, "seed %d", seed);
    }
}

/* Returns how many pairs it has made, of lifetimes that are as large and far apart. */
static int draw_pairs(Lifetime *lifetimes)
{
    int pairs = 0;
    for (Lifetime *a = lifetimes; a < lifetimes + COUNT; a += 3) {
        for (Lifetime *b = lifetimes; b < lifetimes + COUNT && !a->pair && a->first != NONE; b++)
            if (!b->pair && b->bytes == a->bytes && b->first > a->last + 8)
                a->pair = b->pair = ++pairs;
    }
    return pairs;
}

Test(lifetimes, a_pair_shares_an_offset_and_collides_with_nothing)
{
    int pairs = 0;
    for (int seed = 0; seed < 500; seed++) {
        Lifetime lifetimes[COUNT];
        draw_lifetimes(random_key((uint64_t)seed, "lifetimes"), lifetimes);
        pairs += draw_pairs(lifetimes);
        size_t size = lay_out_lifetimes(lifetimes, COUNT);
        int faults = 0;
        for (int k = 0; k < COUNT; k++) {
            faults += lifetimes[k].offset + lifetimes[k].bytes > size;
            for (int earlier = 0; earlier < k; earlier++) {
                bool is_pair = lifetimes[k].pair && lifetimes[k].pair == lifetimes[earlier].pair;
                faults += is_pair ? lifetimes[k].offset != lifetimes[earlier].offset
                                  : collide(lifetimes, earlier, k);
            }
        }
        cr_assert_eq(faults, 0, "seed %d", seed);
    }
    cr_expect_gt(pairs, 500);
}

Test(lifetimes, a_running_sum_stays_in_place_between_the_two_of_its_pair)
{
    Lifetime chain[10];
    for (int k = 0; k < COUNT_OF(chain); k++)
        chain[k] = (Lifetime){1 << 20, k, k + 1, .donor = k - 1, .pair = k == 2 || k == 7};
    cr_expect_eq(lay_out_lifetimes(chain, COUNT_OF(chain)), 1 << 20);
}

Test(lifetimes, a_chain_needs_two_buffers_or_one_in_place)
{
    for (int in_place = 0; in_place < 2; in_place++) {
        Lifetime chain[10];
        for (int k = 0; k < COUNT_OF(chain); k++)
            chain[k] = (Lifetime){1 << 20, k, k + 1, .donor = in_place ? k - 1 : NONE};
        cr_expect_eq(lay_out_lifetimes(chain, COUNT_OF(chain)), (size_t)(2 - in_place) << 20);
    }
}

Test(lifetimes, no_buffer_straddles_two_blocks_and_large_ones_are_aligned)
{
    const BlockLimits limits = {(1 << 20) + (30 << 10), 256};
    for (int seed = 0; seed < 500; seed++) {
        Lifetime lifetimes[COUNT];
        draw_lifetimes(random_key((uint64_t)seed, "lifetimes"), lifetimes);
        size_t size = lay_out_in_blocks(lifetimes, COUNT, limits);
        int faults = 0;
        for (int k = 0; k < COUNT; k++) {
            size_t offset = lifetimes[k].offset, bytes = lifetimes[k].bytes;
            faults += offset + bytes > size || offset % limits.most_bytes + bytes > limits.most_bytes;
            faults += offset % (bytes >= 20000 ? limits.alignment : 64) != 0;
            for (int earlier = 0; earlier < k; earlier++)
                faults += collide(lifetimes, earlier, k);
        }
        cr_assert_eq(faults, 0, "seed %d", seed);
    }
}
