/* Numbers that seem to be in another unit than those that training saw. */
#pragma once

#include "base/scalar.h"
#include "data/csv/csv.h"

/* `values` is [rows, the input's columns], raw. `gaps` marks the rows that are no samples, and may be NULL.
 */
void csv_warn_of_other_units(Csv *csv, const InputSpec *input, Scalars values, int64_t rows,
                             const bool *gaps);
