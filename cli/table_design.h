/* What `dfrun init table` makes of a table: numbers are standardized, categories embedded, and the rest left
 * out with a reason. */
#pragma once

#include "cli/init.h"
#include "io/table_profile.h"

typedef enum { USE_NUMBER, USE_SKEWED, USE_CATEGORY, USE_NONE } Use;

/* It lives in the starter's arena. */
typedef struct {
    Starter *starter;
    const char *source_keys; /* to stand beside `csv`, each after a comma */
    TableProfile profile;
    const ColumnProfile *target;
    bool is_classifier;
    Use *uses;            /* for each column */
    const char **reasons; /* for each that is not used */
} Design;

/* Reads the whole table. */
bool design_table(Starter *starter, Design *design, Error *error);

int64_t filled_cells(const ColumnProfile *column);
/* Amounts that span orders of magnitude. */
bool is_skewed(const ColumnProfile *column);
