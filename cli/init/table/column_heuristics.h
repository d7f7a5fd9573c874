/* Heuristics that tell ids, counts and target leakage from a column's values, whatever its name. */
#pragma once

#include "data/csv/table_profile.h"

/* Why a column of numbers is taken for ids; NULL if it is not. */
const char *evidence_of_ids(const TableProfile *profile, const ColumnProfile *column);

/* Whole numbers that no two rows share. Over a wide range, that holds for measurements as well as for ids. */
bool has_distinct_integers(const TableProfile *profile, const ColumnProfile *column);

/* For a column of a few whole numbers: whether they are spread like counts rather than like classes. */
bool tails_off_like_counts(const TableProfile *profile, const ColumnProfile *column);

/* The fraction of the rows that have the column's mode. */
double commonest_share(const TableProfile *profile, const ColumnProfile *column);

/* Target leakage: rows that are alike in this column nearly always have the same class, or nearly the same
 * amount. */
bool column_leaks_target(const TableProfile *profile, const ColumnProfile *column, bool is_classifier);
