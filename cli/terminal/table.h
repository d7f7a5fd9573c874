/* Text in aligned columns. */
#pragma once

#include "base/text.h"
#include "base/vec.h"

/* Start as (Table){.alignments = "llr"}: a letter for each column, left or right. */
typedef struct {
    const char *alignments;
    Arena arena;
    StringVec cells; /* row by row */
} Table;

/* Adds the next cell. */
void table_add(Table *table, const char *format, ...) PRINTF_LIKE(2, 3);
/* Adds a cell for each part of "name|op|output". */
void table_add_titles(Table *table, const char *titles);
/* Appends the table to `out`, and frees it. */
void table_finish(Table *table, Text *out);
