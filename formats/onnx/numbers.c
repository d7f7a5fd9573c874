#include "formats/onnx/numbers.h"

#include <math.h>

#include "data/quantiles.h"
#include "data/sample.h"
#include "formats/onnx/formula.h"

const char *onnx_with(OnnxGraph *graph, const char *operation, const char *x, double number)
{
    return onnx_apply(graph, operation, x, onnx_double(graph, number));
}

const char *onnx_replace(OnnxGraph *graph, const char *condition, double number, const char *x)
{
    return onnx_apply(graph, "Where", condition, onnx_double(graph, number), x);
}

const char *onnx_refuse(OnnxGraph *graph, const char *x, const char *is_wrong, const char *message)
{
    const char *index = onnx_convert(graph, is_wrong, ONNX__ELEMENT__INT64);
    const char *zero = onnx_apply(graph, "Gather", onnx_doubles(graph, SHAPE(1), &(double){0}), index);
    vec_last(graph->nodes)->name = (char *)onnx_new_name(graph, message);
    return onnx_apply(graph, "Add", x, zero);
}

static const char *constant(OnnxGraph *graph, Onnx__Element element, Shape shape, const double *values)
{
    return (element == ONNX__ELEMENT__DOUBLE ? onnx_doubles : onnx_floats)(graph, shape, values);
}

/* Several numbers go along a sample's first dimension. */
static Shape channel_shape(const InputSpec *input, int64_t count)
{
    Shape shape = {.rank = count > 1 ? input->shape.rank : 0};
    for (int k = 0; k < shape.rank; k++)
        shape.dims[k] = k ? 1 : count;
    return shape;
}

/* Skipped where it would change nothing. */
static const char *apply_per_channel(OnnxGraph *graph, const InputSpec *input, const char *operation,
                                     const char *x, Onnx__Element element, NumberVec numbers, double neutral)
{
    vec_each (const double, number, numbers)
        if (*number != neutral)
            return onnx_apply(graph, operation, x,
                              constant(graph, element, channel_shape(input, numbers.count), numbers.items));
    return x;
}

/* `limits` are the lowest of each channel, and then the highest. Runtimes differ in what Clip, Min and Max
 * make of a NaN. */
static const char *hold_within(OnnxGraph *graph, const InputSpec *input, const char *x, const double *limits)
{
    int64_t channels = sample_channels(input);
    for (int side = 0; side < 2; side++) {
        const char *limit = onnx_doubles(graph, channel_shape(input, channels), limits + side * channels);
        x = onnx_apply(graph, "Where", onnx_apply(graph, side ? "Greater" : "Less", x, limit), limit, x);
    }
    return x;
}

static const char *clamp(OnnxGraph *graph, const InputSpec *input, const char *x)
{
    int64_t channels = sample_channels(input);
    double *limits = arena_new(graph->arena, double, 2 * channels);
    for (int64_t channel = 0; channel < channels; channel++) {
        limits[channel] = channel_limits(input, channel).lowest;
        limits[channels + channel] = channel_limits(input, channel).highest;
    }
    return hold_within(graph, input, x, limits);
}

/* A piecewise-linear function for each channel. The lists are [channels, room], and `from` is padded with
 * infinity. */
typedef struct {
    int64_t room; /* a power of two */
    double *from, *to, *slopes;
    double *limits; /* as hold_within takes them */
} Knots;

/* From the distinct quantiles to their ranks, or back. */
static Knots find_knots(Arena *arena, const InputSpec *input, bool is_inverse)
{
    int64_t channels = sample_channels(input), room = 2;
    while (room < input->quantiles.count / channels)
        room *= 2;
    Knots knots = {room, arena_new(arena, double, channels *room), arena_new(arena, double, channels *room),
                   arena_new(arena, double, channels *room), arena_new(arena, double, 2 * channels)};
    for (int64_t channel = 0; channel < channels; channel++) {
        NumberVec quantiles = channel_quantiles(input, channel);
        int64_t first = channel * room, at = first;
        for (int k = 0; k < quantiles.count; k++) {
            double value = quantiles.items[k], rank = quantile_rank(quantiles, value);
            if (k && value == quantiles.items[k - 1])
                continue;
            knots.from[at] = is_inverse ? rank : value;
            knots.to[at] = is_inverse ? value : rank;
            if (k)
                knots.slopes[at - 1] =
                    (knots.to[at] - knots.to[at - 1]) / (knots.from[at] - knots.from[at - 1]);
            at++;
        }
        knots.limits[channel] = knots.from[first];
        knots.limits[channels + channel] = knots.from[at - 1];
        while (at < first + room)
            knots.from[at++] = INFINITY;
    }
    return knots;
}

/* Binary search, unrolled, for the last knot that is not above `x`. */
static const char *interpolate(OnnxGraph *graph, const InputSpec *input, const char *x, bool is_inverse)
{
    Knots knots = find_knots(graph->arena, input, is_inverse);
    int64_t channels = sample_channels(input), *firsts = arena_new(graph->arena, int64_t, channels);
    for (int64_t channel = 0; channel < channels; channel++)
        firsts[channel] = channel * knots.room;
    Shape size = SHAPE(channels * knots.room);
    x = hold_within(graph, input, x, knots.limits);
    const char *from = onnx_doubles(graph, size, knots.from);
    const char *index = onnx_int_tensor(graph, channel_shape(input, channels), firsts);
    for (int64_t stride = knots.room / 2; stride; stride /= 2) {
        const char *next = onnx_apply(graph, "Add", index, onnx_int(graph, stride));
        const char *is_reached = onnx_apply(graph, "LessOrEqual", onnx_apply(graph, "Gather", from, next), x);
        index = onnx_apply(graph, "Where", is_reached, next, index);
    }
    const char *past = onnx_apply(graph, "Sub", x, onnx_apply(graph, "Gather", from, index));
    const char *slope = onnx_apply(graph, "Gather", onnx_doubles(graph, size, knots.slopes), index);
    const char *start = onnx_apply(graph, "Gather", onnx_doubles(graph, size, knots.to), index);
    return onnx_apply(graph, "Add", start, onnx_apply(graph, "Mul", past, slope));
}

static NumberVec scale_of(const InputSpec *input)
{
    return (NumberVec){(double *)&input->scale, 1, 1};
}

const char *onnx_normalise(OnnxGraph *graph, const InputSpec *input, const char *x, Onnx__Element element)
{
    if (element != ONNX__ELEMENT__DOUBLE && (input->is_quantile || input->clamp))
        x = onnx_convert(graph, x, element = ONNX__ELEMENT__DOUBLE);
    if (input->fills.count) {
        const char *fills =
            constant(graph, element, input->fills.count > 1 ? input->shape : (Shape){0}, input->fills.items);
        x = onnx_apply(graph, "Where", onnx_apply(graph, "IsNaN", x), fills, x);
    }
    if (input->quantiles.count)
        x = interpolate(graph, input, x, false);
    else if (input->clamp && input->ranges.count)
        x = clamp(graph, input, x);
    if (input->log1p)
        x = element == ONNX__ELEMENT__DOUBLE ? onnx_apply(graph, "Log", onnx_with(graph, "Add", x, 1))
                                             : onnx_compute(graph, "x: log1p(x)", x);
    x = apply_per_channel(graph, input, "Mul", x, element, scale_of(input), 1);
    x = apply_per_channel(graph, input, "Sub", x, element, input->mean, 0);
    x = apply_per_channel(graph, input, "Div", x, element, input->std, 1);
    return element == ONNX__ELEMENT__FLOAT ? x : onnx_convert(graph, x, ONNX__ELEMENT__FLOAT);
}

const char *onnx_restore(OnnxGraph *graph, const InputSpec *input, const char *x)
{
    x = onnx_convert(graph, x, ONNX__ELEMENT__DOUBLE);
    x = apply_per_channel(graph, input, "Mul", x, ONNX__ELEMENT__DOUBLE, input->std, 1);
    x = apply_per_channel(graph, input, "Add", x, ONNX__ELEMENT__DOUBLE, input->mean, 0);
    x = apply_per_channel(graph, input, "Div", x, ONNX__ELEMENT__DOUBLE, scale_of(input), 1);
    if (input->quantiles.count)
        return interpolate(graph, input, x, true);
    return input->log1p ? onnx_with(graph, "Sub", onnx_apply(graph, "Exp", x), 1) : x;
}
