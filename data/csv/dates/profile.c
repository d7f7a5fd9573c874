#include "data/csv/dates/profile.h"

#include <fnmatch.h>
#include <math.h>

enum { FEWEST_ROUND_TIMES = 10 };

static bool matches(const char *pattern, const char *name)
{
    return !fnmatch(pattern, name, FNM_EXTMATCH);
}

/* Any count or amount may look like a year, a spreadsheet's day or a number of seconds. */
static bool numbers_are_dates(const DateSurvey *survey, DateReading unit, const char *name)
{
    bool says_date = matches("@(?(*[!a-z])date*|*date?(s)?([!a-z]*)|*datum*|?(*[!a-z])day|fecha*)", name) &&
                     !matches("*@(candi|man|vali|accommo)date*", name);
    bool says_time =
        says_date ||
        matches("@(*@(time|stamp|epoch|created|updated|modified)*|?(*[!a-z])@(ts|at|on|dt|when|start|end))",
                name);
    if (unit == READ_SERIAL)
        return says_date;
    if (unit != READ_DIGITS)
        return says_time ||
               (survey->whole_minutes == survey->numbers && survey->numbers >= FEWEST_ROUND_TIMES);
    if (survey->digits_precision == TIME_IN_MONTHS)
        return says_time || matches("*@(month|period|yyyymm)*", name);
    return survey->digits_precision >= TIME_IN_DAYS && (says_time || survey->votes[unit] == survey->numbers);
}

DateProfile guess_date_profile(CsvDates *dates, int column, const char *folded_name, bool is_target)
{
    const DateSurvey *survey = csv_date_survey(dates, column);
    DateReading unit = likeliest_unit(survey);
    /* Codes such as 1234-5 have a date's form, but seldom its years. */
    bool is_written = 10 * (survey->dates - survey->remote) >= 9 * survey->cells && survey->dates;
    bool is_numeric = unit && 10 * (survey->fits[unit] + survey->dates) >= 9 * survey->cells;
    return (DateProfile){is_written ||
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
    profile->has_offsets |= moment.has_offset;
    return days;
}
