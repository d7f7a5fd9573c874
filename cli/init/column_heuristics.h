/* What a column's values say about its part in a table, whatever it is called. */
#pragma once

#include "data/csv/table_profile.h"

/* Why a column of numbers is taken for ids; NULL if it is not. */
const char *evidence_of_ids(const TableProfile *profile, const ColumnProfile *column);

/* Whole numbers that no two rows share. Spread thinly, ids and measurements both are. */
bool has_distinct_integers(const TableProfile *profile, const ColumnProfile *column);

/* For a column of a few whole numbers: whether they are spread like counts rather than like classes. */
bool tails_off_like_counts(const TableProfile *profile, const ColumnProfile *column);

/* Of the rows, that have the column's most frequent value. */
double commonest_share(const TableProfile *profile, const ColumnProfile *column);

/* Whether rows that are alike in this column nearly always have the same target, or nearly the same amount.
 */
bool column_leaks_target(const TableProfile *profile, const ColumnProfile *column, bool is_classifier);
