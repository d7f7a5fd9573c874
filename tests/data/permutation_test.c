#include "data/permutation.h"

#include <criterion/criterion.h>

#include "tests/support/scratch.h"

Test(permutation, is_a_bijection_for_every_count)
{
    static const int counts[] = {1, 2, 3, 255, 256, 257, 512, 513, 60000};
    for (int k = 0; k < COUNT_OF(counts); k++) {
        bool *seen = arena_new(test_arena(), bool, counts[k]), is_bijection = true;
        for (int index = 0; is_bijection && index < counts[k]; index++) {
            int64_t image = permuted_index(random_split(0, k), index, counts[k]);
            is_bijection = image >= 0 && image < counts[k] && !seen[image];
            seen[is_bijection ? image : 0] = true;
        }
        cr_assert(is_bijection, "count %d", counts[k]);
    }
}

/* The first two of 12 places: 131 degrees of freedom, for which 200 is four deviations out. */
Test(permutation, puts_every_pair_first_equally_often)
{
    enum { COUNT = 12, EACH = 100 };
    int seen[COUNT][COUNT] = {0};
    for (int k = 0; k < COUNT * (COUNT - 1) * EACH; k++)
        seen[permuted_index(random_split(1, k), 0, COUNT)][permuted_index(random_split(1, k), 1, COUNT)]++;
    double chi_square = 0;
    for (int a = 0; a < COUNT; a++)
        for (int b = 0; b < COUNT; b++)
            chi_square += a == b ? 0 : (seen[a][b] - EACH) * (seen[a][b] - EACH) / (double)EACH;
    cr_assert_lt(chi_square, 200);
}

Test(permutation, keeps_its_values)
{
    cr_assert_eq(permuted_index(7, 0, 60000), 27886);
    cr_assert_eq(permuted_index(7, 5, 10), 9);
}
