/* Placement changes the numbers by rounding alone. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "tests/cli/models.h"
#include "tests/cli/program.h"
#include "tests/cli/random_net.h"

TestSuite(placement, .timeout = 600);

/* DFRUN_TEST_NETS asks for a longer search. One net in several hundred then fails because rounding tips a
 * max pool or a relu; the sign of that is that one device jumps the same way when the rate moves by 1e-6. */
static void check_every_other_net(int first)
{
    static const Machines one_process = {.devices = {"cpu:0", "cpu:1", "cpu:2", "cpu:3", "cpu:4"}};
    const char *count = getenv("DFRUN_TEST_NETS");
    for (long seed = first; seed < (count ? strtol(count, NULL, 10) : 40); seed += 2)
        check_random_net((uint64_t)seed, &one_process);
}

Test(placement, random_nets_of_even_seeds_give_the_one_device_result)
{
    check_every_other_net(0);
}

Test(placement, random_nets_of_odd_seeds_give_the_one_device_result)
{
    check_every_other_net(1);
}

/* With 8 rows in file order and a rate of 0, the first of two devices sees just what a batch of 4 does. */
Test(placement, without_sync_batch_norm_the_first_devices_rows_make_the_statistics)
{
    write_stateful_model();
    const char *step = "train model.yaml --steps 1 --set train.shuffle=false --set train.optimizer.lr=0 "
                       "--set inputs.x.augment=null";
    dfrun_ok("%s --out whole", step);
    dfrun_ok("%s --out half --batch-size 4", step);
    dfrun_ok("%s --out synced --devices cpu:0,cpu:1", step);
    dfrun_ok("%s --out unsynced --devices cpu:0,cpu:1 --set train.sync_batch_norm=false", step);
    dfrun_ok("%s --out alone --set train.sync_batch_norm=false", step);
    cr_assert(weight_differs("whole", "half", "norm.running_mean"));
    assert_same_run("whole", "synced", 1e-6);
    assert_same_run("whole", "alone", 1e-6);
    assert_same_weights("half", "unsynced", 1e-6);
}

Test(placement, threads_and_instruction_sets_change_only_rounding)
{
    write_stateful_model();
    dfrun_ok("train model.yaml --out usual");
    dfrun_ok("train model.yaml --out one-thread --threads 1");
    assert_same_run("usual", "one-thread", 1e-4);
    Conditions plain = {.environment = {"DFRUN_MAX_ISA=baseline", "DFRUN_FUSE=0"}};
    assert_status(dfrun_under(plain, "train model.yaml --out plain"), 0);
    assert_same_run("usual", "plain", 1e-4);
}
