/* Feeds a rank from memory that the host rewrites between steps, with no thread and no reading ahead. */
#pragma once

#include "engine/batches.h"

/* One row of an input. */
typedef struct {
    int32_t *values;
    int64_t count;
} FedRow;

/* Borrows `rows`, which has an entry for each input. Every step asks for batch 0 of 1. */
BatchSource feed_from_rows(const FedRow *rows);
