/* Numbers unlike those that training saw: in another unit, or far outside their range. */
#pragma once

#include "base/scalar.h"
#include "data/csv/csv.h"

/* `values` is [rows, the input's columns], raw. `gaps` marks the rows that are no samples, and may be NULL.
 */
void csv_warn_of_other_units(Csv *csv, const InputSpec *input, Scalars values, int64_t rows,
                             const bool *gaps);

/* The cells of a feature that lie far outside its training range, and the first of them. */
typedef struct {
    int64_t count, line;
    int column; /* among the input's */
    double value;
} FarValues;

void count_far_value(FarValues *far, const InputSpec *input, int column, double value, int64_t line);
void csv_warn_of_far_values(const Csv *csv, const InputSpec *input, FarValues far);
