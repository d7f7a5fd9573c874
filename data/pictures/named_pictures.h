/* Finds the files that a column of a table names. All of this blocks. */
#pragma once

#include "data/pictures/folder.h"
#include "graph/data.h"

typedef struct {
    const char *text; /* NULL for a row that is no sample */
    int64_t line;
} PictureName;

typedef VEC(PictureName) PictureNameVec;

typedef struct PictureSearch PictureSearch;

/* Among the files in and below the source's `pictures`, or else its table's folder. It looks at nothing
 * outside `root`, which may be NULL. The search and its results live in `arena`. */
PictureSearch *picture_search_make(Arena *arena, const SourceSpec *table, const char *root);

/* How many of the names are those of pictures. */
int count_named_pictures(PictureSearch *search, PictureNameVec names);

typedef struct {
    PictureFileVec files; /* one for each name */
    const char *folder;   /* the innermost that the names start from */
} NamedPictures;

/* If most names are paths, all must be. Otherwise the folders are searched, and a note tells where the files
 * lie. A name without a file is STATUS_FILE, and so are two folders that could both be meant. */
bool find_named_pictures(PictureSearch *search, const char *column, PictureNameVec names, const Notes *notes,
                         NamedPictures *found, Error *error);

/* The first input with `as: picture`, or NONE. */
int first_named_picture(const DataSpec *spec);
