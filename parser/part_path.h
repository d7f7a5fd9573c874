/* FILE:PART names an array of a .npz file, or a sheet of a workbook. */
#pragma once

#include <fnmatch.h>
#include <string.h>

#include "base/file.h"

/* Returns the file. `part` is NULL if none is named. */
static inline const char *split_off_part(Arena *arena, const char *path, const char **part)
{
    *part = NULL;
    for (const char *colon = path; (colon = strchr(colon, ':')) && colon[1]; colon++) {
        const char *file = arena_copy(arena, path, colon - path);
        if (!fnmatch("*.@(npz|xlsx|xlsm)", file, FNM_CASEFOLD | FNM_EXTMATCH) && !path_exists(path)) {
            *part = colon + 1;
            return file;
        }
    }
    return path;
}

static inline bool is_npz_path(const char *path)
{
    return !fnmatch("*.npz", path, FNM_CASEFOLD);
}
