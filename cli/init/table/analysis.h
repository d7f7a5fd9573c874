/* Infers the task and the features for `dfrun init table`: numbers are standardized, categories embedded, and
 * the rest left out with a reason. */
#pragma once

#include "cli/init/init.h"
#include "data/csv/table_profile.h"

typedef enum { FEATURE_NUMERIC, FEATURE_SKEWED, FEATURE_CATEGORICAL, FEATURE_UNUSED } FeatureKind;

/* It lives in the scaffold's arena. */
typedef struct {
    Scaffold *scaffold;
    const char *source_keys; /* to stand beside `csv`, each after a comma */
    SourceSpec source;
    TableProfile profile;
    const ColumnProfile *target;
    bool is_classifier;
    double rare_share;          /* of the rows, those outside the commonest class; 1 for amounts */
    bool is_imbalanced;         /* a few rows carry most of the target: rare events, or skewed amounts */
    bool has_log_link;          /* for such amounts, if none is negative */
    FeatureKind *feature_kinds; /* for each column */
    const char **reasons;       /* for each that is not used */
    bool *leaks_target;         /* for each: it alone predicts the target */
} TableAnalysis;

/* Reads the whole table. */
bool analyse_table(Scaffold *scaffold, TableAnalysis *analysis, Error *error);
/* Only the target and the task. Without --target, `target` stays NULL and nothing is read. */
bool analyse_target(Scaffold *scaffold, TableAnalysis *analysis, Error *error);

/* table.c. Appends the target's input, and returns its name, which is none of `reserved`. That ends with
 * NULL. */
const char *write_target_input(const TableAnalysis *analysis, const char *const *reserved);

int64_t filled_cells(const ColumnProfile *column);
