#include "data/pictures/augment.h"

#include <math.h>
#include <string.h>

#include "data/pictures/bilinear.h"
#include "data/sample.h"

enum { DRAW_BOX, DRAW_TOP, DRAW_LEFT, DRAW_FLIP, DRAW_AREA, DRAW_RATIO, DRAW_ANGLE };
enum { BOX_ATTEMPTS = 10 };

static const double smallest_area = 0.08, widest_ratio = 4.0 / 3;

/* [planes, height, width] */
typedef struct {
    int64_t planes, height, width;
} PictureShape;

CropBox random_crop_box(RandomKey draw, int64_t height, int64_t width)
{
    for (int attempt = 0; attempt < BOX_ATTEMPTS; attempt++) {
        RandomKey key = random_split(draw, attempt);
        double share = smallest_area + (1 - smallest_area) * random_uniform(key, DRAW_AREA);
        double area = share * (double)(height * width);
        double ratio = pow(widest_ratio, 2.0 * random_uniform(key, DRAW_RATIO) - 1);
        CropBox box = {.height = llrint(sqrt(area / ratio)), .width = llrint(sqrt(area * ratio))};
        if (box.height < 1 || box.height > height || box.width < 1 || box.width > width)
            continue;
        box.top = (int64_t)random_below(key, DRAW_TOP, height - box.height + 1);
        box.left = (int64_t)random_below(key, DRAW_LEFT, width - box.width + 1);
        return box;
    }
    /* A long, thin picture: the largest box of an allowed ratio, in the centre. */
    CropBox box = {.height = min_i64(height, llrint((double)width * widest_ratio)),
                   .width = min_i64(width, llrint((double)height * widest_ratio))};
    box.top = (height - box.height) / 2;
    box.left = (width - box.width) / 2;
    return box;
}

/* Bilinear. The box is never larger than the picture, so there is nothing to antialias. Columns go a
 * strip at a time, so that their taps fit on the stack and are worked out once. */
static void resize_box(PictureShape picture, CropBox box, const float *restrict from, float *restrict to)
{
    for (int64_t left = 0; left < picture.width; left += SCALAR_CHUNK) {
        Tap columns[SCALAR_CHUNK];
        int64_t count = min_i64(picture.width - left, SCALAR_CHUNK);
        for (int64_t x = 0; x < count; x++)
            columns[x] = tap_at(left + x, box.width, picture.width);
        for (int64_t line = 0; line < picture.planes * picture.height; line++) {
            int64_t y = line % picture.height;
            Tap row = tap_at(y, box.height, picture.height);
            const float *corner = from + (line - y + box.top) * picture.width + box.left;
            const float *above = corner + row.before * picture.width,
                        *below = corner + row.after * picture.width;
            for (int64_t x = 0; x < count; x++) {
                Tap column = columns[x];
                to[line * picture.width + left + x] =
                    blend(blend(above[column.before], above[column.after], column.weight),
                          blend(below[column.before], below[column.after], column.weight), row.weight);
            }
        }
    }
}

/* to[y][x] = from[y + down][x + right], or zero outside: in every type, zero is all zero bytes. */
static void shift(PictureShape picture, size_t size, int64_t down, int64_t right, const uint8_t *from,
                  uint8_t *to)
{
    int64_t first_x = max_i64(-right, 0), count = min_i64(picture.width - right, picture.width) - first_x;
    int64_t first_y = max_i64(-down, 0), end_y = min_i64(picture.height - down, picture.height);
    memset(to, 0, picture.planes * picture.height * picture.width * size);
    for (int64_t plane = 0; count > 0 && plane < picture.planes; plane++) {
        for (int64_t y = first_y; y < end_y; y++) {
            int64_t at = (plane * picture.height + y) * picture.width + first_x;
            memcpy(to + at * size, from + (at + down * picture.width + right) * size, count * size);
        }
    }
}

static inline void reverse_elements(int64_t count, size_t size, const uint8_t *from, uint8_t *to)
{
    for (int64_t x = 0; x < count; x++)
        memcpy(to + x * size, from + (count - 1 - x) * size, size);
}

static void reverse_bytes(int64_t count, const uint8_t *from, uint8_t *to)
{
    for (uint64_t word; count >= (int64_t)sizeof word; count -= sizeof word, to += sizeof word) {
        memcpy(&word, from + count - sizeof word, sizeof word);
        word = __builtin_bswap64(word);
        memcpy(to, &word, sizeof word);
    }
    reverse_elements(count, 1, from, to);
}

/* The usual sizes are spelt out, so that their copies compile to moves. */
static void mirror(PictureShape picture, size_t size, const uint8_t *from, uint8_t *to)
{
    size_t stride = picture.width * size;
    for (int64_t line = 0; line < picture.planes * picture.height; line++, from += stride, to += stride) {
        if (size == 1)
            reverse_bytes(picture.width, from, to);
        else if (size == sizeof(float))
            reverse_elements(picture.width, sizeof(float), from, to);
        else
            reverse_elements(picture.width, size, from, to);
    }
}

static uint8_t *buffer_without(Scalars sample, const InputSpec *input, uint8_t *scratch)
{
    return sample.bytes == scratch ? scratch + sample_buffer_size(input) : scratch;
}

typedef struct {
    double y, x;
} Point;

static bool is_inside(const Geometry *geometry, Point point)
{
    return point.y >= 0 && point.y < (double)geometry->height && point.x >= 0 &&
           point.x < (double)geometry->width;
}

/* Where a point of the result comes from, before the box is stretched; false if that is outside. */
static bool trace_back(const Geometry *geometry, double sine, double cosine, Point *point)
{
    double height = (double)geometry->height, width = (double)geometry->width;
    Point shifted = {point->y + (double)geometry->down,
                     (geometry->is_flipped ? width - point->x : point->x) + (double)geometry->right};
    double y = shifted.y - height / 2, x = shifted.x - width / 2;
    *point = (Point){height / 2 + x * sine + y * cosine, width / 2 + x * cosine - y * sine};
    return is_inside(geometry, shifted) && is_inside(geometry, *point);
}

/* Along one axis: the stretch of a sample's `size` pixels that the box covers. */
typedef struct {
    double start, length;
    int64_t size;
} Stretch;

/* `share` runs from 0 to 1 along the stretch. */
static Tap tap_within(Stretch stretch, double share, bool is_nearest)
{
    double position = stretch.start + share * stretch.length;
    if (!is_nearest)
        position = fmax(fmin(position - 0.5, stretch.start + stretch.length - 1), stretch.start);
    int32_t before = (int32_t)min_i64((int64_t)position, stretch.size - 1);
    return (Tap){before, (int32_t)min_i64(before + 1, stretch.size - 1), (float)(position - before)};
}

/* A value of the type that the net is fed. */
typedef union {
    float number;
    int32_t label;
} Element;

/* Inverse mapping: all steps at once, so that a pixel is interpolated only once, and at any scale. */
static void warp(const InputSpec *input, PictureShape picture, Geometry geometry,
                 const Element *restrict from, Element *restrict to)
{
    double height = (double)geometry.height, width = (double)geometry.width;
    double step = width / (double)picture.width, sine = sin(geometry.angle), cosine = cos(geometry.angle);
    CropBox box = geometry.box.width ? geometry.box : (CropBox){0, 0, geometry.height, geometry.width};
    Stretch lines = {(double)box.top / step, (double)box.height / step, picture.height};
    Stretch columns = {(double)box.left / step, (double)box.width / step, picture.width};
    Element outside = {.label = input->has_ignored_label ? (int32_t)input->ignored_label : 0};
    bool is_nearest = input->is_mask || input->classes;
    int64_t area = picture.height * picture.width;
    for (int64_t at = 0; at < area; at++) {
        int64_t y = at / picture.width, x = at % picture.width;
        Point point = {((double)y + 0.5) * step, ((double)x + 0.5) * step};
        if (!trace_back(&geometry, sine, cosine, &point)) {
            for (int64_t plane = 0; plane < picture.planes; plane++)
                to[plane * area + at] = outside;
            continue;
        }
        Tap row = tap_within(lines, point.y / height, is_nearest);
        Tap column = tap_within(columns, point.x / width, is_nearest);
        for (int64_t plane = 0; plane < picture.planes; plane++) {
            const Element *above = from + plane * area + row.before * picture.width,
                          *below = from + plane * area + row.after * picture.width;
            to[plane * area + at] = above[column.before];
            if (!is_nearest)
                to[plane * area + at].number =
                    blend(blend(above[column.before].number, above[column.after].number, column.weight),
                          blend(below[column.before].number, below[column.after].number, column.weight),
                          row.weight);
        }
    }
}

static Scalars warp_sample(const InputSpec *input, PictureShape picture, Geometry geometry, Scalars raw,
                           uint8_t *scratch)
{
    int64_t elements = shape_elements(input->shape);
    uint8_t *from = buffer_without(raw, input, scratch);
    uint8_t *to = buffer_without((Scalars){.bytes = from}, input, scratch);
    if (input->classes)
        sample_convert(input, raw, from);
    else
        scalars_to_floats(raw, 0, elements, (float *)from);
    warp(input, picture, geometry, (const Element *)from, (Element *)to);
    if (input->classes || raw.type != SCALAR_U8 || geometry.box.width)
        return (Scalars){input->classes ? SCALAR_I32 : SCALAR_F32, to};
    for (int64_t k = 0; k < elements; k++)
        from[k] = (uint8_t)lrintf(((const float *)to)[k]);
    return (Scalars){SCALAR_U8, from};
}

const InputSpec *leading_picture(const DataSpec *spec, const InputSpec *input)
{
    vec_each (const InputSpec, picture, spec->inputs)
        if (input->follows && !strcmp(picture->name, input->follows))
            return picture;
    return input;
}

static PictureShape picture_shape(const InputSpec *input)
{
    Shape shape = input->shape.rank < 2 ? shape_padded(input->shape, 2) : input->shape;
    return (PictureShape){shape_product(shape, 0, shape.rank - 2), shape.dims[shape.rank - 2],
                          shape.dims[shape.rank - 1]};
}

Geometry draw_geometry(const InputSpec *picture, RandomKey draw)
{
    Augmentation asked = picture->augment;
    PictureShape shape = picture_shape(picture);
    Geometry geometry = {shape.height, .width = shape.width};
    if (asked.random_resized_crop)
        geometry.box = random_crop_box(random_split(draw, DRAW_BOX), shape.height, shape.width);
    if (asked.rotation > 0)
        geometry.angle = asked.rotation * (M_PI / 180) * (2.0 * random_uniform(draw, DRAW_ANGLE) - 1);
    if (asked.crop_padding) {
        uint64_t places = 2 * (uint64_t)asked.crop_padding + 1;
        geometry.down = (int64_t)random_below(draw, DRAW_TOP, places) - asked.crop_padding;
        geometry.right = (int64_t)random_below(draw, DRAW_LEFT, places) - asked.crop_padding;
    }
    geometry.is_flipped = asked.hflip && random_below(draw, DRAW_FLIP, 2);
    return geometry;
}

/* Where nothing turns and no label is at stake, each step has a faster way of its own. */
Scalars apply_geometry(const InputSpec *input, Geometry geometry, Scalars raw, uint8_t *scratch)
{
    PictureShape picture = picture_shape(input);
    bool is_shifted = geometry.down || geometry.right;
    bool is_special = input->is_mask || input->classes || picture.height != geometry.height ||
                      picture.width != geometry.width;
    if (geometry.angle != 0 || (is_special && (geometry.box.width || is_shifted)))
        return warp_sample(input, picture, geometry, raw, scratch);

    if (geometry.box.width) {
        uint8_t *decoded = buffer_without(raw, input, scratch);
        scalars_to_floats(raw, 0, shape_elements(input->shape), (float *)decoded);
        uint8_t *to = buffer_without((Scalars){SCALAR_F32, decoded}, input, scratch);
        resize_box(picture, geometry.box, (const float *)decoded, (float *)to);
        raw = (Scalars){SCALAR_F32, to};
    }
    if (is_shifted) {
        uint8_t *to = buffer_without(raw, input, scratch);
        shift(picture, scalar_size(raw.type), geometry.down, geometry.right, raw.bytes, to);
        raw.bytes = to;
    }
    if (geometry.is_flipped) {
        uint8_t *to = buffer_without(raw, input, scratch);
        mirror(picture, scalar_size(raw.type), raw.bytes, to);
        raw.bytes = to;
    }
    return raw;
}
