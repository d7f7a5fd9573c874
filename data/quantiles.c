#include "data/quantiles.h"

#include <math.h>
#include <stdlib.h>

#include "data/sample.h"
#include "data/source.h"

/* The quantiles come from a sample of the rows, so that learning them takes at most 128 MiB. */
enum { MOST_QUANTILES = 257, MOST_SAMPLED_ROWS = 100000, MOST_SAMPLED_VALUES = 16 << 20 };

bool range_is_learned(const DataSpec *spec, const InputSpec *input)
{
    return input->clamp || input->is_quantile ||
           (input->standardize && input->role == INPUT_FEATURE &&
            (input_has_column_per_element(input) || input->steps.count) &&
            spec->sources[SPLIT_TRAIN].kind == SOURCE_CSV);
}

/* Sorts `values`. The ends are those of all rows, sampled or not. */
static void push_quantiles(Arena *arena, NumberVec *quantiles, int wanted, double *values, int64_t count,
                           ValueRange range)
{
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    vec_push(arena, quantiles, range.lowest);
    for (int k = 1; k < wanted - 1; k++)
        vec_push(arena, quantiles,
                 count ? values[(k * (count - 1) + wanted / 2) / (wanted - 1)] : range.lowest);
    vec_push(arena, quantiles, range.highest);
}

/* One row of each `stride`, at random: a fixed one would meet only one shop of a table that cycles through
 * them. */
static bool is_sampled(int64_t row, int64_t stride)
{
    return row % stride == (int64_t)random_below(0, (uint64_t)(row / stride), (uint64_t)stride);
}

void quantiles_learn(Arena *arena, InputSpec *input, int index, const Dataset *training)
{
    int64_t channels = sample_channels(input), elements = shape_elements(input->shape);
    int64_t length = elements / channels, rows = dataset_rows(training);
    int64_t stride = divide_up(rows, min_i64(MOST_SAMPLED_ROWS, divide_up(MOST_SAMPLED_VALUES, elements)));
    int64_t room = input->is_quantile ? divide_up(rows, stride) * length : 0;
    void *scratch = allocate(1, dataset_scratch_size(training));
    double *values = allocate(elements, sizeof *values);
    double *sampled = allocate(channels * room + 1, sizeof *sampled); /* [channels, room] */
    int64_t *counts = allocate(channels, sizeof *counts);
    ValueRange *ranges = allocate(channels, sizeof *ranges);
    for (int64_t channel = 0; channel < channels; channel++)
        ranges[channel] = (ValueRange){INFINITY, -INFINITY};
    for (int64_t row = 0; row < rows; row++) {
        /* Gaps that the mean fills would crowd the quantiles there. */
        Scalars raw = input->missing == MISSING_MEAN ? dataset_read_raw(training, index, row, scratch)
                                                     : dataset_read_filled(training, index, row, scratch);
        scalars_to_doubles(raw, 0, elements, values);
        bool is_kept = room && is_sampled(row, stride);
        for (int64_t channel = 0, k = 0; channel < channels; channel++) {
            for (ValueRange *range = &ranges[channel]; k < (channel + 1) * length; k++) {
                range->lowest = values[k] < range->lowest ? values[k] : range->lowest;
                range->highest = values[k] > range->highest ? values[k] : range->highest;
                if (is_kept && !isnan(values[k]))
                    sampled[channel * room + counts[channel]++] = values[k];
            }
        }
    }
    input->ranges = input->quantiles = (NumberVec){0};
    for (int64_t channel = 0; channel < channels; channel++) {
        ValueRange range =
            ranges[channel].lowest <= ranges[channel].highest ? ranges[channel] : (ValueRange){0};
        vec_push(arena, &input->ranges, range.lowest);
        vec_push(arena, &input->ranges, range.highest);
        if (room)
            push_quantiles(arena, &input->quantiles, (int)min_i64(max_i64(room, 2), MOST_QUANTILES),
                           sampled + channel * room, counts[channel], range);
    }
    free(ranges);
    free(counts);
    free(sampled);
    free(values);
    free(scratch);
}

static bool rises_in_each_channel(NumberVec numbers, int64_t channels)
{
    int64_t length = numbers.count / channels;
    if (numbers.count && (length < 2 || numbers.count % channels))
        return false;
    for (int k = 1; k < numbers.count; k++)
        if (k % length && numbers.items[k] < numbers.items[k - 1])
            return false;
    return true;
}

bool quantiles_are_sound(const InputSpec *input)
{
    int64_t channels = sample_channels(input);
    return (!input->ranges.count || input->ranges.count == 2 * channels) &&
           rises_in_each_channel(input->ranges, channels) &&
           rises_in_each_channel(input->quantiles, channels);
}

NumberVec channel_quantiles(const InputSpec *input, int64_t channel)
{
    int count = (int)(input->quantiles.count / sample_channels(input));
    return (NumberVec){input->quantiles.items + channel * count, count, count};
}

/* How many are below the value; or, for `includes_equal`, not above it. */
static int count_below(NumberVec sorted, double value, bool includes_equal)
{
    int low = 0, high = sorted.count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (sorted.items[middle] < value || (includes_equal && sorted.items[middle] == value))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static double mid_rank(NumberVec quantiles, int index)
{
    const double *at = quantiles.items + index;
    bool is_tied = (index && at[-1] == *at) || (index + 1 < quantiles.count && at[1] == *at);
    int twice =
        is_tied ? count_below(quantiles, *at, false) + count_below(quantiles, *at, true) - 1 : 2 * index;
    return twice / (2.0 * (quantiles.count - 1));
}

double quantile_rank(NumberVec quantiles, double value)
{
    if (isnan(value))
        return value;
    int above = count_below(quantiles, value, true);
    if (!above || above == quantiles.count)
        return mid_rank(quantiles, above ? above - 1 : 0);
    double low = quantiles.items[above - 1], share = (value - low) / (quantiles.items[above] - low);
    double low_rank = mid_rank(quantiles, above - 1);
    return low_rank + share * (mid_rank(quantiles, above) - low_rank);
}

double quantile_at_rank(NumberVec quantiles, double rank)
{
    if (isnan(rank))
        return rank;
    int above = (int)fmin(fmax(rank, 0) * (quantiles.count - 1), quantiles.count - 1);
    if (mid_rank(quantiles, above) <= rank)
        above = count_below(quantiles, quantiles.items[above], true);
    else
        above = count_below(quantiles, quantiles.items[above], false);
    if (!above || above == quantiles.count)
        return quantiles.items[above ? above - 1 : 0];
    double low = quantiles.items[above - 1], low_rank = mid_rank(quantiles, above - 1);
    return low + (rank - low_rank) / (mid_rank(quantiles, above) - low_rank) * (quantiles.items[above] - low);
}

ValueRange channel_range(const InputSpec *input, int64_t channel)
{
    return (ValueRange){input->ranges.items[2 * channel], input->ranges.items[2 * channel + 1]};
}

ValueRange channel_limits(const InputSpec *input, int64_t channel)
{
    ValueRange range = channel_range(input, channel);
    /* Later rows are expected to lie beyond the times of training, and a trend should reach them. */
    double share = input->cell_part == CELL_TIME ? 1.5 : 0.25,
           margin = share * (range.highest - range.lowest);
    ValueRange limits = {range.lowest - margin, range.highest + margin};
    /* A logarithm puts 0 far below amounts of 1,000 and more, however wide their range is. */
    if (input->log1p) {
        double low = log1p(range.lowest), high = log1p(range.highest);
        limits.lowest = fmin(fmax(limits.lowest, expm1(low - share * (high - low))), range.lowest);
    }
    return limits;
}
