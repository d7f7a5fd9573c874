/* What `dfrun init table` makes of a table: numbers are standardized, categories embedded, and the rest left
 * out with a reason. */
#pragma once

#include "cli/init/init.h"
#include "data/csv/table_profile.h"

typedef enum { USE_NUMBER, USE_SKEWED, USE_CATEGORY, USE_NONE } Use;

/* It lives in the starter's arena. */
typedef struct {
    Starter *starter;
    const char *source_keys; /* to stand beside `csv`, each after a comma */
    TableProfile profile;
    const ColumnProfile *target;
    bool is_classifier;
    double rare_share;    /* of the rows, those outside the commonest class; 1 for amounts */
    bool is_lopsided;     /* a few rows carry most of the target: rare events, or skewed amounts */
    bool has_log_link;    /* for such amounts, if none is negative */
    Use *uses;            /* for each column */
    const char **reasons; /* for each that is not used */
    bool *gives_away;     /* for each: it alone tells the target */
} Design;

/* Reads the whole table. */
bool design_table(Starter *starter, Design *design, Error *error);

int64_t filled_cells(const ColumnProfile *column);
