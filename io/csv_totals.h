/* Rows that sum up other rows, as a spreadsheet has them below its samples, above them or after each group.
 */
#pragma once

#include "io/csv.h"

/* Fills csv->totals. It goes by all columns, so whoever reads any of them gets the same rows. Reads the whole
 * table only if its first row or one of its last might be such a row. */
void csv_find_totals(Csv *csv);
