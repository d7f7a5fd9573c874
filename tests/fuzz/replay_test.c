/* Gives each target its stored inputs and its seeds. Seeds and the files called good-* must be accepted, and
 * those called bad-* refused. */
#include <criterion/criterion.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tests/fuzz/targets.h"
#include "tests/support/scratch.h"

TestSuite(replay, .timeout = 300);

static int replay_files(const Target *target)
{
    int sound = 0;
    glob_t found = {0};
    glob(label_printf("tests/fuzz/inputs/%s/*", target->name).text, 0, NULL, &found);
    for (size_t k = 0; k < found.gl_pathc; k++) {
        const char *path = found.gl_pathv[k];
        bool is_good = strstr(path, "/good-"), is_bad = strstr(path, "/bad-");
        cr_assert(is_good || is_bad, "%s should be called good-* or bad-*", path);
        cr_expect_eq(target->run(load_input(test_arena(), path)), is_good, "%s was %s", path,
                     is_good ? "refused" : "accepted");
        sound += is_good;
    }
    globfree(&found);
    return sound;
}

static void replay(const Target *target)
{
    char *folder = realpath(scratch_path("."), NULL);
    target_folder = arena_string(test_arena(), folder);
    free(folder);
    InputVec seeds = target->make_seeds ? target->make_seeds(test_arena()) : (InputVec){0};
    for (int k = 0; k < seeds.count; k++)
        cr_expect(target->run(seeds.items[k]), "seed %d was refused", k);
    cr_expect_gt(replay_files(target) + seeds.count, 0);
}

#define REPLAY(name, function, seeds)                                                                        \
    Test(replay, name)                                                                                       \
    {                                                                                                        \
        replay(&(Target){#name, function, seeds});                                                           \
    }
EVERY_TARGET(REPLAY)
