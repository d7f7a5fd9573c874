#include "data/series/frequency.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Each unit is a count of seconds, days or months: whichever is not 0. */
static const struct {
    const char *name;
    int seconds, days, months;
} units[] = {
    [UNIT_SECOND] = {"second", .seconds = 1},
    [UNIT_MINUTE] = {"minute", .seconds = 60},
    [UNIT_HOUR] = {"hour", .seconds = 3600},
    [UNIT_DAY] = {"day", .days = 1},
    [UNIT_BUSINESS_DAY] = {"business day", .days = 1},
    [UNIT_WEEK] = {"week", .days = 7},
    [UNIT_MONTH] = {"month", .months = 1},
    [UNIT_QUARTER] = {"quarter", .months = 3},
    [UNIT_YEAR] = {"year", .months = 12},
    [UNIT_NUMBER] = {"step", .seconds = 1},
};

/* 1970 began on a Thursday. */
enum { DAYS_SINCE_MONDAY = 3, WORKDAYS = 5, LARGEST_COUNT = 1000000000 };

bool frequency_parse(const char *text, Frequency *frequency, Error *error)
{
    char *name;
    int64_t count = strtoll(text, &name, 10);
    count = name == text ? 1 : count;
    name += strspn(name, " ");
    for (int unit = 0; unit < COUNT_OF(units) && count >= 1 && count <= LARGEST_COUNT; unit++) {
        size_t length = strlen(units[unit].name);
        if (!strncmp(name, units[unit].name, length) && (!name[length] || !strcmp(name + length, "s"))) {
            *frequency = (Frequency){(TimeUnit)unit, count};
            return true;
        }
    }
    return fail(
        error, STATUS_USAGE,
        "'frequency' cannot be '%.80s'; write a count of seconds, minutes, hours, days, business days, "
        "weeks, months, quarters, years or steps, as in `15 minutes`",
        text);
}

Label format_steps(Frequency frequency, int64_t steps)
{
    frequency.count *= steps;
    if (frequency.unit == UNIT_MINUTE && frequency.count % 60 == 0)
        frequency = (Frequency){UNIT_HOUR, frequency.count / 60};
    return label_printf("%lld %s%s", (long long)frequency.count, units[frequency.unit].name,
                        plural(frequency.count));
}

double frequency_seconds(Frequency frequency)
{
    const double days_in_a_month = 365.25 / 12;
    double days = units[frequency.unit].days + units[frequency.unit].months * days_in_a_month;
    return frequency.unit == UNIT_NUMBER
               ? 0
               : (double)frequency.count * (units[frequency.unit].seconds + days * SECONDS_PER_DAY);
}

static int64_t day_of(Moment moment)
{
    return (int64_t)floor(moment.seconds / SECONDS_PER_DAY);
}

static int64_t month_of(Moment moment)
{
    CalendarDay date = calendar_from_days(day_of(moment));
    return (int64_t)date.year * 12 + date.month - 1;
}

static int64_t floor_divide(int64_t value, int64_t divisor)
{
    return value / divisor - (value % divisor < 0);
}

static int64_t business_day_of(int64_t day)
{
    return floor_divide(day + DAYS_SINCE_MONDAY, 7) * WORKDAYS + weekday_of(day);
}

double frequency_position(Frequency frequency, Moment moment)
{
    double count = (double)frequency.count;
    if (units[frequency.unit].seconds)
        return moment_seconds(moment) / (count * units[frequency.unit].seconds);
    int64_t day = day_of(moment);
    if (frequency.unit == UNIT_BUSINESS_DAY)
        return weekday_of(day) < WORKDAYS ? (double)business_day_of(day) / count : NAN;
    return units[frequency.unit].days ? (double)day / (count * units[frequency.unit].days)
                                      : (double)month_of(moment) / (count * units[frequency.unit].months);
}

void day_tally_add(DayTally *tally, Moment moment)
{
    CalendarDay date = calendar_from_days(day_of(moment));
    int weekday = weekday_of(day_of(moment)), days_left = days_in_month(date.year, date.month) - date.day;
    tally->earliest = tally->count++ ? (int)min_i64(tally->earliest, date.day) : date.day;
    tally->latest = (int)max_i64(tally->latest, date.day);
    tally->last_days += date.day > 28 && !days_left;
    tally->weekend_days += weekday >= WORKDAYS;
    tally->late_mondays += weekday == 0 && (date.day == 2 || date.day == 3);
    tally->early_fridays += weekday == WORKDAYS - 1 && (days_left == 1 || days_left == 2);
}

/* Holidays move a few days further. */
MonthDay day_tally_month_day(DayTally tally)
{
    enum { FIRST_WEEK = 5, LAST_WEEK = 25 };
    if (tally.earliest == 1 && tally.latest <= FIRST_WEEK && tally.late_mondays && !tally.weekend_days)
        return FIRST_WEEKDAY;
    if (tally.earliest < LAST_WEEK || !tally.last_days)
        return SAME_DAY;
    return tally.early_fridays && !tally.weekend_days ? LAST_WEEKDAY : LAST_DAY;
}

static int64_t advance_day(Frequency frequency, Moment moment, int64_t units_ahead, MonthDay month_day)
{
    int64_t day = day_of(moment);
    if (frequency.unit == UNIT_BUSINESS_DAY) {
        int64_t business_day = business_day_of(day) + units_ahead,
                week = floor_divide(business_day, WORKDAYS);
        return week * 7 + (business_day - week * WORKDAYS) - DAYS_SINCE_MONDAY;
    }
    if (units[frequency.unit].days)
        return day + units_ahead * units[frequency.unit].days;
    int64_t month = month_of(moment) + units_ahead * units[frequency.unit].months,
            year = floor_divide(month, 12);
    CalendarDay date = {(int)year, (int)(month - year * 12) + 1};
    date.day = days_in_month(date.year, date.month);
    if (month_day == SAME_DAY)
        date.day = (int)min_i64(date.day, calendar_from_days(day).day);
    else if (month_day == FIRST_WEEKDAY)
        date.day = 1;
    day = days_from_calendar(date);
    while (month_day >= FIRST_WEEKDAY && weekday_of(day) >= WORKDAYS)
        day += month_day == FIRST_WEEKDAY ? 1 : -1;
    return day;
}

Moment frequency_advance(Frequency frequency, Moment moment, int64_t steps, MonthDay day)
{
    int64_t ahead = steps * frequency.count;
    if (units[frequency.unit].seconds)
        moment.seconds += (double)ahead * units[frequency.unit].seconds;
    else
        moment.seconds +=
            (double)(advance_day(frequency, moment, ahead, day) - day_of(moment)) * SECONDS_PER_DAY;
    return moment;
}

/* Of the intervals' lengths in one unit, leaving out those of 0. */
typedef struct {
    int64_t median, divisor; /* the last is their greatest common one */
    bool is_divisor_common;  /* as a length; else it comes from a few stray times */
} Lengths;

static int64_t greatest_common_divisor(int64_t a, int64_t b)
{
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static Lengths measure_lengths(const Interval *intervals, int64_t count, TimeUnit unit)
{
    enum { RAREST = 25 };
    double *lengths = allocate((size_t)count, sizeof *lengths);
    int64_t kept = 0, divisor = 0, equal = 0;
    for (const Interval *interval = intervals; interval < intervals + count; interval++) {
        Frequency one = {unit, 1};
        lengths[kept] =
            round(frequency_position(one, *interval->to) - frequency_position(one, *interval->from));
        if (lengths[kept] > 0)
            divisor = greatest_common_divisor(divisor, (int64_t)lengths[kept++]);
    }
    qsort(lengths, (size_t)kept, sizeof *lengths, compare_doubles);
    while (equal < kept && (int64_t)lengths[equal] == divisor)
        equal++;
    Lengths result = {1, 1, true};
    if (kept)
        result = (Lengths){(int64_t)lengths[(kept - 1) / 2], divisor, equal * RAREST >= kept};
    free(lengths);
    return result;
}

/* In the largest unit up to `last` that divides it. */
static Frequency simplify(Frequency frequency, TimeUnit last)
{
    Frequency best = frequency;
    for (TimeUnit unit = frequency.unit + 1; unit <= last; unit++) {
        int size = units[unit].seconds + units[unit].days + units[unit].months;
        if (unit != UNIT_BUSINESS_DAY && frequency.count % size == 0)
            best = (Frequency){unit, frequency.count / size};
    }
    return best;
}

/* A logger's times wobble around a round interval. */
static int64_t nearest_round_seconds(int64_t seconds)
{
    static const int round_counts[] = {1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 30};
    int64_t best = seconds, least_error = seconds / 10 + 1;
    for (TimeUnit unit = UNIT_SECOND; unit <= UNIT_HOUR; unit++) {
        for (int k = 0; k < COUNT_OF(round_counts); k++) {
            int64_t length = (int64_t)round_counts[k] * units[unit].seconds;
            if (llabs(length - seconds) < least_error) {
                least_error = llabs(length - seconds);
                best = length;
            }
        }
    }
    return best;
}

static bool is_month_end(CalendarDay date)
{
    return date.day == days_in_month(date.year, date.month);
}

static bool keep_day_of_month(const Interval *intervals, int64_t count)
{
    for (const Interval *interval = intervals; interval < intervals + count; interval++) {
        CalendarDay from = calendar_from_days(day_of(*interval->from));
        CalendarDay to = calendar_from_days(day_of(*interval->to));
        if (from.day != to.day && !(is_month_end(from) && is_month_end(to)))
            return false;
    }
    return true;
}

static bool skip_weekends(const Interval *intervals, int64_t count)
{
    enum { FEWEST_WEEKENDS = 2 };
    int64_t weekends = 0;
    for (const Interval *interval = intervals; interval < intervals + count; interval++) {
        int64_t from = day_of(*interval->from), to = day_of(*interval->to);
        if (weekday_of(from) >= WORKDAYS || weekday_of(to) >= WORKDAYS)
            return false;
        weekends += to - from + weekday_of(from) >= 7;
    }
    return weekends >= FEWEST_WEEKENDS;
}

Frequency frequency_learn(const Interval *intervals, int64_t count, bool are_numbers)
{
    enum { NEARLY_A_DAY = 20 * 3600, NEARLY_A_MONTH = 25, FOUR_WEEKS = 28 };
    Lengths seconds = measure_lengths(intervals, count, UNIT_SECOND);
    if (are_numbers)
        return (Frequency){UNIT_NUMBER, min_i64(seconds.divisor, LARGEST_COUNT)};
    if (seconds.median < NEARLY_A_DAY) {
        int64_t length = seconds.is_divisor_common ? seconds.divisor : nearest_round_seconds(seconds.median);
        return simplify((Frequency){UNIT_SECOND, length}, UNIT_HOUR);
    }
    Lengths days = measure_lengths(intervals, count, UNIT_DAY);
    int64_t length = days.is_divisor_common ? days.divisor : days.median;
    if (length >= NEARLY_A_MONTH && (days.divisor < FOUR_WEEKS || keep_day_of_month(intervals, count))) {
        Lengths months = measure_lengths(intervals, count, UNIT_MONTH);
        length = months.is_divisor_common ? months.divisor : months.median;
        return simplify((Frequency){UNIT_MONTH, length}, UNIT_YEAR);
    }
    if (length == 1 && skip_weekends(intervals, count))
        return (Frequency){UNIT_BUSINESS_DAY, 1};
    return simplify((Frequency){UNIT_DAY, length}, UNIT_WEEK);
}
