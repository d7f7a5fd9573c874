/* The Gregorian calendar, also before 1582, and without leap seconds. Times count from the start of 1970. */
#pragma once

#include "graph/input.h"

enum { SECONDS_PER_DAY = 86400 };

/* The smallest unit that a time names. It stands for that unit's start. */
typedef enum {
    TIME_IN_YEARS,
    TIME_IN_QUARTERS,
    TIME_IN_MONTHS,
    TIME_IN_WEEKS,
    TIME_IN_DAYS,
    TIME_IN_MINUTES,
    TIME_IN_SECONDS,
} TimePrecision;

typedef struct {
    double seconds; /* on the clock that the text shows */
    TimePrecision precision;
    bool lacks_date; /* a time of day alone, which lies in the first day */
    bool has_offset;
    int offset; /* seconds ahead of UTC */
} Moment;

/* In UTC if it has an offset, else as written. */
static inline double moment_seconds(Moment moment)
{
    return moment.seconds - moment.offset;
}

static inline double moment_days(Moment moment)
{
    return moment_seconds(moment) / SECONDS_PER_DAY;
}

/* Months and days count from 1. */
typedef struct {
    int year, month, day;
} CalendarDay;

int days_in_month(int year, int month);
int64_t days_from_calendar(CalendarDay date);
CalendarDay calendar_from_days(int64_t days);
/* From 0 for Monday. */
int weekday_of(int64_t days);

/* What an input with this `as` gets of a time: a float, or a class's number. */
double time_part(CellPart part, double seconds);

/* As ISO 8601 does, but for quarters: 2024, 2024-Q1, 2024-03, 2024-W05, 2024-03-31, 2024-03-31 14:30. Seconds
 * have a fraction if there is one, down to microseconds. */
Label format_time(double seconds, TimePrecision precision);
