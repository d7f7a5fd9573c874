/* libFuzzer's entry points. The first argument names the target, and the second an empty folder:
 *
 *     fuzzer --target=NAME --folder=PATH [LIBFUZZER'S FLAGS] CORPUS...
 *
 * A target's own seeds are written to PATH/seeds, which may be one of the corpora. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "tests/fuzz/guarded_buffer.h"
#include "tests/fuzz/mutators.h"

int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);

#define ENTRY(name, function, seeds) {#name, function, seeds},
static const Target targets[] = {EVERY_TARGET(ENTRY)};
static const Target *target;

static const char *flag_value(const char *argument, const char *flag)
{
    REQUIRE(!strncmp(argument, flag, strlen(flag)), NULL);
    return argument + strlen(flag);
}

static void write_seeds(void)
{
    Arena arena = {0};
    Error error;
    REQUIRE(make_folder(path_join(&arena, target_folder, "seeds"), &error), &error);
    InputVec seeds = target->make_seeds ? target->make_seeds(&arena) : (InputVec){0};
    for (int k = 0; k < seeds.count; k++)
        put_file(&arena, label_printf("seeds/%d", k).text, seeds.items[k]);
    arena_free(&arena);
}

int LLVMFuzzerInitialize(const int *count, char ***arguments)
{
    REQUIRE(*count >= 3, NULL);
    const char *name = flag_value((*arguments)[1], "--target=");
    for (int k = 0; k < COUNT_OF(targets); k++)
        if (!strcmp(targets[k].name, name))
            target = &targets[k];
    target_folder = realpath(flag_value((*arguments)[2], "--folder="), NULL);
    REQUIRE(target && target_folder, NULL);
    uses_guard_pages = true;
    write_seeds();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    target->run((Input){bytes, size});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed)
{
    size_t changed = 0;
    if (target->run == fuzz_plan && seed % 4)
        changed = mutate_assignment(bytes, size, capacity, seed);
    else if (seed % 4 < (target->run == fuzz_model ? 3 : 1))
        changed = mutate_number(bytes, size, capacity, seed);
    return changed ? changed : LLVMFuzzerMutate(bytes, size, capacity);
}
