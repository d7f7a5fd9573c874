/* What each kind of source gives a dataset: numbered rows of raw values. Holding out, augmenting and
 * normalising are the dataset's work. A new kind is one file, and one line in io/dataset.c. */
#pragma once

#include "io/dataset.h"
#include "io/scalar.h"

/* The first member of each kind's own struct. */
typedef struct RowSource RowSource;
struct RowSource {
    int64_t rows; /* at least 1 */
    /* One sample of a needed input, row-major: in the source's own memory, or in `scratch`, which has
     * sample_buffer_size() bytes. Several threads may read at once. */
    Scalars (*read)(const RowSource *source, int input, int64_t row, void *scratch);
    /* A hint that this read comes soon. May be NULL. */
    void (*prefetch)(const RowSource *source, int input, int64_t row);
    void (*close)(RowSource *source);
};

/* Borrowed while opening, but for `spec`, which outlives the source. */
typedef struct {
    const DataSpec *spec;
    Split split;
    const bool *needed; /* for each input */
    uint64_t seed;
} SourceRequest;

/* Once a source is open, every sample that it can give passes sample_check. */
RowSource *open_arrays(const SourceRequest *request, Error *error);
RowSource *open_synthetic(const SourceRequest *request, Error *error);

/* A dataset's row as its source gives it. */
Scalars dataset_read_raw(const Dataset *dataset, int input, int64_t row, void *scratch);

/* The split's key in the model file. */
static inline const char *split_key(Split split)
{
    return split == SPLIT_TRAIN ? "data.train" : "data.eval";
}
