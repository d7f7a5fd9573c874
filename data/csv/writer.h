/* Building CSV rows that any spreadsheet opens safely. Each function appends a cell and a comma. */
#pragma once

#include "base/text.h"

/* Quoted where need be. Text that a spreadsheet would run as a formula gets an apostrophe before it. */
void csv_put_text(Text *row, const char *text);
void csv_put_number(Text *row, double number, int digits);
/* After at least one cell. */
void csv_end_row(Text *row);
