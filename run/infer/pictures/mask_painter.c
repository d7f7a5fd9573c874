#include "run/infer/pictures/mask_painter.h"

#include <math.h>
#include <stdlib.h>

#include "data/pictures/bilinear.h"

/* Of a range, the end that lies farther from the other classes, as black and white do. */
static uint32_t number_of(MaskValue value)
{
    return value.low <= 0 ? 0 : (uint32_t)value.high;
}

static uint32_t colour_of(MaskValue value)
{
    return value.colour == NONE ? colour_of_grey(number_of(value) & UINT8_MAX) : (uint32_t)value.colour;
}

bool mask_painter_make(Arena *arena, const InputSpec *mask, MaskPainter *painter, Error *error)
{
    Legend legend;
    if (!legend_make(arena, mask, &legend, error))
        return false;
    bool has_colour = false, has_numbers = true, is_deep = false;
    for (int k = 0; k < mask->classes; k++) {
        MaskValue value = legend.values.items[k];
        has_colour |= value.colour != NONE;
        has_numbers &= value.low != NONE;
        is_deep |= value.high > UINT8_MAX;
    }
    bool has_palette = has_colour && has_numbers && !is_deep, is_rgb = has_colour && !has_palette;
    uint32_t *palette = has_palette ? arena_new(arena, uint32_t, UINT8_MAX + 1) : NULL;
    *painter = (MaskPainter){{.channels = is_rgb ? 3 : 1, .is_deep = is_deep && !is_rgb, .palette = palette},
                             mask->classes,
                             arena_new(arena, uint32_t, mask->classes + 1)};
    for (int64_t k = mask->classes; k >= 0; k--) {
        MaskValue value = legend.values.items[k < legend.values.count ? k : 0];
        painter->values[k] = is_rgb ? colour_of(value) : number_of(value);
        if (palette)
            palette[number_of(value) & UINT8_MAX] = colour_of(value);
    }
    return true;
}

static void paint_pixel(const PngPicture *picture, int64_t at, uint32_t value)
{
    if (picture->is_deep)
        ((uint16_t *)picture->values)[at] = (uint16_t)value;
    for (int k = 0; !picture->is_deep && k < picture->channels; k++)
        ((uint8_t *)picture->values)[at * picture->channels + k] =
            (uint8_t)(value >> 8 * (picture->channels - 1 - k));
}

void paint_labels(const MaskPainter *painter, const int32_t *labels, const PngPicture *picture)
{
    for (int64_t at = 0; at < picture->height * picture->width; at++) {
        bool is_class = labels[at] >= 0 && labels[at] < painter->classes;
        paint_pixel(picture, at, painter->values[is_class ? labels[at] : painter->classes]);
    }
}

static int64_t highest_between(const float *before, const float *after, float weight, int64_t count)
{
    int64_t best = 0;
    float highest = -INFINITY;
    for (int64_t k = 0; k < count; k++) {
        float score = blend(before[k], after[k], weight);
        best = score > highest ? k : best;
        highest = score > highest ? score : highest;
    }
    return count == 1 ? highest > 0 : best;
}

void paint_scores(const MaskPainter *painter, PixelScores scores, const PngPicture *picture)
{
    int64_t count = min_i64(scores.count, painter->classes);
    int64_t pixel_step = scores.are_last ? scores.count : 1;
    int64_t class_step = scores.are_last ? 1 : scores.height * scores.width;
    float *line = allocate((size_t)(scores.width * count), sizeof *line); /* [width, count] */
    for (int64_t y = 0; y < picture->height; y++) {
        Tap row = tap_at(y, scores.height, picture->height);
        for (int64_t x = 0; x < scores.width; x++) {
            const float *above = scores.values + (row.before * scores.width + x) * pixel_step,
                        *below = scores.values + (row.after * scores.width + x) * pixel_step;
            for (int64_t k = 0; k < count; k++)
                line[x * count + k] = blend(above[k * class_step], below[k * class_step], row.weight);
        }
        for (int64_t x = 0; x < picture->width; x++) {
            Tap column = tap_at(x, scores.width, picture->width);
            int64_t best = highest_between(line + column.before * count, line + column.after * count,
                                           column.weight, count);
            paint_pixel(picture, y * picture->width + x, painter->values[best]);
        }
    }
    free(line);
}
