/* What a parsed text stands for, in each way that it may be read. */
#include <math.h>

#include "data/dates/parse.h"

static const char *add_day(CalendarDay date, int weekday, Moment *moment)
{
    if (date.year < 1 || date.month < 1 || date.month > 12 || date.day < 1 ||
        date.day > days_in_month(date.year, date.month))
        return NO_SUCH_DAY;
    int64_t days = days_from_calendar(date);
    moment->seconds += (double)(days * SECONDS_PER_DAY);
    return weekday == NONE || weekday == weekday_of(days) ? NULL : "falls on another weekday";
}

static const char *read_in_order(const WrittenDate *written, DateReading reading, Moment *moment)
{
    const int *fields = written->fields;
    int year = written->has_short_year ? full_year(fields[2]) : fields[2];
    if (reading == READ_YMD && written->has_short_year)
        return add_day((CalendarDay){full_year(fields[0]), fields[1], fields[2]}, written->weekday, moment);
    if (reading != READ_DMY && reading != READ_MDY)
        return NO_SUCH_DAY;
    int month = reading == READ_DMY;
    return add_day((CalendarDay){year, fields[month], fields[!month]}, written->weekday, moment);
}

/* The year has four digits, and each further unit two. */
static const char *read_digits(double number, Moment *moment)
{
    static const TimePrecision precisions[] = {TIME_IN_YEARS,   TIME_IN_MONTHS,  TIME_IN_DAYS,
                                               TIME_IN_MINUTES, TIME_IN_MINUTES, TIME_IN_SECONDS};
    if (number < 1000 || number >= 1e14 || number != floor(number))
        return NO_DATE;
    int64_t rest = (int64_t)number, scale = 1;
    int count = 1, units[] = {0, 1, 1, 0, 0, 0};
    for (; rest / scale >= 10000; scale *= 100)
        count++;
    for (int k = 0; k < count; k++, scale /= 100) {
        units[k] = (int)(rest / scale);
        rest %= scale;
    }
    if (units[0] < 1000)
        return NO_DATE;
    if (units[3] > 23 || units[4] > 59 || units[5] > 59)
        return NO_SUCH_TIME;
    *moment = (Moment){3600 * units[3] + 60 * units[4] + units[5], precisions[count - 1]};
    return add_day((CalendarDay){units[0], units[1], units[2]}, NONE, moment);
}

static const char *read_count(double number, DateReading reading, Moment *moment)
{
    enum { SERIAL_OF_1970 = 25569, FIRST_SOUND_SERIAL = 61 };  /* spreadsheets have a 29th of February 1900 */
    const double first = -62135596800.0, end = 253402300800.0; /* of the years 1 to 9999 */
    double seconds = reading == READ_SERIAL ? round((number - SERIAL_OF_1970) * SECONDS_PER_DAY)
                                            : number / pow(1000, reading - READ_SECONDS);
    if (seconds < first || seconds >= end || (reading == READ_SERIAL && number < FIRST_SOUND_SERIAL))
        return NO_DATE;
    *moment = (Moment){seconds, fmod(seconds, SECONDS_PER_DAY) == 0 ? TIME_IN_DAYS : TIME_IN_SECONDS};
    return NULL;
}

const char *read_date(const WrittenDate *written, DateReading reading, Moment *moment)
{
    *moment = written->clock;
    if (written->problem)
        return written->problem;
    if (written->kind == DATE_NEEDS_ORDER)
        return read_in_order(written, reading, moment);
    if (written->kind == DATE_PLAIN)
        return moment->lacks_date ? NULL : add_day(written->date, written->weekday, moment);
    if (reading == READ_DIGITS)
        return read_digits(written->number, moment);
    return reading > READ_DIGITS ? read_count(written->number, reading, moment) : NO_DATE;
}

DateReading likeliest_reading(const WrittenDate *number)
{
    Moment moment;
    if (!read_digits(number->number, &moment)) {
        int year = calendar_from_days((int64_t)floor(moment_days(moment))).year;
        /* Seconds since 1970 start with 17 or 18 in our time. */
        int first = moment.precision > TIME_IN_DAYS ? 1950 : moment.precision == TIME_IN_YEARS ? 1000 : 1600;
        /* 240610 is likelier a day with a short year than a month in 2406. */
        int last = moment.precision > TIME_IN_DAYS || moment.precision == TIME_IN_MONTHS ? 2100 : 2400;
        if (year >= first && year <= last)
            return READ_DIGITS;
    }
    double size = fabs(number->number);
    if (number->number >= 25569 && number->number < 73051) /* 1970 to 2099 */
        return READ_SERIAL;
    if (size < 1e8 || size >= 1e19)
        return READ_AS_IS;
    return size < 1e10   ? READ_SECONDS
           : size < 1e13 ? READ_MILLISECONDS
           : size < 1e16 ? READ_MICROSECONDS
                         : READ_NANOSECONDS;
}
