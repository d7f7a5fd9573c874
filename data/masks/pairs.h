/* Finding each picture's mask by its name. */
#pragma once

#include "data/pictures/folder.h"
#include "graph/data.h"

typedef struct {
    PictureFileVec pictures, masks; /* side by side */
    int64_t dropped;
} MaskPairs;

typedef struct {
    const char *root; /* as for list_pictures */
    bool drops;       /* a picture without a mask is left out, and no error */
    const Notes *notes;
} PairOptions;

/* A mask has its picture's path below the folder, in any letter case and with any ending. Failing that, words
 * such as "mask" and "image" do not count, nor do subfolders that only one side has. One folder may lie in
 * the other, and if both are the same, the masks are the files with such a word. Failures are STATUS_FILE.
 * Blocks. */
bool pair_masks(Arena *arena, const SourceSpec *source, const PairOptions *options, MaskPairs *pairs,
                Error *error);

/* The input that `masks` feeds, or NONE: the first with classes, else the second of floats. */
int mask_input(const DataSpec *spec);
