/* One quantity over a run of any length, in a fixed number of points. */
#pragma once

#include "base/common.h"

/* Even, and about one for each pixel of a panel's width. */
enum { SERIES_CAPACITY = 512 };

/* The mean of consecutive records. */
typedef struct {
    double step;
    double value; /* of the finite records alone; NaN if there are none */
    int64_t records, finite_records;
} SeriesPoint;

/* A zeroed Series is empty and ready. */
typedef struct {
    SeriesPoint points[SERIES_CAPACITY];
    int count;
    int halvings; /* each point but the last stands for 2^halvings records */
    double last;  /* the latest record's own value */
} Series;

/* `value` is NaN for a record that is not finite. */
void series_add(Series *series, int64_t step, double value);

/* The point that has a finite record of this step; or NULL. Of points that are means, the nearest. */
const SeriesPoint *series_point_at(const Series *series, int64_t step);

/* Whether jitter hides the trend. */
bool series_is_noisy(const Series *series);
/* Keeps the steps and the gaps. */
void series_smooth(const Series *series, Series *smooth);
