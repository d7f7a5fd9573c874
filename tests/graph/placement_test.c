#include "graph/placement.h"

#include <criterion/criterion.h>

#include "tests/support/scratch.h"

static Error error;
static DeviceName name;

Test(device_names, have_an_optional_rank_index_and_weight)
{
    static const struct {
        const char *text, *device;
        int rank;
        double weight;
    } cases[] = {
        {"cpu", "cpu:0", NONE, 1},      {"gpu:2", "cuda:2", NONE, 1},
        {"0/opencl", "opencl:0", 0, 1}, {"3/cuda:1*2.5", "cuda:1", 3, 2.5},
        {"cpu*7", "cpu:0", NONE, 7},    {"1023/cpu:1023", "cpu:1023", 1023, 1},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        cr_assert(device_name_parse(cases[k].text, (Span){0}, &name, &error), "%s", error.message);
        cr_expect_str_eq(format_device(name.place).text, cases[k].device);
        cr_expect(name.place.rank == cases[k].rank && name.weight == cases[k].weight && !name.is_all, "%s",
                  cases[k].text);
    }
    cr_assert(device_name_parse("all", (Span){0}, &name, &error) && name.is_all);
}

Test(device_names, are_checked)
{
    static const char *const cases[][2] = {
        {"", "is not a device"},
        {"0", "is not a device"},
        {"cpu:", "is not a device"},
        {"cpu:-1", "is not a device"},
        {"cpu/1", "is not a device"},
        {"cpu:0 cpu:1", "is not a device"},
        {"cpu*0", "must be a number"},
        {"cpu*", "must be a number"},
        {"cpu*nan", "must be a number"},
        {"1024/cpu", "past the limit"},
        {"cpu:99999999999999999999", "past the limit"},
        {"cpu1", "did you mean 'cpu:1'?"},
        {"CUDA:0", "did you mean 'cuda'?"},
        {"metal", "use cpu, cuda or opencl"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        cr_assert_not(device_name_parse(cases[k][0], (Span){0}, &name, &error), "%s", cases[k][0]);
        assert_contains(error.message, cases[k][1]);
    }
}

Test(device_names, show_the_rank_only_among_several)
{
    cr_assert_str_eq(format_place((Place){0, DEVICE_CUDA, 1}, 1).text, "cuda:1");
    cr_assert_str_eq(format_place((Place){0, DEVICE_CUDA, 1}, 2).text, "0/cuda:1");
}
