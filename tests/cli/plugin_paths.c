#include "tests/cli/plugin_paths.h"

#include <criterion/criterion.h>
#include <libgen.h>
#include <stdlib.h>

#include "base/file.h"
#include "tests/support/scratch.h"

const char *built_path(const char *name)
{
    const char *program = getenv("DFRUN");
    cr_assert(program, "set DFRUN to the program's absolute path, as `make test-cli` does");
    return path_join(test_arena(), dirname(arena_string(test_arena(), program)), name);
}

void offer_devices(void)
{
    setenv("DFRUN_PLUGIN_PATH",
           arena_printf(test_arena(), "%s:%s", built_path("example-plugin"), built_path("faulty-plugins")),
           1);
    setenv("POCL_DEVICES", "pthread pthread", 1);
    setenv("DFRUN_TOKEN", "the tests' secret", 1);
}
