/* What training learns of series, and weights keep: the frequency, and the last time that it read. */
#pragma once

#include "base/json.h"
#include "data/series/view.h"

/* Unless the spec has them, or no series to train on. Blocks while it reads the training file. */
bool series_learn(Arena *arena, DataSpec *spec, Error *error);

/* As "series": {"frequency": "1 day", "last_trained": SECONDS}, beside the rest of data/learned.h. */
void series_put_learned(const DataSpec *spec, Json *learned);
bool series_restore(Arena *arena, DataSpec *spec, const Json *learned, const char *path, Error *error);

/* Of any table; -NEVER if nothing is remembered. */
int64_t first_untrained_step(const SeriesView *view);
