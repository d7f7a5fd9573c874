#include "devices/manager.h"

#include <criterion/criterion.h>

#include "tests/support/scratch.h"

static CoreShare five_cores(void)
{
    static int cpus[] = {10, 11, 12, 13, 14};
    return (CoreShare){{cpus, COUNT_OF(cpus), 0}, .may_pin = true};
}

Test(manager, devices_get_consecutive_cores_of_their_own)
{
    CoreShare first = divide_cores(five_cores(), 0, 2), second = divide_cores(five_cores(), 1, 2);
    cr_assert(ints_equal(first.cpus, (IntVec){(int[]){10, 11, 12}, 3, 0}));
    cr_assert(ints_equal(second.cpus, (IntVec){(int[]){13, 14}, 2, 0}));
    cr_assert(second.may_pin && !second.is_shared);
}

Test(manager, too_many_devices_share_cores_unpinned)
{
    CoreShare last = divide_cores(five_cores(), 6, 7);
    cr_assert(ints_equal(last.cpus, (IntVec){(int[]){11}, 1, 0}));
    cr_assert(last.is_shared && !last.may_pin);
}

Test(manager, a_kind_without_a_back_end_is_an_error)
{
    Device device;
    Error error;
    device_kind_add("fpga");
    cr_assert_not(device_find((Place){.kind = DEVICE_FIRST_PLUGIN}, five_cores(), &device, &error));
    cr_assert_eq(error.status, STATUS_DEVICE);
    assert_contains(error.message, "cannot use fpga:0: there is no libdfrun-fpga.so");
}
