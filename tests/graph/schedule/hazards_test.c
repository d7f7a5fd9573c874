/* Hazards, against a reference that keeps every unit apart. */
#include "graph/schedule/hazards.h"

#include <criterion/criterion.h>

#include "base/random.h"

enum { UNITS = 48, TASKS = 120 };

typedef struct {
    int writer;
    IntVec readers;
} Unit;

/* Returns whether all of the extent had been written. */
static bool access_units(Arena *arena, Unit *units, Extent extent, bool is_write, int task, IntVec *after)
{
    bool is_written = true;
    for (Unit *unit = units + extent.begin; unit < units + extent.end; unit++) {
        is_written &= unit->writer != NONE;
        if (unit->writer != NONE)
            vec_push(arena, after, unit->writer);
        for (int k = 0; is_write && k < unit->readers.count; k++)
            vec_push(arena, after, unit->readers.items[k]);
        if (is_write)
            *unit = (Unit){.writer = task};
        else
            vec_push(arena, &unit->readers, task);
    }
    return is_written;
}

Test(hazards, are_those_of_each_unit_taken_alone)
{
    for (int seed = 0; seed < 200; seed++) {
        Arena arena = {0};
        RandomKey key = random_key((uint64_t)seed, "hazards");
        Hazards hazards = hazards_make(&arena, 1);
        Unit units[UNITS];
        for (int k = 0; k < UNITS; k++)
            units[k] = (Unit){.writer = NONE};
        uint64_t draws = 0;
        int faults = 0;
        for (int task = 0; task < TASKS; task++) {
            Extent extent = {.begin = (int64_t)random_below(key, draws++, UNITS)};
            extent.end = min_i64(extent.begin + (int64_t)random_below(key, draws++, 2 + seed % UNITS), UNITS);
            bool is_write = random_below(key, draws++, 3) == 0;
            IntVec got = {0}, expected = {0};
            bool is_written = access_units(&arena, units, extent, is_write, task, &expected);
            if (is_write)
                hazards_write(&hazards, extent, task, &got);
            else
                faults += hazards_read(&hazards, extent, task, &got) != is_written;
            ints_sort_unique(&got);
            ints_sort_unique(&expected);
            faults += !ints_equal(got, expected);
        }
        cr_assert_eq(faults, 0, "seed %d", seed);
        arena_free(&arena);
    }
}
