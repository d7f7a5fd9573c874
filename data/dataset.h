/* One split of the data, opened and checked: numbered rows that can be read in any order.
 *
 * All that can be wrong with a file is found at opening, but for the inside of a picture: see
 * dataset_check_reads. Functions that take a const Dataset may run on several threads at once. */
#pragma once

#include "base/random.h"
#include "graph/data.h"

typedef struct Dataset Dataset;

/* How much of each picture is looked at when a dataset is opened. */
typedef enum { CHECK_NO_PICTURES, CHECK_PICTURE_HEADERS, CHECK_WHOLE_PICTURES } PictureCheckLevel;

/* A bit for each row of a source, lowest first: whether it is held out. */
typedef struct {
    int64_t rows;
    const uint8_t *bits;
} HeldRows;

enum { MOST_ROW_KEYS = 64 };

/* Hashes by which a source's rows are recognised in a file that has been edited. */
typedef struct {
    int count;
    uint64_t keys[MOST_ROW_KEYS]; /* of the features of evenly spaced rows */
    uint64_t targets;             /* of a table: of all its targets, in order; else 0 */
} RowSample;

/* Of the inputs that hold text. */
typedef struct {
    int64_t texts; /* that start here */
    int64_t tokens, trained_tokens;
    int64_t positions; /* with the padding */
} TextCounts;

typedef struct {
    /* Outlives the dataset. Means and deviations are looked up at each read, so they may be learned after
     * opening (see data/standardize.h). */
    const DataSpec *spec;
    Split split;
    const bool *needed; /* for each input, whether it will be read; NULL: all. Copied */
    uint64_t seed;      /* of synthetic rows */
    /* The other split of the same spec and seed, if it is open; or NULL. Under `holdout` the two then
     * share their files, and may still be closed in either order. */
    const Dataset *sibling;
    /* If not NULL, no picture is read whose real path, after symbolic links, lies outside this folder. */
    const char *root;
    PictureCheckLevel picture_check;
    StringVec kept_columns; /* of a table: they become the rows' tags */
    const Notes *notes;     /* told of whatever is dropped, filled or skipped */
    /* Choosing a holdout takes every input that the net reads. Other ranks are given rank 0's choice. */
    const HeldRows *given_holdout;
    bool ignores_holdout; /* for a look at all rows of the training source */
} DatasetOptions;

/* Blocks while it reads and checks the files. What is wrong with them is STATUS_FILE; a split, or a needed
 * input's file, that the model does not name is STATUS_USAGE. */
Dataset *dataset_open(const DatasetOptions *options, Error *error);
/* Takes NULL. */
void dataset_close(Dataset *dataset);

/* At least 1. */
int64_t dataset_rows(const Dataset *dataset);
const DataSpec *dataset_spec(const Dataset *dataset);
bool dataset_has_input(const Dataset *dataset, int input);

/* Tags tell a user which row is which: a picture's file, a table's kept columns, or a line's number. A tag
 * lasts until its thread asks for the next. */
StringVec dataset_tag_names(const Dataset *dataset);
const char *dataset_tag(const Dataset *dataset, int64_t row, int tag);
/* A window of a series has tags at each of its steps, and those above are of step 0. */
bool dataset_has_steps(const Dataset *dataset);
const char *dataset_step_tag(const Dataset *dataset, int64_t row, int64_t step, int tag);
/* Whether `missing: drop` would have removed the row, had the source not been told to keep every one. */
bool dataset_row_has_gap(const Dataset *dataset, int64_t row);
/* Both count in the whole file, held out or not. */
int64_t dataset_dropped_rows(const Dataset *dataset);
int64_t dataset_empty_cells(const Dataset *dataset, int input);

/* Of one row, and of all. Zeros unless an input holds text. */
TextCounts dataset_count_row_text(const Dataset *dataset, int64_t row);
TextCounts dataset_count_text(const Dataset *dataset);
/* Whether a row of only padding adds nothing to a loss, so that such rows can fill a batch. */
bool dataset_has_empty_rows(const Dataset *dataset);

/* A shuffled epoch has this many rows, and visits them in an order that follows from `order`. Windows of
 * tokens then start at a random offset, so there is one fewer, and the row given is only good for reading. */
int64_t dataset_shuffled_rows(const Dataset *dataset);
int64_t dataset_shuffled_row(const Dataset *dataset, RandomKey order, int64_t position);

/* Under `holdout`. No rows where the tail is held out, as of tokens. */
HeldRows dataset_held_rows(Arena *arena, const Dataset *dataset);
/* Tells apart the sets of rows that a holdout by content takes, in whatever order; or the streams of tokens.
 */
uint64_t dataset_holdout_fingerprint(const Dataset *dataset);
/* How far into a stream of tokens the training windows of a holdout reach; 0 for other data. */
int64_t dataset_trained_tokens(const Dataset *dataset);

/* The sample, and whether the rows overlap an earlier one. Both are about all rows of the source, held out or
 * not, and need every input that has a role. */
RowSample dataset_sample_rows(const Dataset *dataset);
bool dataset_overlaps_sample(const Dataset *dataset, const RowSample *sample);

/* Tells data apart by the raw values of all rows of the needed inputs, wherever the files lie. Blocks while
 * it reads them. These three are for one thread at a time. */
uint64_t dataset_fingerprint(const Dataset *dataset);
/* As checkpoint format 1 took it: from only some rows of a large input, and only some pictures. */
uint64_t dataset_format1_fingerprint(const Dataset *dataset);
/* As dataset_fingerprint, for one needed input and the row count, whichever other inputs are needed. */
uint64_t dataset_input_fingerprint(const Dataset *dataset, int input);

/* Each reading thread brings this much scratch memory, aligned as by malloc. */
size_t dataset_scratch_size(const Dataset *dataset);

/* Writes one sample of a needed input as the net sees it, in input_type(). With a `draw`, the input's
 * augmentation is applied, as a pure function of that key. */
void dataset_read(const Dataset *dataset, int input, int64_t row, const RandomKey *draw, void *scratch,
                  void *destination);
/* Whether the input's samples are bytes until sample_convert; and if so, dataset_read up to that point. */
bool dataset_has_bytes(const Dataset *dataset, int input);
void dataset_read_bytes(const Dataset *dataset, int input, int64_t row, const RandomKey *draw, void *scratch,
                        void *destination);
/* Call it between reading and using. It fails, and names the file, once a picture could not be decoded, or a
 * file that is read in place has changed. */
bool dataset_check_reads(const Dataset *dataset, Error *error);
/* Once that has failed: whether the reads of this row are good all the same. A picture spoils only its own.
 */
bool dataset_row_is_spared(const Dataset *dataset, int64_t row);
/* A hint that this read comes soon: shuffled rows otherwise spend most of their time waiting for memory. */
void dataset_prefetch(const Dataset *dataset, int input, int64_t row);
