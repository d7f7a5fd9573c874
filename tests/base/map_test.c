#include "base/map.h"

#include <criterion/criterion.h>

#include "base/text.h"
#include "tests/support/scratch.h"

Test(map, copies_its_keys_and_finds_them_after_growing)
{
    enum { KEYS = 1000 };
    Map map = {0};
    for (int k = 0; k < KEYS; k++) {
        Label key = label_printf("layer.%d", k);
        cr_assert_eq(map_get(&map, key.text), NONE);
        map_put(test_arena(), &map, key.text, k);
    }
    for (int k = 0; k < KEYS; k++)
        cr_assert_eq(map_get(&map, label_printf("layer.%d", k).text), k);
}

Test(map, a_second_put_replaces_the_index)
{
    Map map = {0};
    map_put(test_arena(), &map, "key", 1);
    map_put(test_arena(), &map, "key", 0);
    cr_assert(map.count == 1 && map_get(&map, "key") == 0);
}

Test(map, tells_keys_of_zero_bytes_apart_by_size)
{
    static const char zeros[20];
    Map map = {0};
    for (int size = 0; size < COUNT_OF(zeros); size++)
        map_put_bytes(test_arena(), &map, zeros, size, size);
    for (int size = 0; size < COUNT_OF(zeros); size++)
        cr_assert_eq(map_get_bytes(&map, zeros, size), size);
}
