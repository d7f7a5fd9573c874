/* Where resolved models (resolved.h) differ. It needs no file but theirs. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

typedef struct {
    const char *key;     /* "vars.width", "net.hidden.bias" */
    const char **values; /* by model, each on one line; NULL where the model lacks it */
} Difference;
typedef VEC(Difference) DifferenceVec;

/* In the order of the files. Vars stay as they are written, so one that differs gives one entry. A key of
 * `train` or `placement` is compared by its value, which may be its default. A path that is NULL, or that
 * cannot be read and draws a warning, takes no part. Blocks. */
DifferenceVec find_differences(Arena *arena, const char *const *paths, int count, const Notes *notes);
