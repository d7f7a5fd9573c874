/* How far apart the steps of a series are, and the arithmetic of times on such a grid. */
#pragma once

#include "data/dates/calendar.h"

typedef enum {
    UNIT_SECOND,
    UNIT_MINUTE,
    UNIT_HOUR,
    UNIT_DAY,
    UNIT_BUSINESS_DAY, /* Monday to Friday */
    UNIT_WEEK,
    UNIT_MONTH,
    UNIT_QUARTER,
    UNIT_YEAR,
    UNIT_NUMBER, /* the times are whole numbers, which a Moment holds as its seconds */
} TimeUnit;

typedef struct {
    TimeUnit unit;
    int64_t count; /* 0: not known */
} Frequency;

/* "15 minutes", "1 business day", "day" or "5 steps". */
bool frequency_parse(const char *text, Frequency *frequency, Error *error);
/* So many steps, in words; one step is a text that frequency_parse reads. */
Label format_steps(Frequency frequency, int64_t steps);
/* About how long a step is; 0 for numbers. */
double frequency_seconds(Frequency frequency);

/* Two neighbouring times of one series; the second is later. */
typedef struct {
    const Moment *from, *to;
} Interval;

/* Needs one interval or more. It is what most of them suggest, so some may be off its grid. */
Frequency frequency_learn(const Interval *intervals, int64_t count, bool are_numbers);

/* Which day stands for a month. */
typedef enum { SAME_DAY, LAST_DAY, FIRST_WEEKDAY, LAST_WEEKDAY } MonthDay;

/* What a table's days have in common. Starts zeroed. */
typedef struct {
    int earliest, latest; /* days of the month */
    int64_t count, last_days, weekend_days;
    int64_t late_mondays,
        early_fridays; /* that follow a month's first day, or precede its last, by a weekend */
} DayTally;

void day_tally_add(DayTally *tally, Moment moment);
MonthDay day_tally_month_day(DayTally tally);

/* In steps from some fixed time; NaN for a weekend among business days. From a day up, the time of day plays
 * no part, and from a month up neither does the day. */
double frequency_position(Frequency frequency, Moment moment);
/* `day` matters from a month up. */
Moment frequency_advance(Frequency frequency, Moment moment, int64_t steps, MonthDay day);
