#include "base/ordered_set.h"

#include <criterion/criterion.h>

#include "base/common.h"
#include "base/random.h"

static int depth_of(const OrderedSetItem *set)
{
    return set ? 1 + (int)max_i64(depth_of(set->children[0]), depth_of(set->children[1])) : 0;
}

/* Items come in order, which would make a plain search tree a list. */
Test(ordered_set, finds_what_is_left_and_stays_shallow)
{
    enum { COUNT = 30000, TIES = 3 };
    static OrderedSetItem items[COUNT];
    OrderedSetItem *set = NULL;
    for (int k = 0; k < COUNT; k++) {
        items[k] = (OrderedSetItem){k / TIES, .tie = k % TIES};
        ordered_set_insert(&set, &items[k]);
    }
    cr_expect_lt(depth_of(set), 100);
    const OrderedSetItem *next = NULL;
    int faults = 0;
    for (int k = COUNT - 1; k >= 0; k--) {
        if (random_below(random_key(0, "tree"), (uint64_t)k, 3) == 0)
            next = &items[k];
        else
            ordered_set_remove(&set, &items[k]);
        if (k % TIES == 0 && ordered_set_first_from(set, k / TIES) != next)
            faults++;
    }
    cr_expect_eq(faults, 0);
}
