/* The files of configs/blocks/. The build embeds them, so that they go wherever the program goes. */
#pragma once

#include "base/vec.h"

/* Both last as long as the program. */
typedef struct {
    const char *name; /* of the file, without folder and extension */
    const char *text;
} ShippedFile;
typedef VEC(ShippedFile) ShippedFileVec;

/* In the order of their names. */
ShippedFileVec shipped_files(Arena *arena);
