#include "report/curves_series.h"

#include <math.h>

enum { FEWEST_TO_SMOOTH = 40 };

/* Beyond this, the differences and margins that drawing needs would overflow. */
static const double largest_value = 1e300;

static double weighted_mean(double a, int64_t a_weight, double b, int64_t b_weight)
{
    if (!a_weight || !b_weight)
        return a_weight ? a : b;
    return a + (b - a) * ((double)b_weight / (double)(a_weight + b_weight));
}

static SeriesPoint merge(SeriesPoint a, SeriesPoint b)
{
    return (SeriesPoint){.step = weighted_mean(a.step, a.records, b.step, b.records),
                         .value = weighted_mean(a.value, a.finite_records, b.value, b.finite_records),
                         .records = a.records + b.records,
                         .finite_records = a.finite_records + b.finite_records};
}

static void halve(Series *series)
{
    for (int k = 0; k < series->count; k += 2)
        series->points[k / 2] = merge(series->points[k], series->points[k + 1]);
    series->count /= 2;
    series->halvings++;
}

void series_add(Series *series, int64_t step, double value)
{
    series->last = value;
    if (fabs(value) > largest_value)
        value = copysign(largest_value, value);
    SeriesPoint point = {.step = (double)step, .value = value, .records = 1, .finite_records = !isnan(value)};
    SeriesPoint *latest = series->count ? &series->points[series->count - 1] : NULL;
    if (latest && latest->records < (int64_t)1 << series->halvings) {
        *latest = merge(*latest, point);
        return;
    }
    if (series->count == SERIES_CAPACITY)
        halve(series);
    series->points[series->count++] = point;
}

const SeriesPoint *series_point_at(const Series *series, int64_t step)
{
    const SeriesPoint *nearest = NULL;
    for (const SeriesPoint *point = series->points; step >= 0 && point < series->points + series->count;
         point++)
        if (!nearest || fabs(point->step - (double)step) < fabs(nearest->step - (double)step))
            nearest = point;
    bool has_it =
        nearest && nearest->finite_records && (nearest->records > 1 || nearest->step == (double)step);
    return has_it ? nearest : NULL;
}

/* The turning point test: pure noise turns at two points in three, a trend hardly ever. It works on any
 * scale. */
bool series_is_noisy(const Series *series)
{
    int turns = 0;
    double direction = 0;
    for (int k = 1; k < series->count; k++) {
        double change = series->points[k].value - series->points[k - 1].value;
        if (change > 0 || change < 0) {
            turns += direction * change < 0;
            direction = copysign(1, change);
        }
    }
    return series->count >= FEWEST_TO_SMOOTH && turns > series->count / 4;
}

/* A moving average with a triangular window, which does not reach across a gap. */
static double mean_around(const Series *series, int center, int radius)
{
    const SeriesPoint *points = series->points;
    double mean = points[center].value;
    int64_t total = points[center].finite_records * (radius + 1);
    for (int side = -1; side <= 1 && total; side += 2) {
        for (int distance = 1; distance <= radius; distance++) {
            int k = center + side * distance;
            if (k < 0 || k >= series->count || !points[k].finite_records)
                break;
            int64_t weight = points[k].finite_records * (radius + 1 - distance);
            mean = weighted_mean(mean, total, points[k].value, weight);
            total += weight;
        }
    }
    return mean;
}

void series_smooth(const Series *series, Series *smooth)
{
    *smooth = *series;
    /* Points that are means already need less smoothing. The window widens slowly, to keep the steep start of
     * a run. */
    int radius = 2 + series->count / (series->halvings < 3 ? 30 : 80);
    for (int k = 0; k < series->count; k++)
        smooth->points[k].value = mean_around(series, k, (int)min_i64(radius, (k + 1) / 3));
}
