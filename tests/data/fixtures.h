/* Array files and data specs for tests. All lives in the test's arena and scratch folder. */
#pragma once

#include "data/dataset.h"

/* The bytes and the size of a list of values, as two arguments. */
#define VALUES(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) /* NOLINT */
#define NUMBERS(...) numbers_of(VALUES(double, __VA_ARGS__))
#define SCALAR_SHAPE ((Shape){0})

NumberVec numbers_of(const double *numbers, size_t size);

/* These return the file's path. `shape` is a Python tuple. */
const char *npy_with_header(const char *name, int version, const char *header, const void *data, size_t size);
const char *npy_file(const char *name, const char *dtype, const char *shape, const void *data, size_t size);
/* Int32 [rows]: each row holds its own number. */
const char *counting_file(const char *name, int rows);
/* Packs the file at `path` as `members` gzip members, under another name. */
const char *gzip_file(const char *name, const char *path, int members);

/* An input with no transform, and a training split of arrays that has `path` for it. `path` may be NULL. */
DataSpec *new_spec(void);
InputSpec *add_input(DataSpec *spec, const char *name, Shape shape, int64_t classes, const char *path);
/* One input, named "x". */
DataSpec *spec_of(Shape shape, int64_t classes, const char *path);

/* Fails the test if it cannot be opened. */
Dataset *open_split(const DataSpec *spec, Split split);
/* Fails the test unless opening the training split fails with `status`. Returns the message. */
const char *open_error(const DataSpec *spec, Status status);

void *read_sample(const Dataset *dataset, int input, int64_t row, const RandomKey *draw);
/* The first input's rows, all of them, in order. */
void assert_floats(const DataSpec *spec, const float *expected, size_t size);

/* Gathers remarks into note_text(). */
extern const Notes test_notes;
const char *note_text(void);
