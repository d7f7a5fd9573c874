/* A table read as series (docs/forecasts.md): its rows grouped by their keys, in the order of their times,
 * and numbered in steps. Steps without a row take no room. Failures are STATUS_FILE. */
#pragma once

#include "data/csv/inputs.h"
#include "data/series/frequency.h"

typedef enum { CHANNEL_NUMBER, CHANNEL_CLASS, CHANNEL_PRESENCE, CHANNEL_TEXT } ChannelKind;

/* One column, read in one way. An empty cell is NaN; a text is an index into the table's `texts`. */
typedef struct {
    ChannelKind kind;
    const char *column;
    const InputSpec *input; /* that has the classes, or whose limits the numbers must keep; NULL for a text */
    int position;           /* among that input's columns */
    int64_t empty_cells, unseen_names;
} Channel;
typedef VEC(Channel) ChannelVec;

typedef struct {
    Moment time;
    int64_t step; /* 0 at the table's latest time */
    int64_t line;
    int64_t first_cell; /* in the table's `cells` */
    int series;
} SeriesRow;

typedef struct {
    const char **key; /* a name for each column of `series` */
    const SeriesRow *first, *end;
} Series;

typedef struct {
    Arena arena;
    const char *path;
    const char *time_name; /* these two as the file has them */
    StringVec key_names;
    ChannelVec channels;
    VEC(Series) series; /* in the bytewise order of their keys */
    SeriesRow *rows;
    int64_t row_count;
    double *cells; /* [rows in the file's order, channels] */
    StringVec texts;
    Frequency frequency;
    /* How it writes times. */
    MonthDay month_day;
    bool has_t_before_hours;
    TimePrecision precision;
} SeriesTable;

/* `settings` has the time, the keys and any frequency; without one, that is learned. Reads `csv`, from
 * csv_open_for, to its end, and copies the channels. NULL on failure. */
SeriesTable *series_table_read(Csv *csv, const SourceSpec *settings, ChannelVec channels, Error *error);
/* Takes NULL. */
void series_table_free(SeriesTable *table);

/* The last stage of reading: sets any frequency that is not known, and the steps of the sorted rows. */
bool series_table_number_steps(SeriesTable *table, bool has_numbers, bool may_be_sparse, Error *error);

static inline double series_cell(const SeriesTable *table, const SeriesRow *row, int channel)
{
    return table->cells[row->first_cell + channel];
}

/* The first at or after the step; `end` if there is none. */
const SeriesRow *series_row_from(const Series *series, int64_t step);

/* Of any step, with a row or without. */
Moment series_time(const SeriesTable *table, const Series *series, int64_t step);
/* The same by the series that ends last. */
Moment table_time(const SeriesTable *table, int64_t step);
/* In ISO 8601, and as like the table's own as that allows. */
Label series_format_time(const SeriesTable *table, Moment time);
/* "the series 'north, 12'", or "the series" for the only one of a table without keys. */
Label series_name(const SeriesTable *table, const Series *series);
