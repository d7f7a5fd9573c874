#include "base/temporary.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

/* A command has at most ten at once. A signal handler reads them, so they take no lock and no heap. */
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
            unlink(entries[k].path);
}

void remove_abandoned_files(const char *folder)
{
    Arena arena = {0};
    StringVec names = list_folder(&arena, folder);
    vec_each (const char *, name, names)
        if (!fnmatch("*" TEMPORARY_SUFFIX, *name, 0))
            unlink(path_join(&arena, folder, *name));
    arena_free(&arena);
}
