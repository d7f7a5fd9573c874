#include "base/random.h"

#include <criterion/criterion.h>
#include <math.h>

enum { DRAWS = 200000 };

/* Four deviations of a mean over the draws. */
static double margin(double variance)
{
    return 4 * sqrt(variance / DRAWS);
}

Test(random, splitting_is_splitmix64)
{
    cr_assert_eq(random_split(0, 0), 0xE220A8397B1DCDAFU);
    cr_assert_eq(random_split(0, 1), 0x6E789E6AA1B965F4U);
}

Test(random, keeps_the_bits_that_seeds_depend_on)
{
    RandomKey key = random_key(1, "hidden.weight");
    cr_assert_eq(key, 0x6D47C31739954FCU);
    cr_assert_eq(random_bits(key, 5), 0x6FE5CA3BU);
    cr_assert_eq(random_bits(key, (1ULL << 32) + 5), 0xF5837BF0U);
}

Test(random, uniform_numbers_are_even_and_unrelated)
{
    RandomKey key = random_key(0, "a"), neighbour = random_key(1, "a");
    double sum = 0, with_next = 0, with_neighbour = 0, widest = 0;
    for (int k = 0; k < DRAWS; k++) {
        double centred = random_uniform(key, k) - 0.5;
        widest = fmax(widest, fabs(centred));
        sum += centred;
        with_next += centred * (random_uniform(key, k + 1) - 0.5);
        with_neighbour += centred * (random_uniform(neighbour, k) - 0.5);
    }
    cr_assert(widest > 0.499 && widest <= 0.5);
    cr_assert_lt(fabs(sum / DRAWS), margin(1.0 / 12));
    cr_assert_lt(fabs(with_next / DRAWS), margin(1.0 / 144));
    cr_assert_lt(fabs(with_neighbour / DRAWS), margin(1.0 / 144));
}

Test(random, bounded_numbers_are_even)
{
    enum { BOUND = 7 };
    int counts[BOUND + 1] = {0};
    for (int k = 0; k < DRAWS; k++)
        counts[min_i64((int64_t)random_below(3, k, BOUND), BOUND)]++;
    cr_assert_eq(counts[BOUND], 0);
    for (int k = 0; k < BOUND; k++)
        cr_assert_float_eq((double)counts[k] / DRAWS, 1.0 / BOUND, margin(1.0 / BOUND));
}

Test(random, normal_numbers_have_their_moments)
{
    double sum = 0, squares = 0, fourths = 0;
    for (int k = 0; k < DRAWS; k++) {
        double value = random_normal(random_key(0, "normal"), k);
        sum += value;
        squares += value * value;
        fourths += pow(value, 4);
    }
    cr_assert_float_eq(sum / DRAWS, 0, margin(1));
    cr_assert_float_eq(squares / DRAWS, 1, margin(2));
    cr_assert_float_eq(fourths / DRAWS, 3, margin(96));
}

Test(random, a_hash_depends_on_the_seed_the_size_and_every_byte)
{
    uint8_t bytes[19] = {0};
    uint64_t plain = hash_bytes(0, bytes, sizeof bytes);
    cr_assert_neq(plain, hash_bytes(1, bytes, sizeof bytes));
    for (size_t k = 0; k < sizeof bytes; k++) {
        cr_assert_neq(plain, hash_bytes(0, bytes, k));
        bytes[k] = 1;
        cr_assert_neq(plain, hash_bytes(0, bytes, sizeof bytes));
        bytes[k] = 0;
    }
}
