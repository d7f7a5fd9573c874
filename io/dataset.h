/* One split of the data, opened and checked: numbered rows that can be read in any order.
 *
 * All that can be wrong with a file is found at opening, so reading cannot fail. Functions that take a
 * const Dataset may run on several threads at once. */
#pragma once

#include "base/random.h"
#include "graph/data.h"

typedef struct Dataset Dataset;

typedef struct {
    /* Outlives the dataset. Means and deviations are looked up at each read, so they may be learned after
     * opening (see io/standardize.h). */
    const DataSpec *spec;
    Split split;
    const bool *needed; /* for each input, whether it will be read; NULL: all. Copied */
    uint64_t seed;      /* of synthetic rows */
    /* The other split of the same spec and seed, if it is open; or NULL. Under `holdout` the two then
     * share their files, and may still be closed in either order. */
    const Dataset *sibling;
    /* If not NULL, no picture is read whose real path, after symbolic links, lies outside this folder. */
    const char *root;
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

/* Tells data apart by its raw values, wherever the files lie: all rows of the needed inputs, or evenly
 * spaced rows of an input above 256 MiB. Blocks while it reads them. */
uint64_t dataset_fingerprint(const Dataset *dataset);
/* The same for one needed input and the row count, whichever other inputs are needed. */
uint64_t dataset_input_fingerprint(const Dataset *dataset, int input);

/* Each reading thread brings this much scratch memory, aligned as by malloc. */
size_t dataset_scratch_size(const Dataset *dataset);

/* Writes one sample of a needed input as the net sees it, in input_type(). With a `draw`, the input's
 * augmentation is applied, as a pure function of that key. */
void dataset_read(const Dataset *dataset, int input, int64_t row, const RandomKey *draw, void *scratch,
                  void *destination);
/* A hint that this read comes soon: shuffled rows otherwise spend most of their time waiting for memory. */
void dataset_prefetch(const Dataset *dataset, int input, int64_t row);
