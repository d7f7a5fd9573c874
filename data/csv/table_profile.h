/* What each column of a table holds, for choosing how a model should read it. */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "data/csv/dates/profile.h"
#include "graph/data.h"

typedef struct {
    const char *name;
    bool has_duplicate_name;
    int64_t missing, numbers, words; /* cells of each kind */
    StringVec distinct;              /* in the order of their first rows */
    bool is_varied;                  /* it has too many to list them all */
    Label first_word;                /* quoted */
    int64_t first_word_line;
    const Error *number_error; /* the first that reading it as numbers would meet, or NULL */
    bool has_infinity;         /* that error is about an infinity */
    bool may_hold_lists;       /* such as 2,12 */
    DateProfile dates;
    /* [sampled_rows]: a cell's number, or under `is_dates` its days since 1970; -infinity for a gap; and for
     * anything else a hash of its text. */
    double *sample;
    int64_t runs; /* of rows that follow each other with one such value */

    /* Of the numbers, or under `is_dates` of the days: */
    double lowest, highest, mean, deviation, skew;
    bool is_whole;
    int64_t rises, falls;   /* from each to the next */
    bool is_monotonic;      /* each is above the one before, or each below */
    double step_variation;  /* from each to the next: the deviation over the mean */
    bool has_leading_zeros; /* as codes do: 007 */
} ColumnProfile;

typedef struct {
    int64_t rows;     /* those that have a target; no others are looked at */
    int sampled_rows; /* drawn from them at random */
    VEC(ColumnProfile) columns;
    int target;
    int64_t rows_without_target;
    Label first_gap_word; /* that stands for no target, quoted; or empty */
    bool na_is_class;     /* of the target */
    /* Rows taken to have no target, though nothing shows that NA marks the file's gaps. */
    int64_t doubtful_nas;
} TableProfile;

/* A NULL `target` is the last column that has a name. Reads the whole file; fails as data/csv/csv.h does. */
bool profile_table(Arena *arena, const SourceSpec *source, const char *target, const Notes *notes,
                   TableProfile *profile, Error *error);
