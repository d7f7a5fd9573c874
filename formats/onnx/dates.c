#include "formats/onnx/dates.h"

#include <math.h>

#include "data/dates/calendar.h"
#include "formats/onnx/names.h"
#include "formats/onnx/numbers.h"

enum { DAYS_IN_400_YEARS = 146097, DAYS_FROM_MARCH_0_TO_1970 = 719468, DAYS_FROM_MARCH_TO_JANUARY = 306 };

#define MONTH "(?:0[1-9]|1[0-2])"
#define DAY "(?:0[1-9]|[12]\\d|3[01])"
#define CLOCK "(?:[01]?\\d|2[0-3]):[0-5]\\d(?::[0-5]\\d(?:\\.\\d{1,9})?)?"
#define OFFSET "(?:Z|[-+](?:0\\d|1[0-4])(?::[0-5]\\d)?)"

static const char iso_time[] = "\\d{4}(?:-" MONTH "(?:-" DAY "(?:[T ]" CLOCK OFFSET "?)?)?)?";

/* floor((times * x + plus) / divisor) */
static const char *quotient(OnnxGraph *graph, double times, const char *x, double plus, double divisor)
{
    x = times == 1 ? x : onnx_with(graph, "Mul", x, times);
    x = plus == 0 ? x : onnx_with(graph, "Add", x, plus);
    return onnx_apply(graph, "Floor", onnx_with(graph, "Div", x, divisor));
}

static const char *modulo(OnnxGraph *graph, const char *x, double divisor)
{
    return onnx_apply(graph, "Sub", x, onnx_with(graph, "Mul", quotient(graph, 1, x, 0, divisor), divisor));
}

static const char *minus_one_if(OnnxGraph *graph, const char *x, const char *condition)
{
    return onnx_apply(graph, "Sub", x, onnx_convert(graph, condition, ONNX__ELEMENT__DOUBLE));
}

/* In days since 1970. Counted from the 1st of March, a leap day ends its year, and every five months have 153
 * days. */
static const char *first_of_march(OnnxGraph *graph, const char *year)
{
    const char *days = quotient(graph, 4 * 365 + 1, year, -4.0 * DAYS_FROM_MARCH_0_TO_1970, 4);
    days = onnx_apply(graph, "Sub", days, quotient(graph, 1, year, 0, 100));
    return onnx_apply(graph, "Add", days, quotient(graph, 1, year, 0, 400));
}

/* `month` counts from 1, and may be 13. */
static const char *first_of_month(OnnxGraph *graph, const char *year, const char *month)
{
    const char *march = first_of_march(graph, minus_one_if(graph, year, onnx_with(graph, "Less", month, 3)));
    const char *months = modulo(graph, onnx_with(graph, "Add", month, 9), 12);
    return onnx_apply(graph, "Add", march, quotient(graph, 153, months, 2, 5));
}

/* The year whose 1st of March is the latest up to that day. */
static const char *year_from_march(OnnxGraph *graph, const char *day)
{
    const char *year =
        quotient(graph, 400, day, 400.0 * DAYS_FROM_MARCH_0_TO_1970 + DAYS_IN_400_YEARS, DAYS_IN_400_YEARS);
    return minus_one_if(graph, year, onnx_apply(graph, "Less", day, first_of_march(graph, year)));
}

static const char *join(OnnxGraph *graph, const char *a, const char *b)
{
    return onnx_apply(graph, "StringConcat", a, b);
}

/* Adds a dimension. `padding` is appended first, so that every text has the pieces that are read. */
static const char *split(OnnxGraph *graph, const char *text, const char *delimiter, const char *padding)
{
    const char *pieces = onnx_apply(graph, "StringSplit", join(graph, text, onnx_text(graph, padding)));
    onnx_set_text(graph, "delimiter", delimiter);
    onnx_add_result(graph);
    return pieces;
}

static const char *piece(OnnxGraph *graph, const char *pieces, int index)
{
    return onnx_gather(graph, pieces, 2, onnx_int(graph, index));
}

/* An empty piece is 0. */
static const char *number_in(OnnxGraph *graph, const char *pieces, int index)
{
    return onnx_convert(graph, join(graph, onnx_text(graph, "0"), piece(graph, pieces, index)),
                        ONNX__ELEMENT__DOUBLE);
}

/* Ends `text` before the delimiter, and gives what followed that, or "". */
static const char *cut_off(OnnxGraph *graph, const char **text, const char *delimiter)
{
    const char *pieces = split(graph, *text, delimiter, label_printf("%s%s", delimiter, delimiter).text);
    *text = piece(graph, pieces, 0);
    return piece(graph, pieces, 1);
}

/* Of HH:MM:SS.S, or of any start of that. */
static const char *clock_seconds(OnnxGraph *graph, const char *text)
{
    const char *pieces = split(graph, text, ":", ":::"), *seconds = number_in(graph, pieces, 0);
    for (int k = 1; k < 3; k++)
        seconds = onnx_apply(graph, "Add", onnx_with(graph, "Mul", seconds, 60), number_in(graph, pieces, k));
    return seconds;
}

static const char *date_days(OnnxGraph *graph, const char *text, const char *column)
{
    const char *pieces = split(graph, text, "-", "-1-1");
    const char *year = number_in(graph, pieces, 0), *month = number_in(graph, pieces, 1);
    const char *past = onnx_with(graph, "Sub", number_in(graph, pieces, 2), 1);
    const char *day = onnx_apply(graph, "Add", first_of_month(graph, year, month), past);
    const char *next = first_of_month(graph, year, onnx_with(graph, "Add", month, 1));
    return onnx_refuse(graph, day, onnx_apply(graph, "GreaterOrEqual", day, next),
                       arena_printf(graph->arena, "column '%s' has a day that its month lacks", column));
}

OnnxMoment onnx_parse_time(OnnxGraph *graph, const char *text, const char *column)
{
    const char *is_missing = onnx_text_is_missing(graph, text, true);
    const char *lacks_date = onnx_matches(graph, text, CLOCK OFFSET "?");
    text = onnx_apply(graph, "Where", lacks_date, join(graph, onnx_text(graph, "1970-01-01T"), text), text);
    const char *is_iso = onnx_matches(graph, text, iso_time);
    const char *date = onnx_apply(graph, "Where", is_iso, text, onnx_text(graph, "1970"));
    const char *clock = cut_off(graph, &date, "T");
    clock = join(graph, clock, cut_off(graph, &date, " "));
    clock = piece(graph, split(graph, clock, "Z", "Z"), 0);
    const char *ahead = clock_seconds(graph, cut_off(graph, &clock, "+"));
    const char *behind = clock_seconds(graph, cut_off(graph, &clock, "-"));
    const char *midnight = onnx_with(graph, "Mul", date_days(graph, date, column), SECONDS_PER_DAY);
    const char *seconds = onnx_apply(graph, "Add", midnight, clock_seconds(graph, clock));
    seconds = onnx_refuse(
        graph, seconds, onnx_apply(graph, "Not", onnx_apply(graph, "Or", is_iso, is_missing)),
        arena_printf(
            graph->arena,
            "column '%s' has no ISO 8601 time; write it like 2024-12-31 or 2024-12-31T14:30:00+01:00",
            column));
    seconds = onnx_replace(graph, is_missing, NAN, seconds);
    return (OnnxMoment){seconds, onnx_apply(graph, "Sub", ahead, behind), lacks_date,
                        onnx_matches(graph, text, ".*:.*[-+Z].*")};
}

OnnxMoment onnx_shift_clock(OnnxGraph *graph, OnnxMoment moment, TimeZones zones)
{
    if (!zones.is_known)
        return moment;
    const char *nearest =
        onnx_with(graph, "Min", onnx_with(graph, "Max", moment.offset, zones.lowest), zones.highest);
    const char *shift = onnx_apply(graph, "Sub", nearest, moment.offset);
    const char *stays = onnx_apply(graph, "Not", moment.has_offset);
    for (int change = -SUMMER_TIME; may_lack_a_season(zones) && change <= SUMMER_TIME;
         change += 2 * SUMMER_TIME)
        if (zones.lowest + change)
            stays = onnx_apply(graph, "Or", stays,
                               onnx_with(graph, "Equal", moment.offset, zones.lowest + change));
    shift = onnx_replace(graph, stays, 0, shift);
    moment.seconds = onnx_apply(graph, "Add", moment.seconds, shift);
    moment.offset = onnx_apply(graph, "Add", moment.offset, shift);
    return moment;
}

/* A new year comes a fixed number of days after a 1st of March. */
static const char *phase_in_year(OnnxGraph *graph, const char *seconds)
{
    const char *days = onnx_with(graph, "Div", seconds, SECONDS_PER_DAY);
    days = onnx_with(graph, "Sub", days, DAYS_FROM_MARCH_TO_JANUARY);
    const char *year = year_from_march(graph, onnx_apply(graph, "Floor", days));
    const char *start = first_of_march(graph, year);
    const char *length =
        onnx_apply(graph, "Sub", first_of_march(graph, onnx_with(graph, "Add", year, 1)), start);
    return onnx_apply(graph, "Div", onnx_apply(graph, "Sub", days, start), length);
}

static const char *month_or_day(OnnxGraph *graph, const char *seconds, CellPart part)
{
    const char *day = quotient(graph, 1, seconds, 0, SECONDS_PER_DAY);
    const char *rest = onnx_apply(graph, "Sub", day, first_of_march(graph, year_from_march(graph, day)));
    const char *months = quotient(graph, 5, rest, 2, 153);
    return part == CELL_MONTH ? modulo(graph, onnx_with(graph, "Add", months, 2), 12)
                              : onnx_apply(graph, "Sub", rest, quotient(graph, 153, months, 2, 5));
}

const char *onnx_time_part(OnnxGraph *graph, OnnxMoment moment, CellPart part, bool is_in_utc,
                           const char *column)
{
    const char *seconds =
        is_in_utc ? onnx_apply(graph, "Sub", moment.seconds, moment.offset) : moment.seconds;
    if (part != CELL_TIME_OF_DAY && part != CELL_HOUR)
        seconds = onnx_refuse(graph, seconds, moment.lacks_date,
                              arena_printf(graph->arena, "column '%s' has a time without a date", column));
    switch (part) {
    case CELL_TIME_OF_DAY:
        return onnx_with(graph, "Div", modulo(graph, seconds, SECONDS_PER_DAY), SECONDS_PER_DAY);
    case CELL_TIME_OF_YEAR: return phase_in_year(graph, seconds);
    case CELL_HOUR: return modulo(graph, quotient(graph, 1, seconds, 0, 3600), 24);
    case CELL_WEEKDAY:
        return modulo(graph, quotient(graph, 1, seconds, weekday_of(0) * SECONDS_PER_DAY, SECONDS_PER_DAY),
                      7);
    case CELL_DAY:
    case CELL_MONTH: return month_or_day(graph, seconds, part);
    default: return onnx_with(graph, "Div", seconds, SECONDS_PER_DAY);
    }
}
