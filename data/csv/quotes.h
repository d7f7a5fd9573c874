/* Telling a cell of several lines from rows that lie between two stray quotes. */
#pragma once

#include "data/csv/csv.h"

/* Fails if the lines of one of the current row's cells read as rows of the table. */
bool csv_check_quotes(Csv *csv, Error *error);
