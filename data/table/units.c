#include "data/table/units.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "data/classes.h"
#include "data/dates/calendar.h"
#include "data/quantiles.h"
#include "data/sample.h"
#include "data/standardize.h"

/* Another unit, or 12 where training had 12%, gives confident nonsense and no error. By Chebyshev's
 * inequality, at most one training row in 16 lies four deviations from the mean; among a few rows, though,
 * most may well be outliers. */
void csv_warn_of_other_units(Csv *csv, const InputSpec *input, Scalars values, int64_t rows, const bool *gaps)
{
    enum { SAMPLED_ROWS = 1000, FEW_ROWS = 10 };
    if (!standardize_is_known(input) || input_reads_dates(input))
        return;
    Arena *arena = &csv->arena;
    int64_t width = shape_elements(input->shape);
    float *scores = arena_new(arena, float, width);
    int *far = arena_new(arena, int, width), *filled = arena_new(arena, int, width);
    InputSpec unclamped = *input;
    unclamped.clamp = false;
    float limit = rows < FEW_ROWS ? 20 : 4;
    for (int64_t row = 0; row < rows; row += divide_up(rows, SAMPLED_ROWS)) {
        if (gaps && gaps[row])
            continue;
        sample_convert(&unclamped,
                       (Scalars){values.type, values.bytes + row * width * scalar_size(values.type)}, scores);
        for (int k = 0; k < width; k++) {
            filled[k] += !isnan(scores[k]);
            far[k] += fabsf(scores[k]) > limit;
        }
    }
    StringVec columns = {0};
    for (int k = 0; k < width; k++)
        if (2 * far[k] > filled[k])
            vec_push(arena, &columns,
                     arena_printf(arena, "'%s' (about %.4g in training)", input_column(input, k),
                                  sample_restore(input, k, 0)));
    if (columns.count)
        add_note(csv->notes, NOTE_WARNING,
                 "%s: most numbers are far from those that training saw in %s; check the unit", csv->row.path,
                 list_names(columns).text);
}

static int64_t channel_of_column(const InputSpec *input, int column)
{
    return column * sample_channels(input) / input_column_count(input);
}

static Label format_value(const InputSpec *input, double value)
{
    return input->cell_part == CELL_TIME ? format_time(value * SECONDS_PER_DAY, TIME_IN_DAYS)
                                         : label_printf("%.7g", value);
}

void count_far_value(FarValues *far, const InputSpec *input, int column, double value, int64_t line)
{
    if (!input->ranges.count || input->role != INPUT_FEATURE ||
        !(input_has_column_per_element(input) || input->steps.count))
        return;
    /* Training saw its values as the table holds them: as floats, where those are exact enough. */
    ValueRange limits = channel_limits(input, channel_of_column(input, column));
    double rounding = fabs(value) * FLT_EPSILON;
    if ((value < limits.lowest - rounding || value > limits.highest + rounding) && !far->count++)
        *far = (FarValues){1, line, column, value};
}

void csv_warn_of_far_values(const Csv *csv, const InputSpec *input, FarValues far)
{
    if (!far.count)
        return;
    ValueRange range = channel_range(input, channel_of_column(input, far.column));
    add_note(csv->notes, NOTE_WARNING,
             "%s:%" PRId64 ": column '%s' has %s, far outside the %s to %s of training%s; %s", csv->row.path,
             far.line, input_column(input, far.column), format_value(input, far.value).text,
             format_value(input, range.lowest).text, format_value(input, range.highest).text,
             far.count > 1 ? label_printf(" (the first of %s such cells)", format_count(far.count).text).text
                           : "",
             input->clamp || input->is_quantile
                 ? "the net sees it as near that range, so check the value, or train on rows like it"
                 : "check the value, or train with `clamp: true`, since the prediction may be far off");
}
