/* The numbers in a table: 1.5, 1,5, 1,200.25, 1 200,25, $40, (3), 12%. */
#pragma once

#include "data/csv/csv.h"

/* Empty, NA, #N/A and the like. Where numbers belong, more counts as missing: "-", "none", #DIV/0!. */
bool cell_is_missing(Cell cell, bool is_for_number);
/* Those marks; each list ends with NULL. */
extern const char *const missing_anywhere[], *const missing_among_numbers[];
bool cell_is_na(Cell cell);
/* With either decimal mark. Infinity counts, though csv_number refuses it. */
bool cell_is_number(Cell cell);
bool cell_is_infinite(Cell cell);
/* With a point for the decimal mark if that can be, else a comma; NaN if it is no number. */
double cell_rough_number(Cell cell);
/* "7", and "7.0" as programs write a column of integers that has gaps. */
bool cell_as_integer(Cell cell, int64_t *integer);

/* The current row's number in a column; NaN if it is missing. What it comes to depends on the file alone,
 * never on which other columns are read. */
bool csv_number(Csv *csv, int column, double *number, Error *error);

/* Whether a column of numbers has NA, which then is the file's word for a gap. Reads the whole table. */
bool csv_has_na_among_numbers(Csv *csv);
