/* What each column of a table holds, for choosing how a model should read it. */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "graph/data.h"

typedef struct {
    const char *name;
    bool has_namesake;
    int64_t missing, numbers, words; /* cells of each kind */
    StringVec distinct;              /* in the order of their first rows */
    bool is_varied;                  /* it has too many to list them all */
    Label first_word;                /* quoted */
    int64_t first_word_line;
    const Error *number_error; /* the first that reading it as numbers would meet, or NULL */

    /* Of the numbers: */
    double lowest, highest, mean, deviation, skew;
    bool is_whole;
    bool is_rising;         /* each is above the one before */
    bool has_leading_zeros; /* as codes do: 007 */
} ColumnProfile;

typedef struct {
    int64_t rows;
    VEC(ColumnProfile) columns;
    int target; /* the column of that name, or NONE */
} TableProfile;

/* `target` may be NULL. Reads the whole file; fails as io/csv.h does. */
bool profile_table(Arena *arena, const SourceSpec *source, const char *target, const Notes *notes,
                   TableProfile *profile, Error *error);
