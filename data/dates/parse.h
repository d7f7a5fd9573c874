/* One date or time, as people and their programs write it (docs/dates.md). Some texts can be read in several
 * ways, which only their column can choose from; so they are parsed first, and read afterwards. */
#pragma once

#include "data/dates/calendar.h"

/* Those from FIRST_SHORT_YEAR on, for a century, may have two digits. */
enum { FIRST_SHORT_YEAR = 1950 };

static inline int full_year(int short_year)
{
    return FIRST_SHORT_YEAR + (short_year + 100 - FIRST_SHORT_YEAR % 100) % 100;
}

#define NO_DATE "is no date or time"
#define NO_SUCH_DAY "the calendar does not have"
#define NO_SUCH_TIME "the clock does not have"

typedef enum {
    /* Of three numbers, as in 03/04/25: the values of DateOrder. */
    READ_AS_IS = DATE_ORDER_UNKNOWN,
    READ_DMY = DATE_ORDER_DMY,
    READ_MDY = DATE_ORDER_MDY,
    READ_YMD = DATE_ORDER_YMD,
    /* Of one number: */
    READ_DIGITS, /* 2024, 202401, 20240131, and so on down to seconds */
    READ_SERIAL, /* a spreadsheet's days */
    READ_SECONDS,
    READ_MILLISECONDS,
    READ_MICROSECONDS,
    READ_NANOSECONDS,
    READING_COUNT,
} DateReading;

typedef enum { DATE_PLAIN, DATE_NEEDS_ORDER, DATE_NUMBER } DateKind;

typedef struct {
    DateKind kind;
    const char *problem; /* if it is no date in any reading: what is wrong, to follow "which"; else NULL */
    bool has_form;       /* it is written as dates are, even if it has a problem */
    CalendarDay date;    /* of a plain one. Under DATE_NEEDS_ORDER, `fields` has the numbers as they stand */
    int fields[3];
    char separator;
    bool has_short_year;
    int weekday; /* that it names, or NONE */
    double number;
    Moment clock; /* all but the date */
} WrittenDate;

WrittenDate parse_date(const char *text, size_t size);

/* NULL; or else why it cannot be read that way, as in `problem`. A plain date ignores the reading. */
const char *read_date(const WrittenDate *written, DateReading reading, Moment *moment);

/* What the size and the digits of a number suggest; READ_AS_IS if nothing. */
DateReading likeliest_reading(const WrittenDate *number);
