/* Telling a folder of splits (train/cat, test/cat) from a folder of classes that have further folders
 * (cat/2023, dog/2023). The two have the same shape, so it takes the evidence of names or of sizes. */
#pragma once

#include "io/picture_folder.h"

/* Paths are below the listed folder. */
typedef struct {
    const char *train; /* NULL if the folders are classes */
    const char *eval;  /* NULL if no other split has the classes of `train` */
    StringVec unused;  /* the other splits */
    /* Of classes that all hold folders of the same names, so that they may be splits after all: those
     * names. */
    StringVec shared_names;
} PictureSplits;

PictureSplits find_splits(Arena *arena, const PictureList *list);

/* Says how folders with `shared_names` were taken. */
void report_doubtful_classes(const PictureList *list, const PictureSplits *splits, const Notes *notes);
