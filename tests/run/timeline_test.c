#include <criterion/criterion.h>

#include "run/timeline.h"

TestSuite(timeline, .timeout = 60);

Test(timeline, shares_count_links_only_as_waiting)
{
    Timeline timeline = {.steps = 1};
    timeline_add(&timeline, (TaskLabel){"linear", "", "", .place = 0, .flops = 1}, 1, (TaskTime){10, 14});
    timeline_add(&timeline, (TaskLabel){"recv", "", "", .place = 1, .is_exchange = true}, 1,
                 (TaskTime){10, 12});
    timeline_add(&timeline, (TaskLabel){"copy", "", "", .place = 1, .is_exchange = true}, 1,
                 (TaskTime){12, 13});
    timeline_add(&timeline, (TaskLabel){"linear", "", "", .place = 1, .flops = 1}, 1, (TaskTime){13, 14});
    TimeShares shares = timeline_shares(&timeline);
    cr_assert_eq(shares.compute, 5 / 8.0);
    cr_assert_eq(shares.exchange, 1 / 8.0);
    cr_assert_eq(shares.waiting, 2 / 8.0);
    timeline_free(&timeline);
}
