/* Reads the records of metrics.jsonl for the writers that show them. */
#pragma once

#include "base/json.h"

typedef enum { RECORD_TRAIN, RECORD_EVAL, RECORD_SPLITS } RecordSplit;

/* The last step accepted from each split. A zeroed RecordOrder is ready. */
typedef struct {
    bool has_begun[RECORD_SPLITS];
    int64_t step[RECORD_SPLITS];
} RecordOrder;

const char *record_split_name(RecordSplit split);

/* False for a record without a split or a step, and for one that does not advance its split: early
 * stopping repeats the best evaluation at the end. Otherwise its step is now order->step[*split]. */
bool record_accept(RecordOrder *order, const Json *record, RecordSplit *split);

/* Goes through "lr", then "loss" and every key after it. Starts from NULL and ends with NULL. */
const char *record_next_scalar(const Json *record, const char *name);
/* NaN for null. */
double record_scalar(const Json *record, const char *name);
