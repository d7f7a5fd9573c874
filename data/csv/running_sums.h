/* Column sums over consecutive rows of a table, and how well another row matches them. For
 * data/csv/totals.c. */
#pragma once

#include "data/csv/scan.h"

typedef struct {
    int64_t line;
    Cell *cells;     /* for each column */
    double *numbers; /* for each column; NaN where there is none */
    int label;       /* the column that has a word such as "Total", or NONE */
} ParsedRow;

typedef struct {
    int64_t filled, count; /* cells, and numbers */
    double sum, squares, lowest, highest;
    bool has_fractions;
} ColumnSums;

typedef struct {
    int width;
    ColumnSums *columns;
    int64_t rows;
} RunningSums;

/* Counts of a row's cells, by how they compare with the running sums. */
typedef struct {
    int sums;        /* equal to the sum */
    int strong_sums; /* those of them that chance would not give */
    int means;
    int weak_means; /* equal to the mean, as a whole number or a constant easily is */
    int others;
    int out_of_range; /* outside the rows' range */
    int large;        /* far outside it, and half the sum or more */
    int gaps;         /* empty where none of the rows is */
    double chance;    /* roughly, the probability that a sample matches the sums so closely */
} SumMatches;

void sums_add(RunningSums *sums, const ParsedRow *row);
void sums_clear(RunningSums *sums);

/* Much quicker than sums_count_matches. */
bool sums_match_any(const RunningSums *sums, const ParsedRow *row);
SumMatches sums_count_matches(const RunningSums *sums, const ParsedRow *row);

/* Whether half of the row's numbers or more lie far outside the summed rows' range. */
bool sums_row_is_outlier(const RunningSums *sums, const ParsedRow *row);
/* Whether more rows cannot bring the sums to the row's numbers, since most are past them or none is
 * monotonic.
 */
bool sums_exceed_row(const RunningSums *sums, const ParsedRow *row);
/* Whether the row is so large that it may be the total of the summed rows and more. It may be one of them. */
bool sums_row_may_be_total(const RunningSums *sums, const ParsedRow *row);
/* Whether `a` is larger than `b` in most columns, and so likelier to be a sum. */
bool sums_row_is_larger(const RunningSums *sums, const ParsedRow *a, const ParsedRow *b);
