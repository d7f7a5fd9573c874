/* Which columns of a table hold dates, for data/csv/table_profile.h. */
#pragma once

#include "data/csv/dates.h"

typedef struct {
    /* Nearly all its cells are dates or times. Numbers count if their form or the column's name shows that,
     * as with 20240131, or with seconds since 1970 under "created_at"; but not those of the target. */
    bool is_dates;
    /* It is, or `as: time` could read its numbers, such as years. The rest is of either. */
    bool may_be_dates;
    const Error *error;      /* the first that reading it would meet, such as an unclear order; or NULL */
    double first, last;      /* in days since 1970 */
    TimePrecision precision; /* the finest */
    bool has_times;          /* of day, other than one for all */
    double first_clock;      /* the first row's time of day, from 0 to 1 */
    bool lacks_dates;        /* it has times of day alone */
} DateProfile;

/* Sets the first two members. */
DateProfile guess_date_profile(CsvDates *dates, int column, const char *folded_name, bool is_target);

/* Takes in the current row. Gives its days since 1970; NaN for a gap or an error. */
double add_to_date_profile(Arena *arena, CsvDates *dates, int column, DateProfile *profile);
