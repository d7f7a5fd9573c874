/* Where launched ranks reach each other, and what they share. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "devices/share.h"
#include "rpc/launch/rank_info.h"
#include "tests/support/scratch.h"

static const Wire__Registration *registration(const char *address, uint64_t machine, uint64_t cores)
{
    Wire__Registration *result = registration_make(test_arena());
    result->address = (char *)address;
    result->machine = result->accelerators = machine;
    result->cores = cores;
    return result;
}

Test(rank_info, a_rank_beside_rank_0_is_reached_where_the_far_ones_reached_rank_0)
{
    const Wire__Registration *ranks[] = {registration("", 5, 50), registration("tcp://[::]:101", 5, 51),
                                         registration("tcp://0.0.0.0:102", 6, 60),
                                         registration("tcp://[::]:103", 6, 60)};
    const Route routes[] = {
        {0}, {"127.0.1.1", "127.0.0.1"}, {"192.0.2.1", "192.0.2.2"}, {"[fd00::1]", "[fd00::2]"}};
    const RankInfo *infos = rank_infos_make(test_arena(), ranks, routes, 4);
    cr_assert_str_eq(infos[1].address, "tcp://192.0.2.1:101");
    cr_assert_str_eq(infos[2].address, "tcp://192.0.2.2:102");
    cr_assert_str_eq(infos[3].address, "tcp://[fd00::2]:103");
    for (int rank = 0; rank < 4; rank++) {
        cr_assert_eq(infos[rank].machine, rank / 2 * 2);
        cr_assert_eq(infos[rank].cores, rank == 3 ? 2 : rank);
    }
    cr_assert_str_eq(rank_infos_make(test_arena(), ranks, routes, 2)[1].address, "tcp://127.0.0.1:101");
}

Test(rank_info, ranks_that_are_shown_other_gpus_do_not_share_them)
{
    const Wire__Registration *ranks[3];
    static const char *const visible[] = {"0,1", "2,3", "0,1"};
    for (int rank = 0; rank < 3; rank++) {
        setenv("CUDA_VISIBLE_DEVICES", visible[rank], 1);
        ranks[rank] = registration_make(test_arena());
    }
    const RankInfo *infos = rank_infos_make(test_arena(), ranks, (Route[]){{0}, {"", ""}, {"", ""}}, 3);
    cr_assert(infos[1].accelerators == 1 && infos[2].accelerators == 0 && infos[1].machine == 0);
}

Test(rank_info, sharers_get_equal_parts_of_the_gpus_or_take_turns)
{
    /* index, sharers, visible; first, count */
    static const int cases[][5] = {{0, 1, 8, 0, 8}, {3, 8, 8, 3, 1}, {1, 2, 8, 4, 4},
                                   {2, 3, 8, 4, 2}, {3, 4, 2, 1, 1}, {1, 2, 0, 0, 0}};
    for (int k = 0; k < COUNT_OF(cases); k++) {
        share_accelerators(cases[k][0], cases[k][1]);
        DeviceRange own = own_accelerators(cases[k][2]);
        cr_assert(own.first == cases[k][3] && own.count == cases[k][4], "case %d", k);
    }
}
