#include "data/csv/dates.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "data/csv/number.h"

static const char *const reading_names[READING_COUNT] = {
    "plain",  "dmy",     "mdy",          "ymd",          "digits",
    "serial", "seconds", "milliseconds", "microseconds", "nanoseconds"};

typedef struct {
    const char *trained; /* its format then, or NULL */
    TimeZones zones;     /* likewise */
    /* For cells with three numbers, and with one; READ_AS_IS until one has been met. */
    DateReading order, unit;
    bool has_short_years, has_cells, has_other_offset;
    bool reads_clock, has_shifts; /* an input wants hours or days; some were those of another zone */
    int64_t clock_lines[2];       /* of the first time of day without an offset, and with one */
    /* The last cell that was read: other inputs want it too, and so do the next rows of a sorted table. */
    Cell last_cell;
    Moment last_moment;
} DateColumn;

struct CsvDates {
    Csv *csv;
    DateOrder given;
    DateColumn *columns;
    const DateSurvey *surveys; /* NULL until they are needed */
};

CsvDates *csv_dates_open(Csv *csv, DateOrder given, InputSpecVec inputs)
{
    CsvDates *dates = arena_new(&csv->arena, CsvDates, 1);
    *dates = (CsvDates){csv, given, arena_new(&csv->arena, DateColumn, csv->columns.count)};
    vec_each (const InputSpec, input, inputs) {
        for (int k = 0; k < input->date_formats.count && k < input_column_count(input); k++) {
            Error ignored; /* it matters only if the input is read */
            int column = csv_find_column(csv, input_column(input, k), &ignored);
            const char *format = input->date_formats.items[k];
            if (column != NONE)
                dates->columns[column] = (DateColumn){format, time_zones_of_format(format)};
        }
    }
    return dates;
}

const DateSurvey *csv_date_survey(CsvDates *dates, int column)
{
    if (!dates->surveys)
        dates->surveys = survey_dates(dates->csv);
    return &dates->surveys[column];
}

static const char *name_of(const CsvDates *dates, int column)
{
    return dates->csv->columns.items[column].name;
}

/* "d/m/y" for an order. */
static Label spell_reading(DateReading reading, char separator)
{
    const char *name = reading_names[reading];
    return reading >= READ_DMY && reading <= READ_YMD
               ? label_printf("%c%c%c%c%c", name[0], separator, name[1], separator, name[2])
               : label_printf("%s", name);
}

/* Another separator shows another program, which may well have another order. */
static DateReading trained_reading(CsvDates *dates, int column)
{
    const char *trained = dates->columns[column].trained;
    for (DateReading reading = READ_DMY; trained && reading < READING_COUNT; reading++) {
        Label name = spell_reading(reading, csv_date_survey(dates, column)->separator);
        if (strlen(name.text) == strcspn(trained, " ") && !strncmp(trained, name.text, strlen(name.text)))
            return reading;
    }
    return READ_AS_IS;
}

/* At a cell that the survey found, with a message that goes on from the cell's text. */
#define fail_at_witness(dates, column, witness, error, format, ...)                                          \
    csv_fail(&((CsvScanner){(dates)->csv->row.path, .line = (witness).line}), error,                         \
             "column '%s' has %s" format, name_of(dates, column),                                            \
             csv_quote((dates)->csv, (witness).cell).text, __VA_ARGS__)

static int count_values(const bool *has_value)
{
    int count = 0;
    for (int k = 0; k < 100; k++)
        count += has_value[k];
    return count;
}

/* Every 24-01-31 is also a day in 2031. But a table has more different days than years. */
static bool may_start_with_year(const DateSurvey *survey)
{
    int first = count_values(survey->has_value[0]), last = count_values(survey->has_value[1]);
    bool has_more_days = first < last || (first == last && survey->separator == '-');
    return 2 * survey->only[READ_YMD].count > survey->ordered ||
           (10 * survey->year_first >= 9 * survey->ordered && has_more_days);
}

/* READ_AS_IS unless the cells show one order, and no other. */
static DateReading shown_order(const DateSurvey *survey)
{
    bool day_first = survey->only[READ_DMY].count, month_first = survey->only[READ_MDY].count;
    if (day_first == month_first || may_start_with_year(survey) ||
        (survey->mixes_separators && survey->ambiguous.count))
        return READ_AS_IS;
    return day_first ? READ_DMY : READ_MDY;
}

/* What the other columns that look alike agree on with training, as far as each has a say. A column that is
 * written as it was in training adds nothing to what training showed of this one. */
static DateReading order_from_elsewhere(CsvDates *dates, int column)
{
    DateReading trained = trained_reading(dates, column), order = trained <= READ_YMD ? trained : READ_AS_IS;
    bool is_trained = order != READ_AS_IS;
    for (int k = 0; k < dates->csv->columns.count; k++) {
        const DateSurvey *other = csv_date_survey(dates, k);
        DateReading shown = shown_order(other);
        if (!shown || other->separator != csv_date_survey(dates, column)->separator ||
            10 * other->dates < 9 * other->cells || (is_trained && shown == trained_reading(dates, k)))
            continue;
        if (order && shown != order)
            return READ_AS_IS;
        order = shown;
    }
    return order;
}

static DateReading find_order(CsvDates *dates, int column)
{
    const DateSurvey *survey = csv_date_survey(dates, column);
    if (dates->given && (dates->given != DATE_ORDER_YMD || survey->year_first))
        return (DateReading)dates->given;
    if (trained_reading(dates, column) == READ_YMD && survey->year_first == survey->ordered)
        return READ_YMD;
    if (shown_order(survey))
        return shown_order(survey);
    bool day_first = survey->only[READ_DMY].count, month_first = survey->only[READ_MDY].count;
    if ((day_first && month_first) || survey->mixes_separators)
        return READ_AS_IS;
    DateReading order = order_from_elsewhere(dates, column);
    if (order && !survey->only[order == READ_DMY ? READ_MDY : READ_DMY].count && order != READ_YMD)
        return order;
    /* Cells such as 01/01/2024 are the same either way. */
    return survey->ambiguous.count || may_start_with_year(survey) ? READ_AS_IS : READ_DMY;
}

static bool advise_order_flags(Error *error)
{
    error_add_line(error, "`dfrun init` takes that key as in --date-order dmy; other commands as in --set "
                          "data.train.date_order=dmy, or under data.eval if that names a table");
    return false;
}

static bool refuse_order(CsvDates *dates, int column, Error *error)
{
    Csv *csv = dates->csv;
    const DateSurvey *survey = csv_date_survey(dates, column);
    DateWitness days = survey->only[READ_DMY], months = survey->only[READ_MDY];
    bool doubts_year = may_start_with_year(survey);
    if (days.count && months.count && !doubts_year) {
        bool is_day_odd = days.count == months.count ? days.line > months.line : days.count < months.count;
        DateWitness odd = is_day_odd ? days : months, usual = is_day_odd ? months : days;
        return fail_at_witness(
            dates, column, odd, error,
            ", with the %s first, but line %" PRId64
            " has %s; no one `date_order` fits, so write all dates alike, best as 2024-12-31",
            is_day_odd ? "day" : "month", usual.line, csv_quote(csv, usual.cell).text);
    }
    DateWitness open =
        survey->ambiguous.count ? survey->ambiguous : (DateWitness){1, csv->row.line, csv->row.cells[column]};
    csv_error(&(CsvScanner){csv->row.path, .line = open.line}, error,
              "column '%s' has %s, and nothing shows whether %s comes first; say which with `date_order: "
              "dmy`%s `mdy`%s, "
              "beside `csv`",
              name_of(dates, column), csv_quote(csv, open.cell).text,
              doubts_year ? "the day, the month or the year" : "the day or the month",
              doubts_year ? "," : " or", doubts_year ? " or `ymd`" : "");
    return advise_order_flags(error);
}

/* A spreadsheet that expects the other order converts the cells that it can, wrongly, and leaves the rest. */
static bool check_not_half_converted(CsvDates *dates, int column, Error *error)
{
    enum { FEWEST_CELLS = 8 };
    const DateSurvey *survey = csv_date_survey(dates, column);
    if (survey->ambiguous.count || survey->ordered < FEWEST_CELLS || survey->whole_dates < FEWEST_CELLS ||
        survey->swappable < survey->whole_dates)
        return true;
    Csv *csv = dates->csv;
    return csv_fail(
        &csv->row, error,
        "column '%s' has %s, but writes days up to the 12th in another way; a spreadsheet has likely "
        "swapped their days and months, so export the dates again from their source",
        name_of(dates, column), csv_quote(csv, csv->row.cells[column]).text);
}

static DateReading find_unit(CsvDates *dates, int column)
{
    const DateSurvey *survey = csv_date_survey(dates, column);
    DateReading trained = trained_reading(dates, column);
    bool is_as_trained =
        trained >= READ_DIGITS && survey->fits[trained] == survey->cells && !survey->votes[READ_DIGITS];
    return is_as_trained ? trained : likeliest_unit(survey);
}

static bool check_short_years(CsvDates *dates, int column, Error *error)
{
    enum { FEWEST_CHANGES = 6 };
    const DateSurvey *survey = csv_date_survey(dates, column);
    if (survey->month_changes >= FEWEST_CHANGES && 2 * survey->next_years > survey->month_changes)
        return fail_at_witness(dates, column, survey->short_years, error,
                               ", %s; write the year with four digits",
                               "whose number counts up like a day, and not like a year");
    const char *trained = dates->columns[column].trained;
    DateWitness early = survey->early_years;
    if (dates->columns[column].order == READ_YMD || !survey->late_years.count ||
        (!early.count && !(trained && strstr(trained, " early"))))
        return true;
    Label reason = early.count ? label_printf("line %" PRId64 " has %s", early.line,
                                              csv_quote(dates->csv, early.cell).text)
                               : label_printf("training had years before %d", FIRST_SHORT_YEAR + 20);
    return fail_at_witness(dates, column, survey->late_years, error,
                           ", which could be in either century, since %s; write the years with four digits",
                           reason.text);
}

/* Makes the column's choices that this cell is the first to need. */
static bool settle_column(CsvDates *dates, int index, const WrittenDate *written, Error *error)
{
    DateColumn *column = &dates->columns[index];
    if (written->kind == DATE_NUMBER && !column->unit)
        column->unit = find_unit(dates, index);
    if (written->kind == DATE_NEEDS_ORDER && !column->order) {
        column->order = find_order(dates, index);
        if (!column->order)
            return refuse_order(dates, index, error);
        if (!check_not_half_converted(dates, index, error))
            return false;
    }
    if (!written->has_short_year || column->has_short_years)
        return true;
    column->has_short_years = true;
    return check_short_years(dates, index, error);
}

static bool refuse_cell(CsvDates *dates, int column, const WrittenDate *written, const char *problem,
                        Error *error)
{
    Csv *csv = dates->csv;
    Label cell = csv_quote(csv, csv->row.cells[column]);
    for (DateReading other = READ_DMY; dates->given && written->kind == DATE_NEEDS_ORDER && other <= READ_MDY;
         other++)
        if (!read_date(written, other, &(Moment){0})) {
            csv_error(
                &csv->row, error,
                "column '%s' has %s, which does not fit `date_order: %s`; correct the cell, or that key",
                name_of(dates, column), cell.text, reading_names[dates->given]);
            return advise_order_flags(error);
        }
    csv_error(&csv->row, error, "column '%s' has %s, which %s%s", name_of(dates, column), cell.text, problem,
              strchr(problem, ';') ? "" : "; correct it, or leave the cell empty");
    if (!written->has_form && !dates->columns[column].has_cells)
        error_add_line(error,
                       "a date may be written as 2024-12-31, 31.12.2024, 12/31/2024 14:30 or Dec 31, 2024");
    return false;
}

static const char *read_cell(CsvDates *dates, int index, const WrittenDate *written, Moment *moment)
{
    const DateColumn *column = &dates->columns[index];
    const char *problem =
        read_date(written, written->kind == DATE_NUMBER ? column->unit : column->order, moment);
    if (problem || written->kind != DATE_NUMBER)
        return problem;
    bool fits =
        number_fits_reading(written, column->unit, moment) &&
        (column->unit != READ_DIGITS || moment->precision == csv_date_survey(dates, index)->digits_precision);
    return fits ? NULL : "is no date of the kind that the other cells have";
}

static bool check_offset(CsvDates *dates, int index, Moment moment, Error *error)
{
    Csv *csv = dates->csv;
    DateColumn *column = &dates->columns[index];
    column->has_other_offset |= moment.offset != 0;
    if (!column->clock_lines[moment.has_offset])
        column->clock_lines[moment.has_offset] = csv->row.line;
    int64_t other = column->clock_lines[!moment.has_offset];
    return !other || csv_fail(&csv->row, error,
                              "column '%s' has %s, with%s a time zone, but line %" PRId64
                              " has %s; give all times one, or none",
                              name_of(dates, index), csv_quote(csv, csv->row.cells[index]).text,
                              moment.has_offset ? "" : "out", other, moment.has_offset ? "none" : "one");
}

static bool has_some_reading(const WrittenDate *written)
{
    for (DateReading order = READ_DMY; order <= READ_YMD; order++)
        if (!read_date(written, order, &(Moment){0}))
            return true;
    return false;
}

static bool read_moment(CsvDates *dates, int column, Moment *moment, Error *error)
{
    Cell cell = dates->csv->row.cells[column];
    *moment = (Moment){NAN};
    if (cell_is_missing(cell, true))
        return true;
    WrittenDate written = parse_date(cell.text, cell.size);
    if (written.problem ||
        (written.kind == DATE_NEEDS_ORDER && !dates->columns[column].order && !has_some_reading(&written)))
        return refuse_cell(dates, column, &written, read_date(&written, READ_DMY, moment), error);
    if (!settle_column(dates, column, &written, error))
        return false;
    const char *problem = read_cell(dates, column, &written, moment);
    if (problem)
        return refuse_cell(dates, column, &written, problem, error);
    dates->columns[column].has_cells = true;
    return written.kind == DATE_NUMBER || moment->precision <= TIME_IN_DAYS ||
           check_offset(dates, column, *moment, error);
}

bool csv_date(CsvDates *dates, int index, Moment *moment, Error *error)
{
    DateColumn *column = &dates->columns[index];
    Cell cell = dates->csv->row.cells[index];
    if (column->last_cell.size && cell_equals(cell, column->last_cell))
        *moment = column->last_moment;
    else if (!read_moment(dates, index, moment, error))
        return false;
    column->last_cell = cell;
    column->last_moment = *moment;
    return true;
}

bool csv_date_part(CsvDates *dates, int column, CellPart part, double *value, Error *error)
{
    Csv *csv = dates->csv;
    Moment moment;
    if (!csv_date(dates, column, &moment, error))
        return false;
    DateColumn *state = &dates->columns[column];
    int shift = part == CELL_TIME ? -moment.offset : clock_shift(state->zones, moment);
    state->reads_clock |= part != CELL_TIME;
    state->has_shifts |= part != CELL_TIME && shift;
    *value = isnan(moment.seconds) ? NAN : time_part(part, moment.seconds + shift);
    return !moment.lacks_date || part == CELL_TIME_OF_DAY || part == CELL_HOUR ||
           csv_fail(&csv->row, error,
                    "column '%s' has %s, a time without a date; add the date, or read it `as: time_of_day` "
                    "or `as: hour`",
                    name_of(dates, column), csv_quote(csv, csv->row.cells[column]).text);
}

/* How its times of day differ from those of training, to follow "has"; or NULL. */
static const char *compare_clocks(const DateColumn *column)
{
    const char *trained = column->trained ? column->trained : "";
    TimeZones zones = column->zones;
    bool had_offsets = strstr(trained, " utc"), was_local = !had_offsets && strstr(trained, " times");
    bool is_in_utc = column->unit >= READ_SECONDS || (column->clock_lines[true] && !column->has_other_offset);
    if (had_offsets && column->clock_lines[false])
        return "times without a zone";
    if (was_local && column->has_other_offset)
        return "times with a zone";
    if (column->has_shifts && zones.lowest != zones.highest)
        return "times in another zone";
    /* One of London's seasons is no sign of a conversion. */
    bool lacks_local_clocks =
        column->unit ? zones.lowest || zones.highest : zones.highest - zones.lowest > SUMMER_TIME;
    return column->reads_clock && is_in_utc && lacks_local_clocks ? "all times in UTC" : NULL;
}

static void note_clock(const DateColumn *column, const Notes *notes, const char *where)
{
    const char *difference = compare_clocks(column);
    if (difference)
        add_note(notes, NOTE_WARNING,
                 "%s has %s, unlike in training, so they may be hours off; write them as training had them",
                 where, difference);
    else if (column->has_shifts)
        add_note(notes, NOTE_INFO, "%s has its hours and days read in %s, as in training", where,
                 column->zones.lowest ? "another zone than it names" : "UTC");
    else if (column->reads_clock && column->has_other_offset)
        add_note(notes, NOTE_INFO, "%s has time zones; its hours and days are the local ones, as written",
                 where);
    bool had_times = column->trained && strstr(column->trained, " times");
    if (had_times && column->has_cells && !column->unit && !column->clock_lines[false] &&
        !column->clock_lines[true])
        add_note(notes, NOTE_WARNING,
                 "%s has no times of day, unlike in training, so all are taken for midnight", where);
}

static void note_column(const CsvDates *dates, int index)
{
    const DateColumn *column = &dates->columns[index];
    const Notes *notes = dates->csv->notes;
    Label where = label_printf("%.100s: column '%.60s'", dates->csv->row.path, name_of(dates, index));
    const char *trained = column->trained ? column->trained : "";
    const DateSurvey *survey = dates->surveys ? &dates->surveys[index] : NULL;
    if (survey && column->order && column->order != READ_YMD && survey->ambiguous.count && !dates->given &&
        !shown_order(survey))
        add_note(notes, NOTE_INFO, "%s is read with the %s first, as %s; if that is wrong, set `date_order`",
                 where.text, column->order == READ_DMY ? "day" : "month",
                 *trained == *reading_names[column->order] && trained[1] == survey->separator
                     ? "in training"
                     : "the other dates are");
    if (column->has_short_years)
        add_note(notes, NOTE_INFO, "%s has years of two digits, which are taken to lie from %d to %d",
                 where.text, FIRST_SHORT_YEAR, FIRST_SHORT_YEAR + 99);
    if (column->unit == READ_SERIAL)
        add_note(notes, NOTE_INFO, "%s is taken for a spreadsheet's day numbers, where 45292 is 2024-01-01",
                 where.text);
    note_clock(column, notes, where.text);
}

void csv_note_dates(const CsvDates *dates)
{
    for (int k = 0; k < dates->csv->columns.count; k++)
        note_column(dates, k);
}

Label csv_date_format(CsvDates *dates, int column)
{
    const DateSurvey *survey = csv_date_survey(dates, column);
    DateReading reading = survey->ordered ? find_order(dates, column) : find_unit(dates, column);
    /* Where every order gives the same days, none has been chosen. */
    bool is_open =
        survey->ordered && !dates->given && !shown_order(survey) && !order_from_elsewhere(dates, column);
    /* Weights that are trained further keep their clock. */
    TimeZones zones = dates->columns[column].zones.is_known ? dates->columns[column].zones : survey->zones;
    return label_printf("%s%s%s%s", spell_reading(is_open ? READ_AS_IS : reading, survey->separator).text,
                        survey->early_years.count ? " early" : "", survey->has_times ? " times" : "",
                        survey->zones.is_known ? format_time_zones(zones).text : "");
}
