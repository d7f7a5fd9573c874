#include "data/pictures/resample.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/pictures/augment.h"
#include "data/sample.h"

/* The decoder's own scaling is crude, so it leaves at least this much for the filter to do. */
static const double least_filtered_ratio = 2;

/* Along one axis, `count` pixels of the sample, `stride` apart from `offset` on, come from a stretch of the
 * picture. */
typedef struct {
    double start, length;
    int64_t count, offset, stride;
} ResampleAxis;

/* An antialiasing filter: for each pixel of the sample, weights over `taps` pixels of the
 * picture from `first` on. */
typedef struct {
    int64_t taps;
    int64_t *first;
    float *weights; /* [count, taps] */
} Filter;

/* A side that is too short after scaling is padded, as by CenterCrop. */
static ResampleAxis centre_axis(int64_t size, double factor, int64_t wanted, int64_t stride)
{
    double scaled = fmax(floor((double)size * factor + 1e-9), 1), step = (double)size / scaled;
    if (scaled < (double)wanted)
        return (ResampleAxis){0, (double)size, (int64_t)scaled, (wanted - (int64_t)scaled) / 2 * stride,
                              stride};
    return (ResampleAxis){nearbyint((scaled - (double)wanted) / 2) * step, (double)wanted * step, wanted, 0,
                          stride};
}

static void reverse_axis(ResampleAxis *axis, int64_t size)
{
    axis->start = (double)size - axis->start - axis->length;
    axis->offset += (axis->count - 1) * axis->stride;
    axis->stride = -axis->stride;
}

/* The box is chosen in the upright picture, then expressed along the stored one's axes. */
static void choose_axes(PictureHeader header, const InputSpec *input, const RandomKey *crop,
                        ResampleAxis *across, ResampleAxis *down)
{
    bool is_transposed = picture_is_transposed(header);
    int64_t width = upright_width(header), height = upright_height(header);
    int64_t wanted_height = input->shape.dims[1], wanted_width = input->shape.dims[2];
    double factor = input->resize
                        ? (double)input->resize / (double)min_i64(width, height)
                        : fmax((double)wanted_width / (double)width, (double)wanted_height / (double)height);
    ResampleAxis x = centre_axis(width, factor, wanted_width, 1),
                 y = centre_axis(height, factor, wanted_height, wanted_width);
    if (crop || input->squeezes) {
        CropBox box =
            crop ? random_crop_box(*crop, height, width) : (CropBox){.height = height, .width = width};
        x = (ResampleAxis){(double)box.left, (double)box.width, wanted_width, 0, 1};
        y = (ResampleAxis){(double)box.top, (double)box.height, wanted_height, 0, wanted_width};
    }
    if (picture_is_mirrored(header))
        reverse_axis(&x, width);
    if (picture_is_upside_down(header))
        reverse_axis(&y, height);
    *across = is_transposed ? y : x;
    *down = is_transposed ? x : y;
}

PictureWindow picture_window(int64_t height, int64_t width, const InputSpec *input, const RandomKey *crop)
{
    ResampleAxis x, y;
    choose_axes((PictureHeader){.width = width, .height = height, .orientation = 1}, input, crop, &x, &y);
    double across = x.length / (double)x.count, down = y.length / (double)y.count;
    int64_t lines_above = y.offset / y.stride;
    return (PictureWindow){y.start - (double)lines_above * down, x.start - (double)x.offset * across,
                           (double)input->shape.dims[1] * down, (double)input->shape.dims[2] * across};
}

/* A triangle, or Keys' cubic with a = -0.5: Pillow's bilinear and bicubic filters. */
static double filter_weight(double distance, bool is_bicubic)
{
    if (!is_bicubic)
        return fmax(1 - distance, 0);
    if (distance < 1)
        return (1.5 * distance - 2.5) * distance * distance + 1;
    return distance < 2 ? ((2.5 - 0.5 * distance) * distance - 4) * distance + 2 : 0;
}

static Filter make_filter(Arena *arena, ResampleAxis axis, int64_t size, int reduction, bool is_bicubic)
{
    double step = axis.length / reduction / (double)axis.count, spread = fmax(step, 1);
    double radius = is_bicubic ? 2 * spread : spread;
    int64_t taps = min_i64((int64_t)ceil(2 * radius), size);
    Filter filter = {taps, arena_new(arena, int64_t, axis.count), arena_new(arena, float, axis.count *taps)};
    for (int64_t k = 0; k < axis.count; k++) {
        double centre = axis.start / reduction + ((double)k + 0.5) * step;
        int64_t first = min_i64(max_i64((int64_t)floor(centre - radius + 0.5), 0), size - taps);
        filter.first[k] = first;
        float *weights = filter.weights + k * taps, sum = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            weights[tap] =
                (float)filter_weight(fabs((double)(first + tap) + 0.5 - centre) / spread, is_bicubic);
            sum += weights[tap];
        }
        for (int64_t tap = 0; tap < taps; tap++)
            weights[tap] /= sum;
    }
    return filter;
}

static void add_bytes(float *restrict sums, const uint8_t *restrict line, float weight, int64_t count)
{
    VECTOR_LOOP(k, count, sums[k] += weight * (float)line[k]);
}

static void add_floats(float *restrict sums, const float *restrict line, float weight, int64_t count)
{
    VECTOR_LOOP(k, count, sums[k] += weight * line[k]);
}

static inline void store(void *sample, bool is_deep, int64_t at, float value)
{
    if (is_deep)
        ((float *)sample)[at] = value;
    else /* a cubic overshoots */
        ((uint8_t *)sample)[at] = (uint8_t)min_i64(max_i64((int)value, 0), UINT8_MAX);
}

/* `line` starts at the filter's first pixel. Inlined, so that each depth has its own loop. */
static inline __attribute__((always_inline)) void filter_line(const float *line, Filter filter,
                                                              ResampleAxis axis, Shape shape, bool is_deep,
                                                              void *sample, int64_t at)
{
    int64_t plane = shape.dims[1] * shape.dims[2];
    for (int64_t k = 0; k < axis.count; k++, at += axis.stride) {
        const float *pixel = line + 3 * (filter.first[k] - filter.first[0]),
                    *weights = filter.weights + k * filter.taps;
        float red = is_deep ? 0 : 0.5F, green = red, blue = red; /* so that truncation to bytes rounds */
        for (int64_t tap = 0; tap < filter.taps; tap++, pixel += 3) {
            red += weights[tap] * pixel[0];
            green += weights[tap] * pixel[1];
            blue += weights[tap] * pixel[2];
        }
        if (shape.dims[0] == 1) {
            store(sample, is_deep, at, 0.299F * red + 0.587F * green + 0.114F * blue);
        } else {
            store(sample, is_deep, at, red);
            store(sample, is_deep, at + plane, green);
            store(sample, is_deep, at + 2 * plane, blue);
        }
    }
}

/* A separable filter. Lines are blended first, since that vectorises, and one at a time, so that they stay in
 * the cache. */
static void resample(Pixels pixels, ResampleAxis across, ResampleAxis down, const InputSpec *input,
                     void *sample)
{
    Arena arena = {0};
    Shape shape = input->shape;
    Filter columns = make_filter(&arena, across, pixels.width, pixels.reduction, input->is_bicubic);
    Filter lines = make_filter(&arena, down, pixels.height, pixels.reduction, input->is_bicubic);
    int64_t left = columns.first[0], count = 3 * (columns.first[across.count - 1] + columns.taps - left);
    float *line = arena_new(&arena, float, count);
    memset(sample, 0, shape_elements(shape) * (pixels.is_deep ? sizeof(float) : 1));
    for (int64_t y = 0; y < down.count; y++) {
        memset(line, 0, count * sizeof *line);
        for (int64_t tap = 0; tap < lines.taps; tap++) {
            int64_t first = 3 * ((lines.first[y] + tap) * pixels.width + left);
            float weight = lines.weights[y * lines.taps + tap];
            if (pixels.is_deep)
                add_floats(line, (const float *)pixels.rgb + first, weight, count);
            else
                add_bytes(line, (const uint8_t *)pixels.rgb + first, weight, count);
        }
        int64_t at = across.offset + down.offset + y * down.stride;
        if (pixels.is_deep)
            filter_line(line, columns, across, shape, true, sample, at);
        else
            filter_line(line, columns, across, shape, false, sample, at);
    }
    arena_free(&arena);
}

/* A TIFF may hold any float, such as NaN for a missing measurement. */
static bool check_floats(const InputSpec *input, const void *sample, Error *error)
{
    void *scratch = allocate(shape_elements(input->shape), sizeof(double));
    bool ok = sample_check(input, (Scalars){SCALAR_F32, sample}, scratch, error);
    free(scratch);
    return ok;
}

bool picture_to_sample(FileContent file, const InputSpec *input, bool is_format1, const RandomKey *crop,
                       void *sample, ScalarType *type, Error *error)
{
    PictureHeader header;
    if (!picture_read_header(file, &header, error))
        return false;
    if (is_format1 && header.type == PICTURE_PNG)
        header.is_deep = false;
    return picture_scale(file, header, input, crop, sample, type, error);
}

bool picture_scale(FileContent file, PictureHeader header, const InputSpec *input, const RandomKey *crop,
                   void *sample, ScalarType *type, Error *error)
{
    ResampleAxis across, down;
    choose_axes(header, input, crop, &across, &down);
    double ratio = fmin(across.length / (double)across.count, down.length / (double)down.count);
    Background background = {.ignores_alpha = input->ignores_alpha};
    for (int channel = 0; channel < 3; channel++)
        background.rgb[channel] = (uint8_t)input_background(input, channel);
    Pixels pixels;
    if (!picture_decode(file, header, ratio / least_filtered_ratio, background, &pixels, error))
        return false;
    resample(pixels, across, down, input, sample);
    free(pixels.rgb);
    *type = pixels.is_deep ? SCALAR_F32 : SCALAR_U8;
    return !pixels.is_deep || check_floats(input, sample, error);
}
