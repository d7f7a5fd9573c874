/* Datasets as a rank's source of batches: a loader for each plan, and the threads that they share. */
#pragma once

#include "data/dataset.h"
#include "engine/batches.h"

typedef struct {
    const Dataset *data[PLAN_KIND_COUNT]; /* for each plan that feeds this rank */
    const Recipe *recipe;                 /* its batch size, shuffling and seed */
    bool repeats_one_batch;               /* for benchmarks */
} FeedOptions;

/* The options must last until the rank is open, and the datasets until it is closed. */
BatchSource feed_from_datasets(const FeedOptions *options);
