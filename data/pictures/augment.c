#include "data/pictures/augment.h"

#include <math.h>
#include <string.h>

#include "data/sample.h"

enum { DRAW_BOX, DRAW_TOP, DRAW_LEFT, DRAW_FLIP, DRAW_AREA, DRAW_RATIO };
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

/* The two source pixels that an output pixel lies between, and the second one's weight. */
typedef struct {
    int32_t before, after;
    float weight;
} Tap;

/* Pixels are squares whose centres are matched, as with align_corners=False. */
static Tap tap_at(int64_t index, int64_t from_size, int64_t to_size)
{
    double position = fmax(((double)index + 0.5) * (double)from_size / (double)to_size - 0.5, 0);
    int32_t before = (int32_t)position;
    return (Tap){before, (int32_t)min_i64(before + 1, from_size - 1), (float)(position - before)};
}

static inline float blend(float before, float after, float weight)
{
    return before * (1 - weight) + after * weight;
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

Scalars augment_sample(const InputSpec *input, Scalars raw, RandomKey draw, uint8_t *scratch)
{
    Augmentation asked = input->augment;
    Shape shape = input->shape.rank < 2 ? shape_padded(input->shape, 2) : input->shape;
    PictureShape picture = {shape_product(shape, 0, shape.rank - 2), shape.dims[shape.rank - 2],
                            shape.dims[shape.rank - 1]};

    if (asked.random_resized_crop) {
        uint8_t *decoded = buffer_without(raw, input, scratch);
        scalars_to_floats(raw, 0, shape_elements(shape), (float *)decoded);
        uint8_t *to = buffer_without((Scalars){SCALAR_F32, decoded}, input, scratch);
        CropBox box = random_crop_box(random_split(draw, DRAW_BOX), picture.height, picture.width);
        resize_box(picture, box, (const float *)decoded, (float *)to);
        raw = (Scalars){SCALAR_F32, to};
    }
    if (asked.crop_padding) {
        uint8_t *to = buffer_without(raw, input, scratch);
        uint64_t places = 2 * (uint64_t)asked.crop_padding + 1;
        shift(picture, scalar_size(raw.type),
              (int64_t)random_below(draw, DRAW_TOP, places) - asked.crop_padding,
              (int64_t)random_below(draw, DRAW_LEFT, places) - asked.crop_padding, raw.bytes, to);
        raw.bytes = to;
    }
    if (asked.hflip && random_below(draw, DRAW_FLIP, 2)) {
        uint8_t *to = buffer_without(raw, input, scratch);
        mirror(picture, scalar_size(raw.type), raw.bytes, to);
        raw.bytes = to;
    }
    return raw;
}
