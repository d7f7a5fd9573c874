/* Hashes that identify rows: copies within a file, and the rows of an earlier run in another. */
#pragma once

#include "data/source.h"

/* Adds a row's raw values of the inputs with this role, which the source must give, to `hash`. */
uint64_t hash_row(RowSource *source, const DataSpec *spec, InputRole role, int64_t row, uint64_t hash,
                  void *scratch);
size_t hash_row_scratch_size(const DataSpec *spec);

/* As dataset_sample_rows and dataset_overlaps_sample. */
RowSample sample_rows(RowSource *source, const DataSpec *spec);
bool meets_sample(RowSource *source, const DataSpec *spec, const RowSample *sample);
