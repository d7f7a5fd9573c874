/* The first column of a table, as dates. */
#include <math.h>
#include <string.h>

#include "data/csv/dates.h"
#include "tests/fuzz/targets.h"

static void check_moment(Moment moment)
{
    for (CellPart part = CELL_HOUR; part <= CELL_MONTH; part++) {
        double number = time_part(part, moment_seconds(moment));
        REQUIRE(number >= 0 && number < date_part_classes(part), NULL);
    }
    /* The last midnight is in the year 10000. */
    if (time_part(CELL_TIME, moment.seconds + 1) >= (double)days_from_calendar((CalendarDay){10000, 1, 1}))
        return;
    Label iso = format_time(moment.seconds, moment.precision);
    WrittenDate written = parse_date(iso.text, strlen(iso.text));
    Moment again;
    REQUIRE(!read_date(&written, READ_DIGITS, &again) && fabs(again.seconds - moment.seconds) < 1e-3, NULL);
}

static bool read_column(Csv *csv, Error *error)
{
    CsvDates *dates = csv_dates_open(csv, DATE_ORDER_UNKNOWN, (InputSpecVec){0});
    CsvStep step;
    while ((step = csv_next(csv, error)) == CSV_ROW) {
        Moment moment;
        if (!csv_date(dates, 0, &moment, error))
            return false;
        if (!isnan(moment.seconds))
            check_moment(moment);
    }
    csv_note_dates(dates);
    return step == CSV_END && *csv_date_format(dates, 0).text;
}

bool fuzz_dates(Input input)
{
    /* A mapped file would hide a read past the text's end. */
    WrittenDate whole = parse_date((const char *)input.bytes, input.size);
    for (DateReading reading = READ_AS_IS; reading < READING_COUNT; reading++) {
        Moment moment;
        if (!read_date(&whole, reading, &moment))
            check_moment(moment);
    }
    Arena arena = {0};
    Error error = {0};
    SourceSpec source = {SOURCE_CSV, .file.path = put_file(&arena, "dates.csv", input)};
    Csv *csv = csv_open(&source, (StringVec){(const char *[]){"date"}, 1, 0}, &unheard_notes, &error);
    bool ok = csv && read_column(csv, &error);
    csv_close(csv);
    arena_free(&arena);
    return verdict(ok, &error);
}
