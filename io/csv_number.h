/* The numbers in a table: 1.5, 1,5, 1,200.25, 1 200,25, $40, (3), 12%. */
#pragma once

#include "io/csv.h"

/* Empty, NA, #N/A and the like. Where numbers belong, more counts as missing: "-", "none", #DIV/0!. */
bool cell_is_missing(Cell cell, bool is_for_number);
/* With either decimal mark. */
bool cell_is_number(Cell cell);
/* As in a file that has no header. */
bool header_is_numbers(const Csv *csv);
/* "7", and "7.0" as programs write a column of integers that has gaps. */
bool cell_as_integer(Cell cell, int64_t *integer);

/* The current row's number in a column; NaN if it is missing. What it comes to depends on the file alone,
 * never on which other columns are read. */
bool csv_number(Csv *csv, int column, double *number, Error *error);
