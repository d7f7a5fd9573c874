/* The models that ship in configs/. Tests start in the repository's root. */
#include <criterion/criterion.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cli/program.h"

TestSuite(configs, .timeout = 600);

Test(configs, each_passes_check_and_trains_without_a_warning)
{
    glob_t found;
    cr_assert(!glob("configs/*.yaml", 0, NULL, &found));
    for (size_t k = 0; k < found.gl_pathc; k++) {
        char *path = realpath(found.gl_pathv[k], NULL);
        Ran checked = dfrun_ok("check '%s' --no-data", path);
        Ran trained =
            dfrun_ok("train '%s' --json --steps 3 --batch-size 32 --set 'data.train={synthetic: 64}' "
                     "--set 'data.eval={synthetic: 8}'",
                     path);
        cr_assert(!strstr(checked.err, "warning") && !strstr(trained.err, "warning"), "%s: %s", path,
                  trained.err);
        cr_assert_eq(number_at(parse_json(trained.out), "step"), 3, "%s", path);
        free(path);
    }
    globfree(&found);
}
