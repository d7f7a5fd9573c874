#include "data/dates/calendar.h"

#include <math.h>

/* Counted from the 1st of March, a leap day ends its year, and every five months have 153 days. */
enum { DAYS_IN_400_YEARS = 146097, DAYS_FROM_MARCH_0_TO_1970 = 719468 };

static int64_t divide_down(int64_t value, int64_t divisor)
{
    return value / divisor - (value % divisor < 0);
}

static int64_t days_before_march_of(int64_t year)
{
    return 365 * year + divide_down(year, 4) - divide_down(year, 100) + divide_down(year, 400);
}

int64_t days_from_calendar(CalendarDay date)
{
    int months = (date.month + 9) % 12;
    return days_before_march_of(date.year - (date.month < 3)) + (153 * months + 2) / 5 + date.day - 1 -
           DAYS_FROM_MARCH_0_TO_1970;
}

CalendarDay calendar_from_days(int64_t days)
{
    days += DAYS_FROM_MARCH_0_TO_1970;
    int64_t year = divide_down(400 * days, DAYS_IN_400_YEARS) + 1;
    while (days_before_march_of(year) > days)
        year--;
    int rest = (int)(days - days_before_march_of(year)), months = (5 * rest + 2) / 153;
    return (CalendarDay){(int)year + (months >= 10), (months + 2) % 12 + 1,
                         rest - (153 * months + 2) / 5 + 1};
}

int days_in_month(int year, int month)
{
    if (month == 2)
        return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) ? 29 : 28;
    return month == 4 || month == 6 || month == 9 || month == 11 ? 30 : 31;
}

int weekday_of(int64_t days)
{
    return (int)(days + 3 - 7 * divide_down(days + 3, 7));
}

static int64_t new_year(int year)
{
    return days_from_calendar((CalendarDay){year, 1, 1});
}

static double phase_in_year(int64_t day, double clock)
{
    int year = calendar_from_days(day).year;
    return ((double)(day - new_year(year)) + clock / SECONDS_PER_DAY) /
           (double)(new_year(year + 1) - new_year(year));
}

double time_part(CellPart part, double seconds)
{
    int64_t day = divide_down((int64_t)floor(seconds), SECONDS_PER_DAY);
    double clock = seconds - (double)(day * SECONDS_PER_DAY);
    switch (part) {
    case CELL_TIME_OF_DAY: return clock / SECONDS_PER_DAY;
    case CELL_TIME_OF_YEAR: return phase_in_year(day, clock);
    case CELL_HOUR: return fmin(floor(clock / 3600), 23);
    case CELL_WEEKDAY: return weekday_of(day);
    case CELL_DAY: return calendar_from_days(day).day - 1;
    case CELL_MONTH: return calendar_from_days(day).month - 1;
    default: return seconds / SECONDS_PER_DAY;
    }
}

/* A week belongs to the year that has its Thursday. */
static Label format_week(int64_t day)
{
    int64_t thursday = day - weekday_of(day) + 3;
    int year = calendar_from_days(thursday).year;
    return label_printf("%04d-W%02d", year, (int)(thursday - new_year(year)) / 7 + 1);
}

static Label format_seconds(int64_t microseconds)
{
    int whole = (int)(microseconds / 1000000), fraction = (int)(microseconds % 1000000);
    if (!fraction)
        return label_printf(":%02d", whole);
    return fraction % 1000 ? label_printf(":%02d.%06d", whole, fraction)
                           : label_printf(":%02d.%03d", whole, fraction / 1000);
}

Label format_time(double seconds, TimePrecision precision)
{
    int64_t microseconds = llround(seconds * 1e6), minutes = divide_down(microseconds, 60000000);
    int64_t day = divide_down(minutes, 1440);
    int clock = (int)(minutes - day * 1440);
    CalendarDay date = calendar_from_days(day);
    switch (precision) {
    case TIME_IN_YEARS: return label_printf("%04d", date.year);
    case TIME_IN_QUARTERS: return label_printf("%04d-Q%d", date.year, (date.month + 2) / 3);
    case TIME_IN_MONTHS: return label_printf("%04d-%02d", date.year, date.month);
    case TIME_IN_WEEKS: return format_week(day);
    case TIME_IN_DAYS: return label_printf("%04d-%02d-%02d", date.year, date.month, date.day);
    default:
        return label_printf(
            "%04d-%02d-%02d %02d:%02d%s", date.year, date.month, date.day, clock / 60, clock % 60,
            precision == TIME_IN_SECONDS ? format_seconds(microseconds - minutes * 60000000).text : "");
    }
}
