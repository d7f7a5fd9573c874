/* What training learns from its data, kept with the weights so that later commands need no training data:
 *
 *   {"columns": {INPUT: [NAME, …]}, "classes": {INPUT: [NAME, …] or COUNT}, "fills": {INPUT: [NUMBER, …]},
 *    "dates": {COLUMN: FORMAT}, "standardize": {INPUT: {"mean": […], "std": […]}}, "ranges": {INPUT: […]},
 * "quantiles": {INPUT: […]}}
 *
 * Everything is allocated in `arena`, and must be set before any loader starts. `learned` may be NULL; `path`
 * is where it came from, for errors, which are STATUS_FILE. */
#pragma once

#include "base/json.h"
#include "data/dataset.h"

/* The caller frees it, and writes it with JSON_EXACT_DIGITS. */
Json *learned_to_json(const DataSpec *spec);

/* The input's "columns" or "classes"; none if there is no such list. */
StringVec learned_names(Arena *arena, const Json *learned, const char *key, const InputSpec *input);

/* Sets the columns and class names that `learned` has and the model leaves open. Those that it lists in
 * another order are put in the learned one. */
bool learned_restore_names(Arena *arena, DataSpec *spec, const Json *learned, const char *path, Error *error);
/* The part of that which sets an input's `date_formats`. */
void learned_restore_dates(Arena *arena, InputSpec *input, const Json *learned);

/* Statistics are the fills of `missing: mean`, those of data/quantiles.h, and the means and deviations of
 * `standardize`. A NULL `needed` means all inputs. */
bool statistics_are_wanted(const DataSpec *spec, const bool *needed);
/* For each input that `training` has. Blocks while it reads every row. */
bool statistics_learn(Arena *arena, DataSpec *spec, const Dataset *training, Error *error);
bool statistics_restore(Arena *arena, DataSpec *spec, const bool *needed, const Json *learned,
                        const char *path, Error *error);
