/* The dates and times in a table's columns (docs/dates.md). How a column is read follows from `date_order`,
 * from the file, and from what training remembered; never from which other columns are read. */
#pragma once

#include "data/csv/dates/survey.h"

typedef struct CsvDates CsvDates;

/* In the table's arena. The inputs, which may be none, are borrowed for their `date_formats`. */
CsvDates *csv_dates_open(Csv *csv, DateOrder given, InputSpecVec inputs);

/* The current row's time in a column. Its `seconds` are NaN if it is missing. The first cell that has several
 * readings makes it read the whole table. */
bool csv_date(CsvDates *dates, int column, Moment *moment, Error *error);
/* The same as an input gets it: see time_part and clock_shift. A time of day alone has no other parts. */
bool csv_date_part(CsvDates *dates, int column, CellPart part, double *value, Error *error);

/* Tells what was assumed of the cells that have been read, and where they differ from those of training. */
void csv_note_dates(const CsvDates *dates);

/* These two read the whole table, once. */
const DateSurvey *csv_date_survey(CsvDates *dates, int column);
/* For an input's `date_formats` (docs/formats.md), such as "d/m/y early times" or "milliseconds". */
Label csv_date_format(CsvDates *dates, int column);
