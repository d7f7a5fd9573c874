/* Writes a .npy file (version 1.0) row by row. It appears under its name only when it is whole.
 * Every failure is STATUS_FILE. All of these block. */
#pragma once

#include "base/error.h"
#include "graph/shape.h"

typedef struct NpyWriter NpyWriter;

/* `shape` is that of the whole array, rows first. */
NpyWriter *npy_writer_open(const char *path, ElementType type, Shape shape, Error *error);
bool npy_writer_append(NpyWriter *writer, const void *rows, int64_t row_count, Error *error);

/* Fails if rows are missing. This or npy_writer_abandon frees the writer, whatever the outcome. */
bool npy_writer_commit(NpyWriter *writer, Error *error);
/* Takes NULL. */
void npy_writer_abandon(NpyWriter *writer);
