/* What a run of a table's rows adds up to, and how well another row matches that. */
#pragma once

#include "data/csv/scan.h"

typedef struct {
    int64_t line;
    Cell *cells;     /* for each column */
    double *numbers; /* for each column; NaN where there is none */
    int label;       /* the column that has a word such as "Total", or NONE */
} TalliedRow;

typedef struct {
    int64_t filled, count; /* cells, and numbers */
    double sum, squares, lowest, highest;
    bool has_fractions;
} ColumnTally;

typedef struct {
    int width;
    ColumnTally *columns;
    int64_t rows;
} Tally;

/* How many of a row's cells say what. */
typedef struct {
    int sums;    /* equal to the sum */
    int telling; /* those of them that chance would not give */
    int means;
    int weak_means; /* equal to the mean, as a whole number or a constant easily is */
    int others;
    int beyond;    /* outside the rows' range */
    int large;     /* far outside it, and half the sum or more */
    int holes;     /* empty where none of the rows is */
    double chance; /* roughly, of a sample that matches the sums so closely */
} Evidence;

void tally_add(Tally *tally, const TalliedRow *row);
void tally_clear(Tally *tally);

/* Much quicker than tally_weigh. */
bool tally_matches_a_sum(const Tally *tally, const TalliedRow *row);
Evidence tally_weigh(const Tally *tally, const TalliedRow *row);

/* Whether half of the row's numbers or more lie far outside the tally's. */
bool tally_is_dwarfed(const Tally *tally, const TalliedRow *row);
/* Whether more rows cannot bring the sums to the row's numbers, since most have passed them or none can tell.
 */
bool tally_has_passed(const Tally *tally, const TalliedRow *row);
/* Whether the row is so large that it may sum up the tally's rows and more. It may be one of them. */
bool tally_may_be_summed_by(const Tally *tally, const TalliedRow *row);
/* Whether `a` is larger than `b` in most columns, and so likelier to be a sum. */
bool tally_ranks_higher(const Tally *tally, const TalliedRow *a, const TalliedRow *b);
