#include "data/table/holdout_column.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "data/csv/dates/profile.h"
#include "data/csv/number.h"
#include "data/unicode.h"

bool holdout_column_open(HoldoutColumn *reader, Csv *csv, const SourceRequest *request, HoldoutValues *values,
                         Error *error)
{
    const SourceSpec *eval = &request->spec->sources[SPLIT_EVAL];
    const char *name = eval->groups ? eval->groups : eval->latest;
    *reader = (HoldoutColumn){csv, .has_groups = eval->groups, .values = values};
    if (!name || !holds_out(request->spec) || request->options->given_holdout ||
        request->options->ignores_holdout)
        return true;
    reader->key = eval->groups ? "groups" : "latest";
    reader->column = csv_find_column(csv, name, error);
    if (reader->column == NONE) {
        error_add_line(error, "the holdout's `%s` names it", reader->key);
        return false;
    }
    if (reader->has_groups)
        return true;
    const DateSurvey *survey = csv_date_survey(csv->dates, reader->column);
    const char *folded = csv->columns.items[reader->column].folded_name;
    values->are_times = survey->dates > survey->numbers ||
                        guess_date_profile(csv->dates, reader->column, folded, false).is_dates;
    return true;
}

/* Names that differ only in spelling are one group, as they are one class. */
static double hash_group(HoldoutColumn *reader, Cell cell)
{
    Csv *csv = reader->csv;
    int seen = map_get_bytes(&reader->seen, cell.text, cell.size);
    if (seen != NONE)
        return reader->groups.items[seen];
    int64_t integer;
    const char *name = cell_as_integer(cell, &integer) ? arena_printf(&csv->arena, "%" PRId64, integer)
                                                       : fold_name(&csv->arena, csv_text(csv, cell));
    map_put_bytes(&csv->arena, &reader->seen, cell.text, cell.size, reader->groups.count);
    vec_push(&csv->arena, &reader->groups, (double)(hash_bytes(0, name, strlen(name)) >> 11));
    return vec_last(reader->groups);
}

static bool read_time(HoldoutColumn *reader, double *seconds, Error *error)
{
    Csv *csv = reader->csv;
    Moment moment;
    if (!csv_date(csv->dates, reader->column, &moment, error))
        return false;
    *seconds = moment_seconds(moment);
    if (moment.precision > reader->values->precision)
        reader->values->precision = moment.precision;
    return !moment.lacks_date ||
           csv_fail(
               &csv->row, error, "column '%s' has %s, a time without a date; name a column that has dates",
               csv->columns.items[reader->column].name, csv_quote(csv, csv->row.cells[reader->column]).text);
}

bool holdout_column_read(HoldoutColumn *reader, double *value, Error *error)
{
    Csv *csv = reader->csv;
    Cell cell = csv->row.cells[reader->column];
    const char *name = csv->columns.items[reader->column].name;
    bool is_na_group = reader->has_groups && cell_is_na(cell); /* it may be Namibia */
    if (!is_na_group && cell_is_missing(cell, !reader->has_groups))
        return csv_fail(
            &csv->row, error,
            "column '%s' %s%s, so the holdout's `%s` cannot place this row; fill it in, or remove the row",
            name, cell.size ? "has no value, only " : "is empty", cell.size ? csv_quote(csv, cell).text : "",
            reader->key);
    if (is_na_group && !reader->has_told_of_na)
        add_note(csv->notes, NOTE_INFO, "%s:%" PRId64 ": all rows with NA in column '%s' are one group",
                 csv->row.path, csv->row.line, name);
    reader->has_told_of_na |= is_na_group;
    if (reader->has_groups) {
        *value = hash_group(reader, cell);
        return true;
    }
    if (!reader->values->are_times && !cell_is_number(cell))
        return csv_fail(&csv->row, error,
                        "column '%s' has %s, but the holdout's `latest` reads it, for dates or numbers; "
                        "correct the cell, or name another column",
                        name, csv_quote(csv, cell).text);
    if (reader->values->are_times ? read_time(reader, value, error)
                                  : csv_number(csv, reader->column, value, error))
        return true;
    error_add_line(error, "the holdout's `latest` reads it, for dates or numbers");
    return false;
}
