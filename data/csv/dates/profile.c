#include "data/csv/dates/profile.h"

#include <fnmatch.h>
#include <math.h>

enum { FEWEST_ROUND_TIMES = 10 };

static bool matches(const char *pattern, const char *name)
{
    return !fnmatch(pattern, name, FNM_EXTMATCH);
}

static bool names_dates(const char *name)
{
    return matches("@(?(*[!a-z])date*|*date?(s)?([!a-z]*)|*datum*|?(*[!a-z])day|fecha*|dob)", name) &&
           !matches("@(*@(candi|man|vali|accommo)date*|*[!a-z]@(per?day|to?date))", name);
}

/* Durations and positions have such names too. */
static bool may_name_times(const char *name)
{
    return matches(
        "@(*@(time|stamp|epoch|created|updated|modified)*|?(*[!a-z])@(ts|at|on|dt|when|start|end))", name);
}

static bool names_periods(const char *name)
{
    return matches("*@(month|quarter|period|yyyymm)*", name);
}

/* Any count or amount may look like a year, a spreadsheet's day or a number of seconds. */
static bool numbers_are_dates(const DateSurvey *survey, DateReading unit, const char *name)
{
    if (names_dates(name))
        return unit != READ_DIGITS || survey->digits_precision > TIME_IN_YEARS;
    if (unit == READ_SERIAL)
        return false;
    if (unit != READ_DIGITS)
        return (may_name_times(name) && 10 * survey->recent >= 9 * survey->numbers) ||
               (survey->whole_minutes == survey->numbers && survey->numbers >= FEWEST_ROUND_TIMES);
    if (survey->digits_precision == TIME_IN_MONTHS)
        return may_name_times(name) || names_periods(name);
    return survey->digits_precision >= TIME_IN_DAYS &&
           (may_name_times(name) || survey->votes[unit] == survey->numbers);
}

/* Quarters start in four months, so Q1-12 counts as a code too. */
static bool texts_are_codes(const DateSurvey *survey, const char *name)
{
    return 2 * survey->terse > survey->dates && __builtin_popcount(survey->terse_months) <= 4 &&
           !names_dates(name) && !may_name_times(name) && !names_periods(name);
}

DateProfile guess_date_profile(CsvDates *dates, int column, const char *folded_name, bool is_target)
{
    const DateSurvey *survey = csv_date_survey(dates, column);
    DateReading unit = likeliest_unit(survey);
    /* Codes such as 1234-5 have a date's form, but seldom its years. */
    bool is_written = 10 * (survey->dates - survey->remote) >= 9 * survey->cells && survey->dates;
    bool is_numeric = unit && 10 * (survey->fits[unit] + survey->dates) >= 9 * survey->cells;
    return (DateProfile){(is_written && !texts_are_codes(survey, folded_name)) ||
                             (is_numeric && !is_target && numbers_are_dates(survey, unit, folded_name)),
                         is_written || is_numeric, .first = INFINITY, .last = -INFINITY};
}

double add_to_date_profile(Arena *arena, CsvDates *dates, int column, DateProfile *profile)
{
    Moment moment;
    Error error; /* it matters only if the column is to be read as dates */
    if (!csv_date(dates, column, &moment, &error)) {
        profile->error = profile->error ? profile->error : arena_copy(arena, &error, sizeof error);
        return NAN;
    }
    double days = moment_days(moment);
    if (isnan(days))
        return NAN;
    double clock = time_part(CELL_TIME_OF_DAY, moment.seconds);
    if (isinf(profile->first))
        profile->first_clock = clock;
    profile->first = fmin(profile->first, days);
    profile->last = fmax(profile->last, days);
    profile->precision = moment.precision > profile->precision ? moment.precision : profile->precision;
    profile->has_times |= clock != profile->first_clock;
    profile->lacks_dates |= moment.lacks_date;
    return days;
}
