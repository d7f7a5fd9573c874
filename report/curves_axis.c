#include "report/curves_axis.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WANTED_INTERVALS = 6 };

/* Keeps the lines off the edges, as a share of the range. */
static const double margin = 0.05;
/* Nearer to zero than this, the spacing of ticks would underflow. */
static const double smallest_value = 1e-290;

Label format_significant(double value, int digits)
{
    Label label = label_printf("%.*g", digits, value);
    const char *exponent = strchr(label.text, 'e');
    if (!exponent)
        return label;
    return label_printf("%.*se%ld", (int)(exponent - label.text), label.text, strtol(exponent + 1, NULL, 10));
}

/* The least of 1, 2 and 5 times a power of ten that is at least `least`. */
static double round_spacing(double least)
{
    double power = pow(10, floor(log10(least))), factor = least / power;
    return power * (factor <= 1 ? 1 : factor <= 2 ? 2 : factor <= 5 ? 5 : 10);
}

static void add_tick(PlotAxis *axis, double value, Label label)
{
    if (axis->tick_count < AXIS_MOST_TICKS)
        axis->ticks[axis->tick_count++] = (AxisTick){value, label};
}

PlotAxis axis_for_steps(int64_t last_step)
{
    static const char *const suffixes[] = {"", "k", "M", "G", "T", "P", "E"};
    PlotAxis axis = {.high = (double)max_i64(last_step, 1)};
    double spacing = fmax(1, round_spacing(axis.high / WANTED_INTERVALS)), unit = 1;
    int thousands = 0;
    for (; axis.high >= 5000 * unit || (thousands && axis.high >= 1000 * unit); thousands++)
        unit *= 1000;
    add_tick(&axis, 0, label_printf("0"));
    for (int k = 1; k * spacing <= axis.high; k++)
        add_tick(&axis, k * spacing, label_printf("%g%s", k * spacing / unit, suffixes[thousands]));
    return axis;
}

/* All of an axis's labels have the same number of decimals, unless that would make them long. */
static Label linear_label(double value, double spacing, double largest)
{
    int decimals = (int)fmax(0, ceil(-log10(spacing) - 0.01));
    if (decimals > 5 || largest >= 1e6)
        return format_significant(value, 6);
    return label_printf("%.*f", decimals, value);
}

static PlotAxis linear_axis(double least, double most)
{
    double largest = fmax(fabs(least), fabs(most)), room = margin * (most - least);
    if (largest < smallest_value)
        room = 1;
    else if (most - least < 1e-3 * largest) /* as good as constant: labels could not tell the ticks apart */
        room = (most - least < 1e-4 * largest ? 0.25 : 1e-3) * largest;
    PlotAxis axis = {.low = least >= 0 ? fmax(0, least - room) : least - room, .high = most + room};
    double spacing = round_spacing((axis.high - axis.low) / (WANTED_INTERVALS + 1));
    if (axis.low > 0 && axis.low < spacing / 2)
        axis.low = 0;
    /* Reaches a tick that is near, so that an accuracy has its 1.0 in view. */
    double next_tick = ceil(most / spacing) * spacing;
    if (next_tick - axis.high < spacing / 2)
        axis.high = fmax(axis.high, next_tick);
    for (int64_t k = (int64_t)ceil(axis.low / spacing); (double)k * spacing <= axis.high; k++)
        add_tick(&axis, (double)k * spacing, linear_label((double)k * spacing, spacing, largest));
    return axis;
}

static PlotAxis logarithmic_axis(double least, double most)
{
    static const int factors[] = {1, 2, 5};
    double decades = log10(most) - log10(least);
    double room = fmin(margin * decades, 5);
    PlotAxis axis = {.low = log10(least) - room, .high = log10(most) + room, .is_logarithmic = true};
    int stride = (int)fmax(1, round_spacing(decades / WANTED_INTERVALS));
    int factor_count = decades < 2.5 ? COUNT_OF(factors) : 1;
    for (int exponent = stride * (int)floor(axis.low / stride); exponent <= axis.high; exponent += stride) {
        for (int k = 0; k < factor_count; k++) {
            double place = exponent + log10(factors[k]), value = factors[k] * pow(10, exponent);
            if (place >= axis.low && place <= axis.high)
                add_tick(&axis, value, format_significant(value, axis.high < 5 ? 5 : 3));
        }
    }
    return axis;
}

PlotAxis axis_for_values(double *values, int count)
{
    if (!count)
        return (PlotAxis){.high = 1};
    qsort(values, count, sizeof *values, compare_doubles);
    double least = values[0], median = values[(count - 1) / 2], most = values[count - 1];
    /* A loss that now and then is exactly zero may rest on the floor of a logarithmic axis. */
    int zeros = 0;
    while (zeros < count && values[zeros] < smallest_value)
        zeros++;
    if (least >= 0 && zeros <= count / 10 && most > 10 * values[zeros] && most > 6 * median)
        return logarithmic_axis(values[zeros], most);
    return linear_axis(least, most);
}

double axis_fraction(const PlotAxis *axis, double value)
{
    double place = axis->is_logarithmic ? log10(fmax(value, smallest_value)) : value;
    return fmin(1, fmax(0, (place - axis->low) / (axis->high - axis->low)));
}
