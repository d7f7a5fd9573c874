/* What the cells of each column show about how its dates are written. It depends on the file alone. */
#pragma once

#include "data/csv/csv.h"
#include "data/dates/parse.h"
#include "data/dates/zones.h"

/* The first cell of some kind, and how many there are. */
typedef struct {
    int64_t count, line;
    Cell cell;
} DateWitness;

typedef struct {
    int64_t cells;  /* that are not missing; the survey leaves a column early if few of them are dates */
    int64_t dates;  /* that can be read in some way, and are no plain numbers */
    int64_t remote; /* those that lie centuries from now */
    bool has_times; /* other than midnight */
    TimeZones zones;

    /* Of those like 03/04/2025: */
    int64_t ordered;
    DateWitness ambiguous;          /* they are two different days */
    int64_t year_first;             /* they could also start with the year */
    DateWitness only[READ_YMD + 1]; /* one order fits */
    char separator;
    bool mixes_separators;
    bool has_value[2][100]; /* in the first and the last of three short numbers */

    /* Of those that have one reading: */
    int64_t whole_dates, swappable;    /* the latter have a day that could be a month */
    int64_t month_changes, next_years; /* from one like Mar-24 to the next; the latter keep the month */

    DateWitness short_years,
        late_years;          /* with two digits; the latter in the last twenty that can have them */
    DateWitness early_years; /* in the first twenty, or before */
    int64_t terse;           /* with a short year, and like a version or a code: 3.9.13, 4-8-15, OUT-12 */
    unsigned terse_months;   /* a bit for each month that those of the last kind name */

    /* Of plain numbers: */
    int64_t numbers, votes[READING_COUNT], fits[READING_COUNT];
    int64_t whole_minutes, recent; /* in the unit that they suggest; the latter from 1995 to 2039 */
    TimePrecision digits_precision;
} DateSurvey;

/* One for each column, in the table's arena. Reads the whole table, and leaves its errors to csv_next. */
const DateSurvey *survey_dates(Csv *csv);

/* Of a column's numbers: what most of them suggest. READ_AS_IS if nothing, or if most cells are no numbers.
 */
DateReading likeliest_unit(const DateSurvey *survey);

/* Whether a column of this unit may have the number. Only a whole day passes in a size that suggests another.
 */
bool number_fits_reading(const WrittenDate *number, DateReading reading, Moment *moment);
