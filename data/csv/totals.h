/* Rows that sum up other rows, as a spreadsheet has them below its samples, above them or after each group.
 */
#pragma once

#include "data/csv/csv.h"

/* Fills csv->totals. It goes by all columns, so whoever reads any of them gets the same rows. Of a large
 * table it reads the whole only if its start or one of its last rows might have such a row. Fails at a row
 * that looks like totals but does not add up. */
bool csv_find_totals(Csv *csv, Error *error);
