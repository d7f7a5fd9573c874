#include "data/sample.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdalign.h>
#include <stdlib.h>

#include "data/quantiles.h"

size_t sample_buffer_size(const InputSpec *input)
{
    return round_up(shape_elements(input->shape) * LARGEST_SCALAR_SIZE, alignof(max_align_t));
}

int64_t sample_channels(const InputSpec *input)
{
    if (input->steps.count)
        return input_column_count(input);
    return input->shape.rank ? input->shape.dims[0] : 1;
}

int sample_runs(const InputSpec *input)
{
    return (int)max_i64(input->mean.count, input->std.count);
}

static double number_for_run(NumberVec numbers, int run)
{
    return numbers.items[numbers.count > 1 ? run : 0];
}

static int64_t channel_of(const InputSpec *input, int64_t element)
{
    return element / (shape_elements(input->shape) / sample_channels(input));
}

/* Until training has learned the ranges, as while a source is checked, values stay as they are. */
static void apply_order_statistics(const InputSpec *input, int64_t first, int64_t count, double *values)
{
    int64_t length = shape_elements(input->shape) / sample_channels(input);
    for (int64_t k = 0; input->quantiles.count && k < count; k++)
        values[k] = quantile_rank(channel_quantiles(input, (first + k) / length), values[k]);
    for (int64_t k = 0; input->clamp && !input->is_quantile && input->ranges.count && k < count; k++) {
        ValueRange limits = channel_limits(input, (first + k) / length);
        values[k] = values[k] < limits.lowest    ? limits.lowest
                    : values[k] > limits.highest ? limits.highest
                                                 : values[k];
    }
}

void sample_scale(const InputSpec *input, Scalars raw, int64_t first, int64_t count, double *destination)
{
    scalars_to_doubles(raw, first, count, destination);
    if (input->is_quantile || input->clamp)
        apply_order_statistics(input, first, count, destination);
    for (int64_t k = 0; input->log1p && k < count; k++)
        destination[k] = log1p(destination[k]);
    double scale = input->scale;
    if (scale != 1)
        VECTOR_LOOP(k, count, destination[k] *= scale);
}

/* In double precision, so that a large mean does not cost a small deviation its digits. */
static void convert_numbers(const InputSpec *input, Scalars raw, int64_t elements, float *destination)
{
    int64_t run_length = elements / sample_runs(input);
    for (int64_t first = 0; first < elements; first += SCALAR_CHUNK) {
        double values[SCALAR_CHUNK];
        int64_t end = min_i64(first + SCALAR_CHUNK, elements), at = first;
        sample_scale(input, raw, first, end - first, values);
        for (int run = (int)(first / run_length); at < end; run++) {
            double mean = number_for_run(input->mean, run), std = number_for_run(input->std, run);
            int64_t length = min_i64((run + 1) * run_length, end) - at;
            VECTOR_LOOP(k, length, destination[at + k] = (float)((values[at - first + k] - mean) / std));
            at += length;
        }
    }
}

/* Bytes have so few digits that single precision, at twice the speed, loses nothing that matters. */
static inline __attribute__((always_inline)) void convert_bytes(const InputSpec *input,
                                                                const uint8_t *restrict bytes,
                                                                int64_t elements, float *restrict destination)
{
    int runs = sample_runs(input);
    int64_t run_length = elements / runs;
    for (int run = 0; run < runs; run++, bytes += run_length, destination += run_length) {
        double std = number_for_run(input->std, run);
        float gain = (float)(input->scale / std), offset = (float)(number_for_run(input->mean, run) / std);
        VECTOR_LOOP(k, run_length, destination[k] = (float)bytes[k] * gain - offset);
    }
}

/* The same loop in AVX2, with the same bits. */
#if defined(__x86_64__)
__attribute__((target("avx2"))) static void convert_bytes_wide(const InputSpec *input,
                                                               const uint8_t *restrict bytes,
                                                               int64_t elements, float *restrict destination)
{
    convert_bytes(input, bytes, elements, destination);
}
#endif

static void convert_bytes_fastest(const InputSpec *input, const uint8_t *restrict bytes, int64_t elements,
                                  float *restrict destination)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) {
        convert_bytes_wide(input, bytes, elements, destination);
        return;
    }
#endif
    convert_bytes(input, bytes, elements, destination);
}

static void convert_classes(Scalars raw, int64_t elements, int32_t *destination)
{
    for (int64_t first = 0; first < elements; first += SCALAR_CHUNK) {
        double values[SCALAR_CHUNK];
        int64_t count = min_i64(elements - first, SCALAR_CHUNK);
        scalars_to_doubles(raw, first, count, values);
        VECTOR_LOOP(k, count, destination[first + k] = (int32_t)values[k]);
    }
}

static bool keeps_values(const InputSpec *input)
{
    return input_is_affine(input) && input->scale == 1 && sample_runs(input) == 1 &&
           input->mean.items[0] == 0 && input->std.items[0] == 1;
}

void sample_convert(const InputSpec *input, Scalars raw, void *destination)
{
    int64_t elements = shape_elements(input->shape);
    if (input->classes)
        convert_classes(raw, elements, destination);
    else if (raw.type == SCALAR_U8 && input_is_affine(input))
        convert_bytes_fastest(input, raw.bytes, elements, destination);
    else if (keeps_values(input))
        scalars_to_floats(raw, 0, elements, destination);
    else
        convert_numbers(input, raw, elements, destination);
}

void sample_convert_every_byte(const InputSpec *input, float *destination)
{
    int64_t count = (int64_t)sample_runs(input) * (UINT8_MAX + 1);
    uint8_t *bytes = allocate(count, 1);
    for (int64_t k = 0; k < count; k++)
        bytes[k] = (uint8_t)k;
    convert_bytes_fastest(input, bytes, count, destination);
    free(bytes);
}

bool sample_needs_check(const InputSpec *input, ScalarType type)
{
    double lowest = scalar_lowest(type), highest = scalar_highest(type);
    if (input->classes)
        return lowest < 0 || highest >= (double)input->classes;
    if (input->log1p && lowest < 0)
        return true;
    for (int run = 0; run < sample_runs(input); run++) {
        double largest = fmax(-lowest, highest) * fabs(input->scale) + fabs(number_for_run(input->mean, run));
        if (!(largest / fabs(number_for_run(input->std, run)) < FLT_MAX / 2))
            return true;
    }
    return false;
}

bool sample_check_class(const InputSpec *input, double label, Error *error)
{
    bool is_ignored = input->has_ignored_label && label == (double)input->ignored_label;
    if ((label >= 0 && label < (double)input->classes && label == (double)(int32_t)label) ||
        (is_ignored && label >= INT32_MIN && label <= INT32_MAX))
        return true;
    if (!isfinite(label) || label != floor(label))
        return fail(error, STATUS_FILE,
                    "%.15g is not a whole number, but input '%s' has classes; fix the label, or remove "
                    "`classes` if the input is a quantity",
                    label, input->name);
    const char *advice = "fix the label, or raise `classes`";
    if (label < 0)
        advice = "fix the label, or make it the `ignore_index` of every loss and metric";
    else if (label == (double)input->classes)
        advice = "count labels from 0, or raise `classes`";
    return fail(error, STATUS_FILE, "%.15g is outside the classes of input '%s', 0 to %" PRId64 "; %s", label,
                input->name, input->classes - 1, advice);
}

static bool explain_not_finite(const InputSpec *input, double raw, Error *error)
{
    if (!isfinite(raw))
        return fail(error, STATUS_FILE, "%s is not a finite number; replace it or remove the row",
                    isnan(raw) ? "NaN"
                    : raw > 0  ? "inf"
                               : "-inf");
    if (input->log1p && raw <= -1)
        return fail(error, STATUS_FILE,
                    "log1p of %g is not finite; the `transform` of input '%s' needs values above -1", raw,
                    input->name);
    return fail(error, STATUS_FILE,
                "%g is not finite once it is scaled and made a 32-bit float; replace it, or give input '%s' "
                "a smaller `scale`",
                raw, input->name);
}

bool sample_check(const InputSpec *input, Scalars raw, void *scratch, Error *error)
{
    int64_t elements = shape_elements(input->shape);
    double *values = scratch;
    if (input->classes) {
        scalars_to_doubles(raw, 0, elements, values);
        for (int64_t k = 0; k < elements; k++)
            if (!sample_check_class(input, values[k], error))
                return false;
        return true;
    }
    sample_convert(input, raw, scratch);
    int64_t wrong = floats_find_not_finite(scratch, elements);
    if (wrong == NONE)
        return true;
    scalars_to_doubles(raw, wrong, 1, values);
    return explain_not_finite(input, values[0], error);
}

double sample_restore(const InputSpec *input, int64_t element, double value)
{
    int run = (int)(element / (shape_elements(input->shape) / sample_runs(input)));
    double raw = (value * number_for_run(input->std, run) + number_for_run(input->mean, run)) / input->scale;
    if (input->quantiles.count)
        return quantile_at_rank(channel_quantiles(input, channel_of(input, element)), raw);
    return input->log1p ? expm1(raw) : raw;
}
