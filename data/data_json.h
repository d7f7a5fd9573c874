/* A DataSpec as JSON, for a rank in another process. Such a rank opens the same rows as rank 0, whichever
 * inputs it reads. */
#pragma once

#include "base/json.h"
#include "graph/data.h"
#include "text/processor.h"

/* All that opening and reading need, with what was learned and without spans. The caller frees it, and
 * writes it with JSON_EXACT_DIGITS. */
Json *data_spec_to_json(const DataSpec *spec);

/* Trusts nothing in the JSON. Fails with STATUS_DEVICE, since a peer sent it. */
bool data_spec_from_json(Arena *arena, const Json *json, DataSpec *spec, Error *error);

/* The files of the spec's processor, of which the rank makes its own. They borrow from the JSON. False if
 * there are none: they are sent only if the data has text to tokenize. */
bool processor_files_from_json(const Json *json, ProcessorFiles *files);

typedef VEC(DataFile *) DataFileVec;

/* Every file or folder that dataset_open would open for this split and these inputs (NULL: all), so that
 * the caller may check and replace the paths. */
DataFileVec data_spec_files(Arena *arena, DataSpec *spec, Split split, const bool *needed);
