/* Whether the row that was taken for the header names the columns. */
#pragma once

#include "data/csv/scan.h"

typedef enum { HEADER_NAMES, HEADER_LIKELY_SAMPLE, HEADER_SAMPLE } HeaderKind;

/* Both compare the scanner's current row with the first rows below it. */
HeaderKind csv_classify_header(const CsvScanner *header);
/* The form of R's write.table: each row starts with a name of its own, which has no cell in the header. */
bool csv_has_row_names(const CsvScanner *header);
