/* Working out a table's delimiter and header from its first rows. */
#pragma once

#include "base/vec.h"
#include "data/csv/scan.h"

/* Gives the scanner its delimiter, unless it has one, and moves it to the header, past `titles` rows that
 * are not blank. It has `matches` of the expected names. */
bool csv_find_header(CsvScanner *scanner, StringVec expected, int *titles, int *matches, Error *error);
