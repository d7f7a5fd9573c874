#include "data/standardize.h"

#include <math.h>
#include <stdlib.h>

#include "data/sample.h"
#include "data/source.h"

/* The shifted-data algorithm for the variance: sums of the distances from `origin`, the channel's first
 * value. So a large mean cancels no digits, and a constant channel has a deviation of exactly 0. */
typedef struct {
    double origin, sum, squares;
} Moments;

static bool is_learned(const DataSpec *spec, const bool *needed, int input)
{
    return spec->inputs.items[input].standardize && (!needed || needed[input]);
}

bool standardize_is_wanted(const DataSpec *spec, const bool *needed)
{
    for (int k = 0; k < spec->inputs.count; k++)
        if (is_learned(spec, needed, k))
            return true;
    return false;
}

/* Several accumulators, to hide the latency of each addition. */
static void add_values(Moments *moments, const double *values, int64_t count)
{
    enum { SUMS = 4 };
    double sums[SUMS] = {0}, squares[SUMS] = {0}, origin = moments->origin;
    for (; count >= SUMS; count -= SUMS, values += SUMS) {
        for (int k = 0; k < SUMS; k++) {
            sums[k] += values[k] - origin;
            squares[k] += (values[k] - origin) * (values[k] - origin);
        }
    }
    for (int64_t k = 0; k < count; k++) {
        moments->sum += values[k] - origin;
        moments->squares += (values[k] - origin) * (values[k] - origin);
    }
    moments->sum += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    moments->squares += (squares[0] + squares[1]) + (squares[2] + squares[3]);
}

static void learn_input(Arena *arena, InputSpec *input, int index, const Dataset *training, void *scratch)
{
    int64_t channels = sample_channels(input), elements = shape_elements(input->shape);
    int64_t length = elements / channels, rows = dataset_rows(training);
    Moments *moments = allocate(channels, sizeof *moments);
    double *values = allocate(elements, sizeof *values); /* [channels, length] */
    for (int64_t row = 0; row < rows; row++) {
        sample_scale(input, dataset_read_filled(training, index, row, scratch), 0, elements, values);
        for (int64_t channel = 0; channel < channels; channel++) {
            if (!row)
                moments[channel].origin = values[channel * length];
            add_values(&moments[channel], values + channel * length, length);
        }
    }
    input->mean = input->std = (NumberVec){0};
    double count = (double)rows * (double)length;
    for (int64_t channel = 0; channel < channels; channel++) {
        double distance = moments[channel].sum / count;
        double variance = moments[channel].squares / count - distance * distance;
        vec_push(arena, &input->mean, moments[channel].origin + distance);
        vec_push(arena, &input->std, variance > 0 ? sqrt(variance) : 1);
    }
    free(values);
    free(moments);
}

void standardize_learn(Arena *arena, DataSpec *spec, const Dataset *training)
{
    void *scratch = allocate(1, dataset_scratch_size(training));
    for (int k = 0; k < spec->inputs.count; k++)
        if (spec->inputs.items[k].standardize && dataset_has_input(training, k))
            learn_input(arena, &spec->inputs.items[k], k, training, scratch);
    free(scratch);
}

bool standardize_is_known(const InputSpec *input)
{
    return input->standardize &&
           (input->mean.count > 1 || input->mean.items[0] != 0 || input->std.items[0] != 1);
}

Json *standardize_to_json(const DataSpec *spec)
{
    Json *learned = json_new_object();
    vec_each (const InputSpec, input, spec->inputs) {
        if (!input->standardize)
            continue;
        Json *entry = json_put(learned, input->name, json_new_object());
        json_put(entry, "mean", json_new_numbers(input->mean.items, input->mean.count));
        json_put(entry, "std", json_new_numbers(input->std.items, input->std.count));
    }
    return learned;
}

/* One number, or one for each channel, all above `floor`. */
static bool numbers_from_json(Arena *arena, const Json *array, int64_t channels, double floor,
                              NumberVec *numbers)
{
    int count = json_length(array);
    for (int k = 0; k < count; k++) {
        double number;
        if (!json_as_number(json_item(array, k), &number) || number <= floor)
            return false;
        vec_push(arena, numbers, number);
    }
    return count == 1 || count == channels;
}

bool standardize_restore(Arena *arena, DataSpec *spec, const bool *needed, const Json *learned,
                         const char *path, Error *error)
{
    for (int k = 0; k < spec->inputs.count; k++) {
        InputSpec *input = &spec->inputs.items[k];
        if (!is_learned(spec, needed, k))
            continue;
        const Json *entry = json_member(learned, input->name);
        if (!entry)
            return fail(
                error, STATUS_FILE,
                "input '%s' has `standardize`, but %s holds no mean and deviation for it; use weights "
                "that were trained with this model, or write `mean` and `std` instead",
                input->name, path);
        NumberVec mean = {0}, std = {0};
        int64_t channels = sample_channels(input);
        if (!numbers_from_json(arena, json_member(entry, "mean"), channels, -INFINITY, &mean) ||
            !numbers_from_json(arena, json_member(entry, "std"), channels, 0, &std))
            return fail(error, STATUS_FILE,
                        "the means and deviations in %s do not fit input '%s' of shape %s; use weights that "
                        "were trained with this model",
                        path, input->name, format_shape(input->shape).text);
        input->mean = mean;
        input->std = std;
    }
    return true;
}
