#include "graph/dump/device_list.h"

#include <criterion/criterion.h>

#include "tests/support/scratch.h"

/* Eight ranks of eight GPUs. */
static DeviceLister lister(bool folds)
{
    PlaceVec places = {0};
    for (int k = 0; k < 64; k++)
        vec_push(test_arena(), &places, (Place){k / 8, DEVICE_CUDA, k % 8});
    return (DeviceLister){test_arena(), places, 8, .folds = folds};
}

static const char *folded(int first, int end, int stride)
{
    IntVec places = {0};
    for (int place = first; place < end; place += stride)
        vec_push(test_arena(), &places, place);
    return list_places(lister(true), places);
}

Test(device_list, folds_into_ranges)
{
    cr_expect_str_eq(folded(0, 2, 1), "0/cuda:0,0/cuda:1");
    cr_expect_str_eq(folded(0, 64, 1), "0-7/cuda:0-7");
    cr_expect_str_eq(folded(6, 27, 1), "0/cuda:6-7,1-2/cuda:0-7,3/cuda:0-2");
    cr_expect_str_eq(folded(1, 64, 2), "0-7/cuda:{1,3,5,7}");
    cr_expect_str_eq(folded(0, 64, 3), "0/cuda:{0,3,6},...,7/cuda:{1,4,7} (22)");
}

Test(device_list, shows_sets_and_weights)
{
    ShareVec shares = {0};
    for (int first = 0; first < 8; first += 2)
        vec_push(test_arena(), &shares,
                 (Share){first, first ? 1 : 3, ints_copy(test_arena(), (int[]){first, first + 1}, 2)});
    cr_expect_str_eq(list_shares(lister(true), shares), "0/cuda:0-1*3,0/cuda:2-7 in sets of 2");
    shares.count = 2;
    cr_expect_str_eq(list_shares(lister(false), shares), "0/cuda:0+0/cuda:1*3,0/cuda:2+0/cuda:3");
}
