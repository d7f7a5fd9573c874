#include "cli/version.h"

#include <stdio.h>

#include "base/file.h"
#include "devices/cpu/onednn.h"
#include "devices/plugins.h"
#include "rpc/link/libraries.h"

const char *examples_folder(Arena *arena)
{
    static const char *const folders[] = {"../share/dfrun/configs", "../configs"};
    for (int k = 0; k < COUNT_OF(folders); k++) {
        const char *folder = path_from_program(arena, folders[k]);
        if (folder && path_exists(path_join(arena, folder, "mlp.yaml")))
            return folder;
    }
    return NULL;
}

static void print_part(const char *name, const char *value)
{
    printf("%-14s %s\n", name, value);
}

void print_version(void)
{
    Arena arena = {0};
    puts("dfrun " DFRUN_VERSION);
    print_part("cpu", onednn_version().text);
    print_part("links", link_libraries().text);
    StringVec plugins = plugin_names(&arena);
    vec_each (const char *, name, plugins)
        print_part(*name, plugin_find(&arena, *name));
    const char *examples = examples_folder(&arena);
    if (examples)
        print_part("examples", examples);
    arena_free(&arena);
}
