/* The axes of the curves: ranges, and ticks at round numbers. */
#pragma once

#include "base/text.h"

enum { AXIS_MOST_TICKS = 12 };

typedef struct {
    double value;
    Label label;
} AxisTick;

typedef struct {
    double low, high; /* as powers of ten on a logarithmic axis */
    bool is_logarithmic;
    AxisTick ticks[AXIS_MOST_TICKS];
    int tick_count;
} PlotAxis;

PlotAxis axis_for_steps(int64_t last_step);

/* Logarithmic if most of the values would otherwise lie flat on the floor. Sorts them; all are finite. */
PlotAxis axis_for_values(double *values, int count);

/* From 0 at the low end to 1 at the high end, clamped to that range. */
double axis_fraction(const PlotAxis *axis, double value);

/* As %g, with a bare exponent: 2.5e-5. */
Label format_significant(double value, int digits);
