/* Dates and times in cells, and the holdouts that go by a column. */
#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "data/csv/table_profile.h"
#include "tests/data/tables.h"
#include "tests/support/scratch.h"

typedef struct {
    const char *text, *expected;
} Case;

/* The first column's times, in UTC and parted by '|'; or the error. */
static const char *read_as(const char *rows, DateOrder order, const char *trained)
{
    DataSpec *spec =
        table_spec(arena_printf(test_arena(), "date%s\n%s\n", strchr(rows, ';') ? ";other" : "", rows));
    spec->sources[SPLIT_TRAIN].delimiter = ';';
    add_columns(spec, "x", "date", 0)->date_formats = split_names(trained);
    Error error;
    Csv *csv = csv_open(&spec->sources[SPLIT_TRAIN], split_names("date"), &test_notes, &error);
    cr_assert_not_null(csv, "%s", error.message);
    CsvDates *dates = csv_dates_open(csv, order, spec->inputs);
    const char *all = "";
    bool ok = true;
    for (Moment moment; ok && csv_next(csv, &error) == CSV_ROW;) {
        ok = csv_date(dates, 0, &moment, &error);
        all = ok ? arena_printf(test_arena(), "%s%s%s", all, *all ? "|" : "",
                                isnan(moment.seconds)
                                    ? "gap"
                                    : format_time(moment_seconds(moment), moment.precision).text)
                 : arena_printf(test_arena(), "%s: %s", error.where, error.message);
    }
    csv_note_dates(dates);
    csv_close(csv);
    return all;
}

static const char *read_dates(const char *rows)
{
    return read_as(rows, DATE_ORDER_UNKNOWN, "");
}

Test(dates, the_calendar_is_that_of_the_c_library)
{
    for (int64_t day = -719162; day<2932897; day += day> - 30000 && day < 60000 ? 1 : 97) {
        struct tm civil;
        gmtime_r(&(time_t){day * SECONDS_PER_DAY}, &civil);
        CalendarDay date = calendar_from_days(day);
        char week[32];
        strftime(week, sizeof week, "000%G-W%V", &civil);
        bool agrees =
            date.year == civil.tm_year + 1900 && date.month == civil.tm_mon + 1 &&
            date.day == civil.tm_mday && weekday_of(day) == (civil.tm_wday + 6) % 7 &&
            days_from_calendar(date) == day && date.day <= days_in_month(date.year, date.month) &&
            !strcmp(format_time((double)day * SECONDS_PER_DAY, TIME_IN_WEEKS).text, week + strlen(week) - 8);
        if (!agrees)
            cr_assert_fail("day %lld", (long long)day);
    }
}

Test(dates, are_read_as_people_and_programs_write_them)
{
    static const Case cases[] = {
        {"2024-12-31|2024/12/31|2024.12.31|31.12.2024|12/31/2024|31-12-2024|12/31/24|31-Dec-24|Dec 31, "
         "2024|31DEC2024|"
         "Tuesday, December 31st, 2024|Tue 31/12/2024|31. Dez. 2024|31 de diciembre de 2024|31 déc. "
         "2024|2024年12月31日|"
         "2025-W01-2|20241231|20241231.0|45657|1735603200|1735603200000|1.7356032e+18|2024-12-31 UTC",
         "2024-12-31"},
        {"2024-12-31T14:05|2024-12-31 14:05|12/31/2024 2:05 PM|31.12.2024, 14:05 Uhr|Dec 31, 2024 at "
         "2:05\u202Fp.m.|"
         "20241231T1405|202412311405|2024-12-31T15:05+01|2025-01-01 03:05 +1300|2024-12-31 09:05 EST",
         "2024-12-31 14:05"},
        {"2024-12-31T14:05:09Z|2024-12-31 19:35:09+05:30|Tue, 31 Dec 2024 14:05:09 GMT|Tue Dec 31 14:05:09 "
         "UTC 2024|"
         "Tue Dec 31 2024 09:05:09 GMT-0500 (Eastern Standard Time)|31/Dec/2024:15:05:09 "
         "+0100|20241231140509|"
         "2024-12-31T15:05:09+01:00[Europe/Paris]|2024-12-31 14:05:09.000000000|1735653909|45657.58690972222",
         "2024-12-31 14:05:09"},
        {"2024-12-31T14:05:09.25|2024-12-31 14:05:09,250|1735653909250|1735653909.25",
         "2024-12-31 14:05:09.250"},
        {"2024-12-31 12:00 AM|2024-12-30 24:00|31 Dec 2024 12am", "2024-12-31 00:00"},
        {"2024-03|2024/3|03/2024|03.2024|Mar 2024|March, 2024|Mar-24|Mar '24|2024 Mar|2024M03|202403|Mär "
         "2024",
         "2024-03"},
        {"2024Q2|2024-Q2|Q2 2024|Q2-24", "2024-Q2"},
        {"2020-W53|2020W53", "2020-W53"},
        {"2024|2024.0", "2024"},
        {"12:30|12:30 pm", "1970-01-01 12:30"},
        {"31-Dec-50|-599702400000", "1950-12-31"},
        {"31-Dec-49", "2049-12-31"},
        {"NaT|NA|-", "gap"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        StringVec texts = split_names(cases[k].text);
        vec_each (const char *, text, texts)
            cr_expect_str_eq(read_dates(*text), cases[k].expected, "%s gave %s", *text, read_dates(*text));
    }
    assert_contains(note_text(), "taken to lie from 1950 to 2049");
    assert_contains(note_text(), "spreadsheet's day numbers");
}

Test(dates, that_cannot_be_are_errors_with_their_line)
{
    static const Case cases[] = {
        {"2023-02-29|31.04.2024|13/13/2024|2024-13|2024-31-12|2024Q5|2021-W53|0000-00-00|Feb 30, 2024",
         "the calendar does not have"},
        {"2024-01-01 25:00|2024-01-01 10:60|2024-01-01 24:01|2024-01-01 13:00 AM|61:30",
         "the clock does not have"},
        {"Tue 1 Jan 2024", "another weekday"},
        {"24-Mar|Mar 24", "has no year"},
        {"2024-01-01 10:00 IST", "write its offset"},
        {"soon|1/2|1.2.3|10:00-11:00|2024-01-01 x|2024-01-01 14|jui "
         "2024|7|45657|2024|1/2-2024|12:15.0|16:9|M8-20",
         "is no date"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        StringVec texts = split_names(cases[k].text);
        vec_each (const char *, text, texts) {
            const char *error = read_dates(label_printf("2024-01-01\n%s", *text).text);
            cr_expect(strstr(error, "t.csv:3: ") && strstr(error, cases[k].expected), "%s gave %s", *text,
                      error);
        }
    }
}

Test(dates, a_column_settles_what_a_cell_leaves_open)
{
    static const Case cases[] = {
        {"03/04/2025\n13/04/2025", "2025-04-03|2025-04-13"},
        {"03/04/2025\n04/13/2025", "2025-03-04|2025-04-13"},
        {"Tue 03/04/2025", "2025-03-04"},
        {"01/01/2024\n01/01/2025", "2024-01-01|2025-01-01"},
        {"03/04/2025;04/13/2025", "2025-03-04"},
        {"03/04/2025;13.04.2025", "date_order: dmy"},
        {"01/01/2025\n03/04/2025", "t.csv:3: column 'date' has '03/04/2025', and nothing shows"},
        {"03/04/2025\n13.04.2025", "date_order: dmy"},
        {"13/01/2024\n01/14/2024\n15/01/2024",
         "t.csv:3: column 'date' has '01/14/2024', with the month first, but line 2"},
        {"24-01-15\n24-01-16\n24-01-31", "or `ymd`"},
        {"15-01-24\n16-01-24\n31-01-24", "2024-01-15|2024-01-16|2024-01-31"},
        {"31/12/48\n30/12/51", "t.csv:2: column 'date' has '31/12/48', which could be in either century"},
        {"Mar-10\nMar-11\nMar-12\nMar-13\nMar-14\nMar-15\nMar-16", "counts up like a day"},
        {"20240130\n20240131\n20240231", "t.csv:4: column 'date' has '20240231', which the calendar"},
        {"240610\n240701", "t.csv:2: column 'date' has '240610', which is no date"},
        {"20240130\n20240131\n2024", "t.csv:4: "},
        {"1735603200000\n8640000000\n1735603200000", "2024-12-31|1970-04-11|2024-12-31"},
        {"1735603200000\n1735603200\n1735603200000", "t.csv:3: "},
        {"2024-01-01T10:00Z\n2024-01-02\n2024-01-02 10:00",
         "t.csv:4: column 'date' has '2024-01-02 10:00', without a time zone"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        cr_expect(strstr(read_dates(cases[k].text), cases[k].expected), "%s gave %s", cases[k].text,
                  read_dates(cases[k].text));
}

Test(dates, that_a_spreadsheet_has_half_converted_are_refused)
{
    const char *rows = "";
    for (int day = 1; day <= 31; day++)
        rows = arena_printf(test_arena(), day <= 12 ? "%s2024-%02d-01\n" : "%s%d/01/2024\n", rows, day);
    assert_contains(read_dates(rows), "swapped their days and months");
}

Test(dates, follow_the_key_then_the_file_then_training)
{
    cr_expect_str_eq(read_as("03/04/2025", DATE_ORDER_MDY, "d/m/y"), "2025-03-04");
    cr_expect_str_eq(read_as("24-01-31", DATE_ORDER_YMD, ""), "2024-01-31");
    assert_contains(read_as("13/04/2025", DATE_ORDER_MDY, ""), "does not fit `date_order: mdy`");
    cr_expect_str_eq(read_as("03/04/2025\n04/13/2025", 0, "d/m/y"), "2025-03-04|2025-04-13");
    cr_expect_str_eq(read_as("03/04/2025", 0, "d/m/y"), "2025-04-03");
    assert_contains(note_text(), "with the day first, as in training");
    cr_expect_str_eq(read_as("24-01-31", 0, "y-m-d"), "2024-01-31");
    cr_expect_str_eq(read_as("8640000000", 0, "milliseconds"), "1970-04-11");
    cr_expect_str_eq(read_as("1735603200", 0, "milliseconds"), "2024-12-31");
    cr_expect_str_eq(read_as("14/03/45", 0, "d/m/y"), "2045-03-14");
    assert_contains(read_as("14/03/45", 0, "d/m/y early"), "since training had years before 1970");
    assert_contains(read_as("03/04/2025", 0, "d.m.y"), "date_order");
    assert_contains(read_as("03/04/2025;04/13/2025", 0, "d/m/y"), "date_order");
    read_as("2024-01-01 10:00", 0, "plain utc 0 0");
    assert_contains(note_text(), "without a zone, unlike in training");
    read_as("2024-01-01", 0, "plain times");
    assert_contains(note_text(), "taken for midnight");
}

static const char *read_part(const char *text, CellPart part, MissingRule missing)
{
    DataSpec *spec = table_spec(text);
    bool has_unknown = missing == MISSING_UNKNOWN;
    InputSpec *input = add_columns(spec, "x", "date", date_part_classes(part) + has_unknown);
    input->cell_part = part;
    input->missing = missing;
    input->has_unknown_class = has_unknown;
    return read_rows(spec, SPLIT_TRAIN, 0);
}

Test(dates, give_their_parts)
{
    static const char *const expected[] = {
        "19906.75; -0.75", "0.75; 0.25", "0.5020492; 0.9979452", "18; 6", "1; 2", "1; 30", "6; 11"};
    for (CellPart part = CELL_TIME; part <= CELL_MONTH; part++)
        cr_expect_str_eq(read_part("date\n2024-07-02 18:00\n1969-12-31 06:00\n", part, MISSING_ERROR),
                         expected[part - CELL_TIME]);
    const char *gaps = "date,b\nNaT,1\n2024-07-02,2\n";
    cr_expect_str_eq(read_part(gaps, CELL_WEEKDAY, MISSING_UNKNOWN), "7; 1");
    cr_expect_str_eq(read_part(gaps, CELL_WEEKDAY, MISSING_DROP), "1");
    cr_expect_str_eq(read_part(gaps, CELL_MISSING, MISSING_ERROR), "1; 0");
    assert_contains(read_part(gaps, CELL_TIME, MISSING_ERROR), "t.csv:2: column 'date' has no value");
    cr_expect_str_eq(read_part("date\n6 PM\n", CELL_HOUR, MISSING_ERROR), "18");
    assert_contains(read_part("date\n6 PM\n", CELL_DAY, MISSING_ERROR), "a time without a date");
}

Test(dates, give_the_hour_on_the_clock_that_training_had)
{
    static const struct {
        const char *trained, *clock, *hour, *note;
    } cases[] = {
        {"plain utc 60 120", "09:00+02:00", "9", "the local ones, as written"},
        {"plain utc 60 60", "09:00+02:00", "9", "the local ones, as written"},
        {"plain utc 0 0", "09:00+02:00", "7", "read in UTC"},
        {"milliseconds", "09:00-01:00", "10", "read in UTC"},
        {"plain utc 60 60", "09:00Z", "10", "another zone than it names"},
        {"plain utc 330 330", "23:00-01:00", "5", "another zone than it names"},
        {"plain utc 60 120", "09:00Z", "10", "in another zone, unlike in training"},
        {"plain utc -480 540", "09:00Z", "9", "all times in UTC, unlike in training"},
        {"plain times", "09:00+02:00", "9", "with a zone, unlike in training"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        size_t told = strlen(note_text());
        DataSpec *spec = table_spec(label_printf("date\n2024-07-02T%s\n", cases[k].clock).text);
        InputSpec *input = add_columns(spec, "x", "date", 24);
        input->cell_part = CELL_HOUR;
        input->date_formats = split_names(cases[k].trained);
        cr_expect_str_eq(read_rows(spec, SPLIT_TRAIN, 0), cases[k].hour, "case %d", k);
        assert_contains(note_text() + told, cases[k].note);
    }
    const char *midnight = "date\n2024-07-01T00:00+06:00\n";
    cr_expect_str_eq(read_part(midnight, CELL_WEEKDAY, MISSING_ERROR), "0");
    cr_expect_str_eq(read_part(midnight, CELL_TIME, MISSING_ERROR), "19904.75");
}

Test(dates, neither_hide_totals_nor_look_like_them)
{
    /* Before and after the day's number. */
    static const char *const forms[][2] = {
        {"2024-01-", ""}, {"", ".01.2024"}, {"202401", ""}, {"453", ""}, {"17356", "000000"}};
    for (int k = 0; k < COUNT_OF(forms); k++) {
        const char *text = "date,sold\n";
        int sum = 0;
        for (int day = 1; day <= 20; day++) {
            sum += 100 + day * 37 % 50;
            text = arena_printf(test_arena(), "%s%s%02d%s,%d\n", text, forms[k][0], day, forms[k][1],
                                100 + day * 37 % 50);
        }
        const char *plain = read_part(text, CELL_TIME, MISSING_ERROR);
        cr_expect_null(strstr(plain, "t.csv"), "%s", plain);
        const char *labels[] = {"Total", "", "2024-01-31"};
        for (int label = 0; label < COUNT_OF(labels); label++)
            cr_expect_str_eq(read_part(arena_printf(test_arena(), "%s%s,%d\n", text, labels[label], sum),
                                       CELL_TIME, MISSING_ERROR),
                             plain);
    }
}

Test(dates, may_stand_beside_the_totals_of_their_day)
{
    const char *samples = "date,shop,sold,paid\n", *subtotals = samples;
    for (int row = 0, day_sold = 0, day_paid = 0; row < 24; row++) {
        int sold = 500 + row * 7919 % 9000, paid = 300 + row * 6841 % 7000, day = row / 6 + 1;
        Label line = label_printf("2024-01-%02d,s%d,%d,%d\n", day, row % 6, sold, paid);
        day_sold = sold + (row % 6 ? day_sold : 0);
        day_paid = paid + (row % 6 ? day_paid : 0);
        samples = arena_printf(test_arena(), "%s%s", samples, line.text);
        subtotals = arena_printf(
            test_arena(), "%s%s%s", subtotals, line.text,
            row % 6 < 5 ? "" : label_printf("2024-01-%02d,,%d,%d\n", day, day_sold, day_paid).text);
    }
    cr_expect_str_eq(read_part(subtotals, CELL_TIME, MISSING_ERROR),
                     read_part(samples, CELL_TIME, MISSING_ERROR));
}

Test(dates, are_told_from_codes_and_amounts_in_a_profile)
{
    const char *text = "day,vague,sold_on,packed,year,price,code,y\n";
    for (int k = 1; k <= 12; k++)
        text = arena_printf(test_arena(), "%s2024-01-%02d %d:00,%d.1.2024,%d,202401%02d,%d,%d,%d-%d,%d\n",
                            text, k, k, k, 1735603200 + k, k, 2000 + k, 45000 + k, 5000 + k, k, k / 5);
    TableProfile profile;
    Error error;
    cr_assert(
        profile_table(test_arena(), &table_spec(text)->sources[SPLIT_TRAIN], "y", NULL, &profile, &error));
    const ColumnProfile *columns = profile.columns.items;
    for (int k = 0; k < profile.columns.count; k++) {
        cr_expect_eq(columns[k].dates.is_dates, k < 4, "%s", columns[k].name);
        cr_expect_eq(columns[k].dates.may_be_dates, k < 6, "%s", columns[k].name);
    }
    cr_expect(columns[0].dates.has_times && !columns[3].dates.has_times);
    assert_contains(columns[1].dates.error->message, "date_order");
    cr_expect(columns[3].sample[0] == 19723 && columns[3].highest == 19734 && columns[3].rises == 11);
    cr_expect(columns[4].lowest == 2001 && columns[7].runs == 3);
}

Test(dates, that_versions_codes_or_amounts_could_be_need_a_fitting_name)
{
    static const struct {
        const char *cells, *other_name, *name_of_dates;
    } cases[] = {
        {"3.9.13|3.10.12|3.8.18", "python", "Datum"},
        {"4-8-15|1-2-10|3-3-12", "shelf", "date"},
        {"OUT-01|OUT-17|OUT-09", "outlet", "month"},
        {"Q1-12|Q2-10|Q4-11", "item", "quarter"},
        {"45000|31000|52000", "sales_per_day", "day"},
        {"45000|31000|52000", "spend_to_date", "due_date"},
        {"150000001|230000007|900000011", "runtime_ns", "birth_date"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        const char *text =
            arena_printf(test_arena(), "%s,%s,y\n", cases[k].other_name, cases[k].name_of_dates);
        StringVec cells = split_names(cases[k].cells);
        vec_each (const char *, cell, cells)
            text = arena_printf(test_arena(), "%s%s,%s,1\n", text, *cell, *cell);
        TableProfile profile;
        Error error;
        cr_assert(profile_table(test_arena(), &table_spec(text)->sources[SPLIT_TRAIN], "y", NULL, &profile,
                                &error));
        cr_expect(!profile.columns.items[0].dates.is_dates && profile.columns.items[1].dates.is_dates, "%s",
                  text);
    }
}

static const char *held_rows(const char *text, double share, const char *latest, const char *groups)
{
    DataSpec *spec = table_spec(text);
    add_columns(spec, "x", "x", 0);
    spec->sources[SPLIT_EVAL] =
        (SourceSpec){SOURCE_HOLDOUT, .holdout = share, .latest = latest, .groups = groups};
    return read_rows(spec, SPLIT_EVAL, 0);
}

Test(holdout, latest_cuts_between_two_times_of_an_unsorted_file)
{
    const char *text = "x,date,n\n1,01.02.2024,-3\n2,31.01.2024,2.5\n3,15.12.2023,10\n4,01.02.2024,-0.5\n5,"
                       "31.01.2024,9\n6,02.01.2024,0\n";
    cr_expect_str_eq(held_rows(text, 0.1, "date", NULL), "1; 4");
    cr_expect_str_eq(held_rows(text, 0.7, "date", NULL), "1; 2; 4; 5");
    cr_expect_str_eq(held_rows(text, 0.7, "N", NULL), "2; 3; 5; 6");
    cr_expect_str_eq(held_rows("x,t\n1,1\n2,2\n3,2\n4,2\n5,2\n", 0.2, "t", NULL), "2; 3; 4; 5");
    assert_contains(note_text(), "the holdout has 4 of 5 rows, not 1");
}

Test(holdout, groups_stay_whole_in_any_order_and_spelling)
{
    const char *text = "", *reversed = "";
    for (int row = 0; row < 200; row++) {
        Label line = label_printf("%d,%s%d\n", row % 40, row % 3 ? "p" : "P", row % 40);
        text = arena_printf(test_arena(), "%s%s", text, line.text);
        reversed = arena_printf(test_arena(), "%s%s", line.text, reversed);
    }
    int rows[2][40] = {0}, groups = 0;
    for (int k = 0; k < 2; k++) {
        const char *held = held_rows(arena_printf(test_arena(), "x,patient\n%s", k ? reversed : text), 0.25,
                                     NULL, "patient");
        for (char *end; *held; held = end + (*end == ';'))
            rows[k][strtol(held, &end, 10)]++;
    }
    for (int patient = 0; patient < 40; patient++) {
        cr_expect(rows[0][patient] == rows[1][patient] && rows[0][patient] % 5 == 0);
        groups += rows[0][patient] > 0;
    }
    cr_expect_eq(groups, 10);
}

Test(holdout, groups_that_take_a_whole_class_from_training_are_warned_of)
{
    const char *texts[] = {"x,g,y\n1,a,0\n2,a,1\n3,b,0\n4,b,1\n", "x,g,y\n1,a,0\n2,a,0\n3,b,1\n4,b,1\n"};
    for (int k = 0; k < COUNT_OF(texts); k++) {
        DataSpec *spec = table_spec(texts[k]);
        add_columns(spec, "x", "x", 0);
        add_columns(spec, "y", "y", 2)->role = INPUT_TARGET;
        spec->sources[SPLIT_EVAL] = (SourceSpec){SOURCE_HOLDOUT, .holdout = 0.5, .groups = "g"};
        read_rows(spec, SPLIT_EVAL, 0);
        cr_expect_eq(strstr(note_text(), "that class cannot be learned") != NULL, k, "%s", note_text());
    }
}

Test(holdout, a_column_that_cannot_divide_the_rows_is_refused)
{
    assert_contains(held_rows("x,g\n1,7\n2,7.0\n3,7\n", 0.3, NULL, "g"), "all rows are of one group");
    assert_contains(held_rows("x,g\n1,a\n2,\n3,b\n", 0.3, NULL, "g"), "t.csv:3: column 'g' is empty");
    assert_contains(held_rows("x,g\n1,a\n3,b\n", 0.3, NULL, "h"), "the holdout's `groups` names it");
    assert_contains(held_rows("x,t\n1,31.1.2024\n2,2024-01-31\n", 0.3, "t", NULL),
                    "all rows have 2024-01-31");
    assert_contains(held_rows("x,t\n1,2024-01-31\n2,NA\n", 0.3, "t", NULL),
                    "t.csv:3: column 't' has no value");
    assert_contains(held_rows("x,t\n1,10:00\n2,11:00\n", 0.3, "t", NULL), "a time without a date");
    assert_contains(held_rows("x,t\n1,early\n2,late\n", 0.3, "t", NULL),
                    "'early', but the holdout's `latest` reads it");
}
