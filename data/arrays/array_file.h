/* An array in a .npy or IDX file, gzipped or not, or in a .npz file, kept in the type and layout that it was
 * saved in. */
#pragma once

#include "base/file.h"
#include "base/scalar.h"
#include "base/text.h"
#include "graph/shape.h"

typedef struct {
    FileContent content; /* the file's, or its member's if that was unpacked */
    Label member;        /* for messages: ":NAME" in a .npz file, else empty */
    Scalars elements;    /* within `content` */
    Shape shape;         /* rows first, and at least one of them */
    size_t row_size;
    bool is_big_endian, is_column_major;
} ArrayFile;

/* Tells the format by content, and checks that the file holds all that its header claims. Blocks. */
bool array_file_open(const char *path, ArrayFile *array, Error *error);
/* The same, but a .npz file gives its array `member`, or without one the array that is named like `input`. */
bool array_file_open_for(const char *path, const char *member, const char *input, ArrayFile *array,
                         Error *error);
/* Takes a zeroed ArrayFile too. */
void array_file_close(ArrayFile *array);

/* One row, row-major and little-endian: in place if it is stored so, else gathered into `scratch`. */
Scalars array_file_row(const ArrayFile *array, int64_t row, void *scratch);
/* Starts bringing a row into the cache. */
void array_file_prefetch(const ArrayFile *array, int64_t row);
