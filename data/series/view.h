/* A table of series as a model's inputs see it: which column each reads, and what it gets around any step. */
#pragma once

#include "data/series/table.h"

/* Later than any step, with room for arithmetic. */
#define NEVER (INT64_MAX / 4)

enum { MOST_WINDOWS = 1 << 27 };
/* How far before its window a `season` looks for what fills a gap. */
enum { MOST_SEASONS_BACK = 8 };

typedef struct {
    int64_t first, last;
} StepRange;

/* One sample. */
typedef struct {
    const Series *series;
    int64_t origin; /* the step that the inputs call 0 */
} Window;

typedef struct {
    const DataSpec *spec;
    SeriesTable *table;
    const bool *is_loaded; /* for each input */
    IntVec *channels;      /* for each input; none if it reads the calendar */
    bool *is_forecast;     /* for each channel: whether a target has its column after step 0 */
    bool absent_is_zero;

    int target; /* the first input that is forecast, or NONE. A step is *known* if that has a value there */
    StepRange targets; /* of all of them; [0, 0] without any */
    int64_t history;   /* the steps up to 0 that features read */
    int64_t slack;     /* how far past a series' last known step an origin may lie */
    bool masks_gaps;   /* a loss can tell where its target has no value */

    StepRange *known; /* for each series; `first` is NEVER if it has no such step */
    int64_t last_known;
} SeriesView;

/* Whether the input is a target that reaches past step 0. */
bool input_is_forecast(const InputSpec *input);
bool column_is_forecast(const DataSpec *spec, const char *column);

/* Reads the file of `split`, for the inputs that are `wanted` and the view's target. The columns in `kept`
 * become the table's last channels. Blocks. Close the view even after a failure. */
bool series_view_open(SeriesView *view, const DataSpec *spec, Split split, const bool *wanted, StringVec kept,
                      const Notes *notes, Error *error);
void series_view_close(SeriesView *view);

static inline StepRange known_steps(const SeriesView *view, const Series *series)
{
    return view->known[series - view->table->series.items];
}

bool row_is_known(const SeriesView *view, const SeriesRow *row);
/* The first from `step` on, or NEVER. */
int64_t next_known_step(const SeriesView *view, const Series *series, int64_t step);
/* Counts the steps within a series that are not known, and tells of them. */
int64_t series_note_gaps(const SeriesView *view, const Notes *notes);

/* NaN in a gap. */
double series_view_value(const SeriesView *view, const Series *series, int channel, int64_t step);
/* An input's raw sample, [columns, steps], with NaN in the gaps that only its `missing` can fill. All that
 * the table has after `last_visible` counts as such a gap. Several threads may call it at once. */
void series_view_read(const SeriesView *view, int index, Window window, int64_t last_visible, double *values);
