/* The training state that a checkpoint holds besides its tensors. The position in the data and every random
 * number follow from the step. */
#pragma once

#include "base/json.h"
#include "graph/data.h"

typedef struct {
    int64_t step;             /* done */
    int64_t steps;            /* in the whole run */
    int64_t records;          /* in metrics.jsonl */
    Json *last[SPLIT_COUNT];  /* the latest record of each split, logged or not; or NULL */
    Json *best;               /* under early stopping: the best evaluation so far, or NULL */
    int64_t misses;           /* evaluations since that one, which count against the patience */
    Json *identity, *learned; /* see run/identity.h; what training learned from the data */
    Json *provenance;         /* see run/provenance.h */
} Progress;

/* The caller frees it. */
Json *progress_to_json(const Progress *progress);
/* `path` is for the error. */
bool progress_from_json(Progress *progress, const Json *json, const char *path, Error *error);
void progress_free(Progress *progress);

/* 0 for NULL. */
int64_t record_step(const Json *record);
