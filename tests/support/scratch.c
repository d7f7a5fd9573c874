#include "tests/support/scratch.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"

static Arena arena;
static char folder[512];

Arena *test_arena(void)
{
    return &arena;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(const char *name)
{
    if (!*folder) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/dfrun-test-XXXXXX", parent ? parent : "/tmp");
        cr_assert_not_null(mkdtemp(folder));
        atexit(remove_folder);
    }
    return path_join(&arena, folder, name);
}

const char *scratch_bytes(const char *name, const void *bytes, size_t size)
{
    Error error;
    const char *path = scratch_path(name);
    cr_assert(make_folder(dirname(arena_string(&arena, path)), &error), "%s", error.message);
    FILE *file = fopen(path, "we");
    cr_assert(file && fwrite(bytes, 1, size, file) == size && !fclose(file), "cannot write %s", path);
    return path;
}

const char *scratch_text(const char *name, const char *text)
{
    return scratch_bytes(name, text, strlen(text));
}

const char *read_whole(const char *path, size_t *size)
{
    Error error;
    FileContent content;
    cr_assert(file_read(path, SIZE_MAX, &content, &error), "%s", error.message);
    const char *copy = arena_copy(&arena, content.bytes, content.size);
    if (size)
        *size = content.size;
    file_release(&content);
    return copy;
}

void assert_contains(const char *text, const char *part)
{
    cr_assert(strstr(text, part), "'%s' is not in: %s", part, text);
}
