#include "data/csv/dates/survey.h"

#include <math.h>
#include <stdlib.h>

#include "data/csv/number.h"

enum { MOST_SURPLUS_OF_OTHERS = 50 };

typedef struct {
    DateSurvey *survey;
    Cell cell;
    int64_t line;
    CalendarDay last_month;
} ColumnSurvey;

static void witness(const ColumnSurvey *column, DateWitness *kind)
{
    if (!kind->count++)
        *kind = (DateWitness){1, column->line, column->cell};
}

bool number_fits_reading(const WrittenDate *number, DateReading reading, Moment *moment)
{
    if (read_date(number, reading, moment))
        return false;
    if (reading == READ_DIGITS)
        return true;
    if (reading == READ_SERIAL)
        return number->number < 100000;
    DateReading own = likeliest_reading(number);
    return own == reading || own == READ_DIGITS || (moment->precision == TIME_IN_DAYS && number->number != 0);
}

static void add_number(DateSurvey *survey, const WrittenDate *number)
{
    const double start_of_1995 = 788918400, start_of_2040 = 2208988800;
    DateReading vote = likeliest_reading(number);
    survey->numbers++;
    survey->votes[vote]++;
    Moment moment;
    for (DateReading reading = READ_DIGITS; reading < READING_COUNT; reading++) {
        survey->fits[reading] += number_fits_reading(number, reading, &moment);
        survey->whole_minutes += reading == vote && fmod(moment.seconds, 60) == 0;
        survey->recent +=
            reading == vote && moment.seconds >= start_of_1995 && moment.seconds < start_of_2040;
        if (reading == READ_DIGITS && vote == READ_DIGITS && survey->votes[vote] == 1)
            survey->digits_precision = moment.precision;
    }
}

DateReading likeliest_unit(const DateSurvey *survey)
{
    DateReading best = READ_AS_IS;
    for (DateReading reading = READ_DIGITS; survey->numbers > survey->dates && reading < READING_COUNT;
         reading++)
        best = survey->votes[reading] >= max_i64(survey->votes[best], 1) ? reading : best;
    return best;
}

static void add_year(ColumnSurvey *column, int year, bool is_short)
{
    if (is_short)
        witness(column, &column->survey->short_years);
    if (is_short && year >= FIRST_SHORT_YEAR + 80)
        witness(column, &column->survey->late_years);
    if (year < FIRST_SHORT_YEAR + 20)
        witness(column, &column->survey->early_years);
}

static bool add_ordered(ColumnSurvey *column, const WrittenDate *written)
{
    DateSurvey *survey = column->survey;
    Moment moment;
    bool day_first = !read_date(written, READ_DMY, &moment),
         month_first = !read_date(written, READ_MDY, &moment),
         year_first = !read_date(written, READ_YMD, &moment);
    if (!day_first && !month_first && !year_first)
        return false;
    if (!survey->ordered++)
        survey->separator = written->separator;
    survey->mixes_separators |= written->separator != survey->separator;
    if (day_first && month_first && written->fields[0] != written->fields[1])
        witness(column, &survey->ambiguous);
    survey->year_first += year_first;
    if (day_first != month_first || !day_first)
        witness(column, &survey->only[day_first ? READ_DMY : month_first ? READ_MDY : READ_YMD]);
    add_year(column, written->has_short_year ? full_year(written->fields[2]) : written->fields[2],
             written->has_short_year);
    if (written->has_short_year) {
        survey->has_value[0][written->fields[0]] = survey->has_value[1][written->fields[2]] = true;
        survey->terse += written->separator != '/' && column->cell.size < sizeof "31.12.24" - 1;
    }
    return true;
}

static bool add_plain(ColumnSurvey *column, const WrittenDate *written)
{
    DateSurvey *survey = column->survey;
    CalendarDay date = written->date, last = column->last_month;
    Moment moment;
    if (read_date(written, READ_AS_IS, &moment))
        return false;
    if (!moment.lacks_date)
        add_year(column, date.year, written->has_short_year);
    survey->remote += !moment.lacks_date && (date.year < 1500 || (date.year >= 2400 && date.year < 9999));
    if (moment.precision >= TIME_IN_DAYS && !moment.lacks_date) {
        survey->whole_dates++;
        survey->swappable += date.day <= 12;
    }
    if (written->has_short_year && moment.precision < TIME_IN_DAYS) {
        survey->terse++;
        survey->terse_months |= 1U << date.month;
    }
    if (written->has_short_year && moment.precision == TIME_IN_MONTHS) {
        survey->month_changes += last.year && (date.year != last.year || date.month != last.month);
        survey->next_years += date.month == last.month && abs(date.year - last.year) == 1;
        column->last_month = date;
    }
    return true;
}

static void add_cell(ColumnSurvey *column)
{
    DateSurvey *survey = column->survey;
    WrittenDate written = parse_date(column->cell.text, column->cell.size);
    survey->cells++;
    if (written.kind == DATE_NUMBER) {
        add_number(survey, &written);
    } else if (!written.problem &&
               (written.kind == DATE_NEEDS_ORDER ? add_ordered : add_plain)(column, &written)) {
        survey->dates++;
        if (written.clock.has_offset)
            time_zones_add(&survey->zones, written.clock.offset);
        survey->has_times |= written.clock.seconds != 0;
    }
}

static bool is_hopeless(const DateSurvey *survey)
{
    int64_t likely = survey->dates + survey->numbers - survey->votes[READ_AS_IS];
    return survey->cells - likely > likely + MOST_SURPLUS_OF_OTHERS;
}

const DateSurvey *survey_dates(Csv *csv)
{
    int width = csv->columns.count;
    DateSurvey *surveys = arena_new(&csv->arena, DateSurvey, width);
    ColumnSurvey *columns = allocate(width, sizeof *columns);
    for (int k = 0; k < width; k++)
        columns[k].survey = &surveys[k];
    CsvScanner scanner = csv_scanner_fork(&csv->header);
    Error ignored;
    for (bool has_hope = true; has_hope && csv_scan(&scanner, &ignored) == CSV_ROW;) {
        csv_release_pages_before(csv, scanner.at);
        has_hope = scanner.count < width;
        for (int k = 0; k < width && k < scanner.count; k++) {
            if (is_hopeless(&surveys[k]))
                continue;
            has_hope = true;
            columns[k].cell = scanner.cells[k];
            columns[k].line = scanner.line;
            if (!cell_is_missing(scanner.cells[k], true))
                add_cell(&columns[k]);
        }
    }
    free(scanner.cells);
    free(columns);
    return surveys;
}
