/* What each kind of source gives a dataset: numbered rows of raw values. Holding out, augmenting and
 * normalising are the dataset's work. A new kind is one file, and one line in data/dataset.c. */
#pragma once

#include "base/scalar.h"
#include "data/dataset.h"
#include "data/dates/calendar.h"
#include "data/pictures/picture_files.h"

/* Some rows of a source: those listed, or without a list those from `first` on. */
typedef struct {
    const int64_t *listed;
    int64_t first, count;
} RowSelection;

static inline int64_t selected_row(RowSelection selection, int64_t index)
{
    return selection.listed ? selection.listed[index] : selection.first + index;
}

/* Of the column that a holdout's `latest` or `groups` names. */
typedef struct {
    const double *rows; /* a number, seconds since 1970, or the hash of a group's name */
    bool are_times;
    TimePrecision precision;
} HoldoutValues;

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

    /* The rest is zero where it does not apply. */

    /* Whether every read of this input, if it has no `pictures`, gives SCALAR_U8. */
    bool (*gives_bytes)(const RowSource *source, int input);

    /* Rows are windows of this many tokens, end to end. Row r + k * rows is row r, k tokens later. */
    int64_t window;
    uint64_t (*digest_stream)(const RowSource *source); /* of all its tokens */
    /* For each input, the picture files that `read` takes it from, or NULL. With them, a random crop is cut
     * from the whole file, and hashing does not decode. */
    PictureFiles **pictures;
    /* For an input that holds tokens: of the row's whole text, whatever the window. */
    uint64_t (*digest_text)(const RowSource *source, int input, int64_t row);
    /* In place of `read`: the rows of a split become those of another source, which borrows this one. */
    RowSource *(*lay_out)(const RowSource *source, RowSelection selection, Error *error);
    /* Of a source that has made its own holdout: the rows from this one on, and their fingerprint. */
    int64_t training_rows;
    uint64_t held_fingerprint;
    /* In place of hashing each sample, where they overlap. */
    uint64_t (*digest_rows)(const RowSource *source, int input, RowSelection rows, uint64_t hash);
    /* See data/dataset.h for these. */
    TextCounts (*count_text)(const RowSource *source, int64_t row); /* NULL: any window is full */
    bool has_empty_rows;
    bool (*check_reads)(const RowSource *source, Error *error);
    StringVec tag_names;
    const char *(*tag)(const RowSource *source, int64_t row, int tag);
    const char *(*step_tag)(const RowSource *source, int64_t row, int64_t step, int tag);
    const bool *gaps;     /* for each row */
    int64_t *empty_cells; /* for each input */
    int64_t dropped_rows;
    HoldoutValues holdout_values;
};

static inline PictureFiles *source_pictures(const RowSource *source, int input)
{
    return source->pictures ? source->pictures[input] : NULL;
}

/* Borrowed while opening, but for `spec`, which outlives the source. */
typedef struct {
    const DataSpec *spec;
    Split split;
    const bool *needed; /* for each input */
    const DatasetOptions *options;
} SourceRequest;

/* Once a source is open, every sample that it can give passes sample_check, once its gaps are filled. */
RowSource *open_arrays(const SourceRequest *request, Error *error);
RowSource *open_synthetic(const SourceRequest *request, Error *error);
RowSource *open_csv(const SourceRequest *request, Error *error);
RowSource *open_series(const SourceRequest *request, Error *error);
RowSource *open_images(const SourceRequest *request, Error *error);
RowSource *open_masked_images(const SourceRequest *request, Error *error);
RowSource *open_tokens(const SourceRequest *request, Error *error);
RowSource *open_jsonl(const SourceRequest *request, Error *error);

/* All rows of a source that the caller has made, which gives this one input. The dataset closes it. */
Dataset *dataset_of_source(const DataSpec *spec, int input, RowSource *source);

/* A dataset's row as its source gives it, and the same with its empty cells filled. */
Scalars dataset_read_raw(const Dataset *dataset, int input, int64_t row, void *scratch);
Scalars dataset_read_filled(const Dataset *dataset, int input, int64_t row, void *scratch);

/* The file that an input's sample is read from. NULL if it is no picture's, or the input is NONE. */
const PictureFile *dataset_picture(const Dataset *dataset, int input, int64_t row);

/* Among all rows of the source, held out or not. */
int64_t dataset_highest_label(const Dataset *dataset, int input);

/* The split's key in the model file. */
static inline const char *split_key(Split split)
{
    return split == SPLIT_TRAIN ? "data.train" : "data.eval";
}
