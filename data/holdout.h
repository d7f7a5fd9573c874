/* Which rows of a source a `holdout` takes (docs/data.md). The seed plays no part, so runs that differ in it
 * are judged on the same rows. */
#pragma once

#include "data/source.h"

typedef struct {
    int64_t training_rows;
    /* The source's rows: the training ones, then those held out, each in file order. NULL where those are the
     * tail. Release with free(). */
    int64_t *partition;
    uint64_t fingerprint; /* see dataset_holdout_fingerprint */
    /* Under `latest`: the range of each side's values, which `values` describes. */
    double first[SPLIT_COUNT], last[SPLIT_COUNT];
    HoldoutValues values;
    int64_t groups[SPLIT_COUNT]; /* under `groups` */
} Holdout;

/* Zeroed without one. */
const Holdout *dataset_holdout(const Dataset *dataset);
/* One of its `first` and `last`, as a date or a number. */
Label format_holdout_value(const Holdout *holdout, double value);

/* Whether the choice reads this input, which the source must then give. */
bool holdout_reads(const DatasetOptions *options, int input);

/* Blocks while it reads every row. */
bool holdout_choose(RowSource *source, const DatasetOptions *options, Holdout *holdout, Error *error);
