#include "base/temporary.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

/* A command has at most four at once. A signal handler reads them, so they take no lock and no heap. */
enum { MOST_TEMPORARIES = 16 };
typedef enum { ENTRY_FREE, ENTRY_CLAIMED, ENTRY_FILLED } EntryState;

static struct {
    _Atomic EntryState state;
    char path[PATH_MAX];
} entries[MOST_TEMPORARIES];

int temporary_register(const char *path)
{
    for (int k = 0; k < MOST_TEMPORARIES && strlen(path) < PATH_MAX; k++) {
        EntryState expected = ENTRY_FREE;
        if (!atomic_compare_exchange_strong(&entries[k].state, &expected, ENTRY_CLAIMED))
            continue;
        memcpy(entries[k].path, path, strlen(path) + 1);
        atomic_store(&entries[k].state, ENTRY_FILLED);
        return k;
    }
    return NONE;
}

void temporary_forget(int ticket)
{
    if (ticket != NONE)
        atomic_store(&entries[ticket].state, ENTRY_FREE);
}

void remove_temporaries(void)
{
    for (int k = 0; k < MOST_TEMPORARIES; k++)
        if (atomic_load(&entries[k].state) == ENTRY_FILLED)
            remove_temporary(entries[k].path);
}

/* getdents64, because opendir allocates. */
void remove_temporary(const char *path)
{
    int folder = unlink(path) ? open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : NONE;
    if (folder < 0)
        return;
    _Alignas(struct dirent64) char names[4096];
    for (ssize_t size; (size = getdents64(folder, names, sizeof names)) > 0;)
        for (ssize_t at = 0; at < size; at += ((const struct dirent64 *)(names + at))->d_reclen)
            unlinkat(folder, names + at + offsetof(struct dirent64, d_name), 0);
    close(folder);
    rmdir(path);
}

void remove_abandoned_files(const char *folder)
{
    Arena arena = {0};
    StringVec names = list_folder(&arena, folder);
    vec_each (const char *, name, names)
        if (!fnmatch("*" TEMPORARY_SUFFIX, *name, 0))
            remove_temporary(path_join(&arena, folder, *name));
    arena_free(&arena);
}
