/* Telling a folder of splits (train/cat, test/cat) from a folder of classes that have further folders
 * (cat/2023, dog/2023). The two have the same shape, and any sizes, so only names are evidence. */
#pragma once

#include "data/pictures/folder.h"

typedef enum { FOLDERS_ARE_CLASSES, FOLDERS_ARE_SPLITS, FOLDERS_ARE_AMBIGUOUS } FolderKind;

typedef struct {
    const char *name;
    const char *reason;
    bool is_misnamed; /* it is meant for evaluation, but has other classes */
} UnusedSplit;

/* Paths are below the listed folder. */
typedef struct {
    FolderKind kind;
    /* The folder to train on if they are splits, and its folders. Of classes, NULL unless splits are a
     * likely alternative. */
    const char *train;
    StringVec inner;
    const char *named; /* a folder that has the name of a split, or NULL */
    /* Only of splits: */
    const char *eval; /* NULL if no other split has the classes of `train` */
    VEC(UnusedSplit) unused;
} PictureSplits;

PictureSplits find_splits(Arena *arena, const PictureList *list);

/* Refuses ambiguous folders in `path` with STATUS_FILE, and notes where classes might be splits. */
bool check_folder_kind(const char *path, const PictureList *list, const PictureSplits *splits,
                       const Notes *notes, Error *error);
