/* The means and deviations of inputs with `standardize`: learned from the training rows, then kept with
 * the weights. Both ways of setting them allocate in `arena`, and must come before any loader starts. */
#pragma once

#include "base/json.h"
#include "data/dataset.h"

/* Whether a needed input has `standardize`. A NULL `needed` means all. */
bool standardize_is_wanted(const DataSpec *spec, const bool *needed);

/* Sets them for each such input that `training` has. Blocks while it reads every row. */
void standardize_learn(Arena *arena, DataSpec *spec, const Dataset *training);

/* {"INPUT": {"mean": […], "std": […]}, …}, empty when no input has `standardize`. The caller frees it, and
 * writes it with JSON_EXACT_DIGITS. */
Json *standardize_to_json(const DataSpec *spec);

/* Sets them for each needed input from `learned`, which may be NULL. What is absent or does not fit is
 * STATUS_FILE, and names `path`. */
bool standardize_restore(Arena *arena, DataSpec *spec, const bool *needed, const Json *learned,
                         const char *path, Error *error);

/* Whether the input has `standardize`, and its means and deviations have been learned or restored. */
bool standardize_is_known(const InputSpec *input);
