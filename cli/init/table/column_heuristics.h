/* Heuristics that tell ids, codes, counts, groups and target leakage from a column's values. */
#pragma once

#include "data/csv/table_profile.h"

enum { FEWEST_CELLS = 5, MOST_NUMBERED_CLASSES = 20 };
#define DAYS_PER_YEAR 365.25

int64_t filled_cells(const ColumnProfile *column);
/* A few words among numbers are typos, and no reason to take every number for a name. */
bool has_stray_words(const ColumnProfile *column);
/* Often enough to learn something of each. */
bool repeats_values(const ColumnProfile *column);
bool is_named_as_id(Arena *arena, const char *name);
bool holds_years(const ColumnProfile *column);
/* The share of its changes from row to row that go the commoner way: 1 if it is sorted, and 0.5 if shuffled.
 */
double orderliness(const ColumnProfile *column);
/* For a column of dates: they span a generation, in no order, and so do not tell when the rows came to be. */
bool may_be_dates_of_birth(const ColumnProfile *column);

/* Why recurring whole numbers are taken for names rather than amounts; NULL if they are not. */
const char *evidence_of_codes(const TableProfile *profile, const ColumnProfile *column, bool is_classifier);

/* How the target's level has moved with time. A broken trend has turned on the way, or ended. */
typedef enum { COURSE_UNCLEAR, COURSE_STEADY, COURSE_BROKEN } Course;
/* `by_years` compares whole years, in which the seasons cancel. */
Course follow_target(const TableProfile *profile, const ColumnProfile *times, bool is_classifier,
                     bool by_years);
/* The target swings from month to month, and ends near where it was a year before, as a season does. */
bool returns_within_year(const TableProfile *profile, const ColumnProfile *dates, bool is_classifier);

/* Marks the columns whose value is the same for rows that share one of `groups`, and differs otherwise, as a
 * patient's age does. Returns their count. */
int find_group_traits(const TableProfile *profile, const ColumnProfile *groups, bool *is_trait);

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
