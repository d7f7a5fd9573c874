/* A text is cut into the clock, the zone, the weekday and up to three fields. The fields' sizes and names
 * then show which is the year, the month and the day. */
#include "data/dates/parse.h"

#include <math.h>
#include <string.h>

#include "data/dates/names.h"

enum { LONGEST_DATE = 120, MOST_DIGITS = 19 };

typedef struct {
    /* 'n' for one or two digits, 'Y' for four, 'y' for two after an apostrophe, 'M' for a month's name, 'Q'
     * and 'W' for the number of a quarter or a week. */
    char kind;
    int value, digits;
    char separator; /* before it */
} DateField;

typedef struct {
    const char *at, *end;
    WrittenDate *written;
    DateField fields[3];
    int count;
    char separator;
    bool has_clock;
} DateParser;

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

static char peek(const DateParser *parser, int ahead)
{
    return (char)(parser->end - parser->at > ahead ? parser->at[ahead] : 0);
}

static bool take(DateParser *parser, const char *text)
{
    size_t size = strlen(text);
    bool matches = (size_t)(parser->end - parser->at) >= size && !memcmp(parser->at, text, size);
    parser->at += matches ? size : 0;
    return matches;
}

static void skip_spaces(DateParser *parser)
{
    while (take(parser, " ") || take(parser, "\xC2\xA0") || take(parser, "\xE2\x80\xAF"))
        continue;
}

static int count_digits(const DateParser *parser)
{
    int count = 0;
    while (is_digit(peek(parser, count)))
        count++;
    return count;
}

/* At most 9, which must be there. */
static int take_digits(DateParser *parser, int count)
{
    int value = 0;
    while (count--)
        value = 10 * value + (*parser->at++ - '0');
    return value;
}

/* After a decimal mark; 0 without one. */
static double take_fraction(DateParser *parser)
{
    if ((peek(parser, 0) != '.' && peek(parser, 0) != ',') || !is_digit(peek(parser, 1)))
        return 0;
    double digits = 0, scale = 1;
    for (parser->at++; is_digit(peek(parser, 0)); scale *= 10)
        digits = 10 * digits + (*parser->at++ - '0');
    return digits / scale;
}

/* Of ASCII letters, and the accented ones of Latin-1. */
static DateWord take_word(DateParser *parser)
{
    DateWord word = {parser->at, 0};
    for (char byte; (byte = peek(parser, 0));) {
        int size = (byte | ' ') >= 'a' && (byte | ' ') <= 'z' ? 1 : byte == '\xC3' && peek(parser, 1) ? 2 : 0;
        if (!size)
            break;
        parser->at += size;
        word.size += size;
    }
    return word;
}

/* The hours that AM or PM adds, or NONE. */
static int take_half_of_day(DateParser *parser)
{
    DateParser ahead = *parser;
    skip_spaces(&ahead);
    DateWord word = take_word(&ahead);
    if (word.size == 1 && take(&ahead, ".")) {
        skip_spaces(&ahead);
        if (!date_word_is(take_word(&ahead), "m"))
            return NONE;
    } else if (!date_word_is(word, "am") && !date_word_is(word, "pm")) {
        return NONE;
    }
    int letter = *word.text | ' ';
    if (letter != 'a' && letter != 'p')
        return NONE;
    take(&ahead, ".");
    *parser = ahead;
    return letter == 'p' ? 12 : 0;
}

/* +01, +0100, +01:00, or the +1 of GMT+1. */
static bool take_offset(DateParser *parser)
{
    int sign = take(parser, "+") ? 1 : take(parser, "-") || take(parser, "−") ? -1 : 0;
    int digits = count_digits(parser);
    if (!sign || !digits || digits > 4)
        return false;
    int hours = take_digits(parser, digits > 2 ? digits - 2 : digits);
    bool has_minutes = digits > 2 || take(parser, ":");
    if (has_minutes && count_digits(parser) != 2)
        return false;
    int minutes = has_minutes ? take_digits(parser, 2) : 0;
    parser->written->clock.has_offset = true;
    parser->written->clock.offset = sign * (3600 * hours + 60 * minutes);
    return hours <= 15 && minutes < 60;
}

/* A name after the offset, as JavaScript, Go and Java add one, says nothing more. */
static void skip_zone_name(DateParser *parser)
{
    skip_spaces(parser);
    char last = parser->end[-1];
    DateParser ahead = *parser;
    take_word(&ahead);
    if (ahead.at == ahead.end || (peek(parser, 0) == '(' && last == ')') ||
        (peek(parser, 0) == '[' && last == ']'))
        parser->at = parser->end;
}

static void take_zone(DateParser *parser)
{
    Moment *clock = &parser->written->clock;
    DateParser ahead = *parser;
    skip_spaces(&ahead);
    DateWord word = take_word(&ahead);
    if (word.size && !zone_named(word, &clock->offset))
        return;
    if (word.size) {
        clock->has_offset = true;
        *parser = ahead;
    }
    Moment named = *clock;
    if (!clock->offset && take_offset(&ahead))
        *parser = ahead;
    else
        *clock = named;
    if (clock->has_offset)
        skip_zone_name(parser);
}

static void set_clock(WrittenDate *written, int hour, int minute, double second)
{
    bool ends_day = hour == 24 && !minute && second == 0;
    if ((hour > 23 && !ends_day) || minute > 59 || second >= 61)
        written->problem = NO_SUCH_TIME;
    written->clock.seconds = 3600 * hour + 60 * minute + (second >= 60 ? 59 : second);
}

/* 14:30, 14:30:15.5, 2:30 PM, 2pm; and after ISO's T, also 14, 1430 and 143015. */
static bool take_clock(DateParser *parser, bool is_packed)
{
    int digits = count_digits(parser), parts[3] = {0}, count = 0;
    if (parser->has_clock || !digits || (digits > 2 && (!is_packed || digits % 2 || digits > 6)))
        return false;
    for (; digits > 0; digits -= 2)
        parts[count++] = take_digits(parser, digits > 1 ? 2 : 1);
    for (; count < 3 && take(parser, ":"); count++) {
        digits = count_digits(parser);
        if (digits < 1 || digits > 2)
            return false;
        parts[count] = take_digits(parser, digits);
    }
    if (count == 2 && digits == 1 && !parser->count) /* 16:9 is a ratio, and 2:1 a score */
        return false;
    double fraction = count == 3 ? take_fraction(parser) : 0;
    int half = take_half_of_day(parser);
    if (half != NONE && parts[0] > 12 && !half)
        parser->written->problem = NO_SUCH_TIME;
    if (half != NONE && parts[0] <= 12)
        parts[0] = parts[0] % 12 + half;
    set_clock(parser->written, parts[0], parts[1], parts[2] + fraction);
    parser->written->clock.precision = count == 3 ? TIME_IN_SECONDS : TIME_IN_MINUTES;
    parser->has_clock = true;
    take_zone(parser);
    return true;
}

static bool add_field(DateParser *parser, char kind, int value, int digits)
{
    if (parser->count == COUNT_OF(parser->fields))
        return false;
    parser->fields[parser->count++] = (DateField){kind, value, digits, parser->separator};
    parser->separator = 0;
    return true;
}

static bool add_number(DateParser *parser, char kind, int digits)
{
    return digits && add_field(parser, kind, take_digits(parser, digits), digits);
}

static bool take_number(DateParser *parser)
{
    int digits = count_digits(parser);
    DateParser ahead = *parser;
    ahead.at += digits;
    if (digits <= 2 && (peek(&ahead, 0) == ':' || take_half_of_day(&ahead) != NONE))
        return take_clock(parser, false);
    if (digits == 8)
        return add_number(parser, 'Y', 4) && add_number(parser, 'n', 2) && add_number(parser, 'n', 2);
    if (digits <= 2)
        return add_number(parser, parser->separator == '\'' && digits == 2 ? 'y' : 'n', digits);
    return digits == 4 && add_number(parser, 'Y', 4);
}

static bool is_filler(DateWord word)
{
    static const char *const fillers[] = {"st", "nd", "rd", "th", "er", "of", "de", "at", "um", "uhr"};
    for (int k = 0; k < COUNT_OF(fillers); k++)
        if (date_word_is(word, fillers[k]))
            return true;
    return false;
}

static bool take_name(DateParser *parser)
{
    DateWord word = take_word(parser);
    int digits = count_digits(parser), letter = word.size == 1 ? *word.text & ~' ' : 0;
    if (letter == 'T')
        return parser->count == 3 && take_clock(parser, true);
    if (letter == 'Q' || letter == 'W' || (letter == 'M' && parser->count == 1))
        return digits <= 2 && add_number(parser, (char)letter, digits);
    int month = month_named(word), weekday = month == NONE ? weekday_named(word) : NONE;
    if (month != NONE)
        return add_field(parser, 'M', month, 0);
    if (weekday != NONE && parser->written->weekday == NONE) {
        parser->written->weekday = weekday;
        return true;
    }
    if (is_filler(word) || (parser->count == 3 && !parser->has_clock && date_word_is(word, "utc")))
        return true;
    bool is_zone = parser->has_clock && word.size >= 3 && word.size <= 4 && word.text[word.size - 1] == 'T';
    if (is_zone)
        parser->written->problem =
            "names a zone that is unknown, or could be several; write its offset, as in +01:00";
    return is_zone;
}

static bool take_separator(DateParser *parser)
{
    const char *start = parser->at;
    char byte = peek(parser, 0);
    /* Web servers' logs have a colon before the clock. */
    if ((byte && strchr("-/.,'_", byte)) || (byte == ':' && parser->count == 3)) {
        parser->separator = *parser->at++;
        return true;
    }
    static const char *const units[] = {"年", "月", "日", "년", "월", "일"};
    for (int k = 0; k < COUNT_OF(units); k++)
        if (parser->count == k % 3 + 1 && parser->fields[0].kind == 'Y' && take(parser, units[k]))
            return true;
    skip_spaces(parser);
    if (!parser->separator)
        parser->separator = ' ';
    return parser->at > start;
}

/* ISO's first week is the one with the 4th of January. */
static bool set_week(WrittenDate *written, int year, int week, int weekday)
{
    int64_t fourth = days_from_calendar((CalendarDay){year, 1, 4});
    int64_t monday = fourth - weekday_of(fourth) + 7 * (int64_t)(week - 1);
    written->date = calendar_from_days(monday + weekday - 1);
    return calendar_from_days(monday + 3).year == year && weekday >= 1 && weekday <= 7;
}

/* `roles` has a letter for each field: y, m or d; or Q or W. */
static bool assign_fields(DateParser *parser, const char *roles, TimePrecision precision)
{
    WrittenDate *written = parser->written;
    CalendarDay date = {0, 1, 1};
    int week = NONE;
    for (int k = 0; k < parser->count; k++) {
        DateField field = parser->fields[k];
        if (roles[k] == 'y' && field.digits < 2)
            return false;
        written->has_short_year |= roles[k] == 'y' && field.digits == 2;
        date.year = roles[k] != 'y' ? date.year : field.digits == 2 ? full_year(field.value) : field.value;
        date.month = roles[k] == 'm' ? field.value : roles[k] == 'Q' ? 3 * field.value - 2 : date.month;
        date.day = roles[k] == 'd' ? field.value : date.day;
        week = roles[k] == 'W' ? field.value : week;
    }
    written->date = date;
    if (week != NONE && !set_week(written, date.year, week, date.day))
        written->problem = NO_SUCH_DAY;
    if (!parser->has_clock)
        written->clock.precision = precision;
    return precision == TIME_IN_DAYS || (!parser->has_clock && written->weekday == NONE);
}

static bool keep_three_numbers(DateParser *parser)
{
    const DateField *fields = parser->fields;
    WrittenDate *written = parser->written;
    written->kind = DATE_NEEDS_ORDER;
    written->separator = fields[1].separator;
    written->has_short_year = fields[2].digits == 2;
    for (int k = 0; k < 3; k++)
        written->fields[k] = fields[k].value;
    if (!parser->has_clock)
        written->clock.precision = TIME_IN_DAYS;
    return fields[2].digits >= 2 && fields[1].separator == fields[2].separator && fields[1].separator &&
           strchr("/.-", fields[1].separator);
}

static bool arrange_fields(DateParser *parser)
{
    static const struct {
        const char *kinds, *roles;
        TimePrecision precision;
    } layouts[] = {
        {"Ynn", "ymd", TIME_IN_DAYS},   {"YMn", "ymd", TIME_IN_DAYS},   {"nMY", "dmy", TIME_IN_DAYS},
        {"nMn", "dmy", TIME_IN_DAYS},   {"nMy", "dmy", TIME_IN_DAYS},   {"MnY", "mdy", TIME_IN_DAYS},
        {"Mnn", "mdy", TIME_IN_DAYS},   {"Mny", "mdy", TIME_IN_DAYS},   {"YWn", "yWd", TIME_IN_DAYS},
        {"YW", "yW", TIME_IN_WEEKS},    {"Yn", "ym", TIME_IN_MONTHS},   {"YM", "ym", TIME_IN_MONTHS},
        {"nY", "my", TIME_IN_MONTHS},   {"MY", "my", TIME_IN_MONTHS},   {"My", "my", TIME_IN_MONTHS},
        {"Mn", "my", TIME_IN_MONTHS},   {"YQ", "yQ", TIME_IN_QUARTERS}, {"QY", "Qy", TIME_IN_QUARTERS},
        {"Qy", "Qy", TIME_IN_QUARTERS}, {"Qn", "Qy", TIME_IN_QUARTERS},
    };
    char kinds[4] = "";
    for (int k = 0; k < parser->count; k++)
        kinds[k] = parser->fields[k].kind;
    Moment *clock = &parser->written->clock;
    clock->lacks_date = !parser->count;
    /* 10:00-11:00 is a span of time, and no offset. */
    if (clock->lacks_date)
        return parser->has_clock && parser->written->weekday == NONE &&
               (!clock->offset || clock->precision == TIME_IN_SECONDS);
    if (!strcmp(kinds, "nnY") || !strcmp(kinds, "nnn"))
        return keep_three_numbers(parser);
    /* Spreadsheets write a month as Mar-24, and a day of the present year as 24-Mar. */
    if (!strcmp(kinds, "nM") || (!strcmp(kinds, "Mn") && parser->fields[1].separator == ' ')) {
        parser->written->problem = "has no year, or none that is clear; write it with four digits";
        return true;
    }
    for (int k = 0; k < COUNT_OF(layouts); k++)
        if (!strcmp(kinds, layouts[k].kinds))
            return assign_fields(parser, layouts[k].roles, layouts[k].precision);
    return false;
}

/* With an exponent too, as R writes 1.7e+09. But 03.2024 is a month. */
static bool parse_number(DateParser parser)
{
    bool is_negative = take(&parser, "-");
    int digits = count_digits(&parser);
    if (!digits || digits > MOST_DIGITS)
        return false;
    uint64_t whole = 0;
    for (int k = 0; k < digits; k++)
        whole = 10 * whole + (uint64_t)(*parser.at++ - '0');
    if (digits == 2 && parser.end - parser.at == 5 && (take(&parser, ".19") || take(&parser, ".20")))
        return false;
    double number = (double)whole + take_fraction(&parser);
    if (take(&parser, "e+") || take(&parser, "E+") || take(&parser, "e") || take(&parser, "E")) {
        digits = count_digits(&parser);
        if (digits < 1 || digits > 2)
            return false;
        number = round(number * pow(10, take_digits(&parser, digits)));
    }
    if (parser.at != parser.end)
        return false;
    parser.written->kind = DATE_NUMBER;
    parser.written->number = is_negative ? -number : number;
    return true;
}

WrittenDate parse_date(const char *text, size_t size)
{
    WrittenDate written = {.weekday = NONE};
    DateParser parser = {text, text + size, &written};
    bool ok = size && size <= LONGEST_DATE;
    if (ok && parse_number(parser))
        return written;
    ok = ok && *text != '-';
    while (ok && parser.at < parser.end)
        ok = is_digit(*parser.at) ? take_number(&parser) : take_separator(&parser) || take_name(&parser);
    written.has_form = ok && arrange_fields(&parser);
    if (!written.has_form)
        written.problem = NO_DATE;
    return written;
}
