/* Which windows of a table of series are samples: for training, for evaluation, and for forecasts. */
#pragma once

#include "data/series/view.h"

/* Starts zeroed but for the first two members. Release `items` with free(). */
typedef struct {
    const SeriesView *view;
    const Notes *notes;
    Window *items;
    int64_t count, capacity;
    int64_t dropped; /* for `missing: drop` */
} Windows;

/* The first step of the latest `share` of the known values, or of a whole horizon if that is more. */
int64_t first_held_step(const SeriesView *view, double share);

/* Each of these appends to the list, series by series in the order of time, and fails if it adds nothing. */

/* All that have a target up to `last_visible`, as if the table ended there. */
bool add_training_windows(Windows *windows, int64_t last_visible, Error *error);
/* Those whose targets start at `first_step` or later. Where a series is long enough, only those with a whole
 * history and a whole horizon. */
bool add_eval_windows(Windows *windows, int64_t first_step, Error *error);
/* One at the end of each series; or if the model forecasts nothing, one for each row. */
bool add_prediction_windows(Windows *windows, Error *error);

/* Whether a feature has a gap that nothing fills. `scratch` holds any loaded input's sample. */
bool window_lacks_features(const SeriesView *view, Window window, double *scratch);
double *allocate_window_scratch(const SeriesView *view);
