/* From the many layouts that libraries give to the two of Pixels. Alpha is composited with Porter and Duff's
 * "over", on the stored values, as browsers and Pillow do it. */
#include <math.h>
#include <stdlib.h>

#include "data/pictures/format.h"

bool pixels_allocate(Pixels *pixels, const PictureHeader *header, Error *error)
{
    pixels->width = header->width;
    pixels->height = header->height;
    pixels->is_deep = header->is_deep;
    pixels->rgb = calloc(header->width * header->height, header->is_deep ? 3 * sizeof(float) : 4);
    return pixels->rgb || picture_lacks_memory(error);
}

static inline __attribute__((always_inline)) void
put_bytes(uint8_t *rgb, int64_t count, const uint8_t *source, PixelLayout layout, Background background)
{
    int64_t step = layout.colours == 1 ? 0 : layout.channel_step;
    unsigned inversion = layout.is_inverted ? 255 : 0;
    for (int64_t k = 0; k < count; k++, source += layout.pixel_step, rgb += 3) {
        unsigned alpha = layout.alpha ? source[layout.colours * layout.channel_step] : 255;
        unsigned values[3] = {source[0] ^ inversion, source[step] ^ inversion, source[2 * step] ^ inversion};
        unsigned weight = layout.alpha == ALPHA_PREMULTIPLIED ? 255 : alpha;
        if (alpha == 255) {
            rgb[0] = (uint8_t)values[0];
            rgb[1] = (uint8_t)values[1];
            rgb[2] = (uint8_t)values[2];
            continue;
        }
        for (int channel = 0; channel < 3; channel++) {
            unsigned sum = values[channel] * weight + background.rgb[channel] * (255 - alpha);
            rgb[channel] = (uint8_t)min_i64((sum + 127) / 255, 255);
        }
    }
}

/* At most SCALAR_CHUNK numbers may lie between the first pixel's and the last one's. */
static void put_floats(float *rgb, int64_t count, Scalars source, int64_t first, PixelLayout layout,
                       Background background)
{
    double white = isfinite(scalar_highest(source.type)) ? UINT16_MAX : 1;
    double alphas[SCALAR_CHUNK], values[SCALAR_CHUNK];
    int64_t span = (count - 1) * layout.pixel_step + 1;
    if (layout.alpha)
        scalars_to_doubles(source, first + layout.colours * layout.channel_step, span, alphas);
    for (int channel = 0; channel < 3; channel++) {
        if (!channel || layout.colours > 1)
            scalars_to_doubles(source, first + channel * layout.channel_step, span, values);
        for (int64_t k = 0; k < count; k++) {
            double value = values[k * layout.pixel_step];
            value = (layout.is_inverted ? white - value : value) * (255 / white);
            if (layout.alpha) {
                double alpha = alphas[k * layout.pixel_step] / white;
                value = value * (layout.alpha == ALPHA_STRAIGHT ? alpha : 1) +
                        background.rgb[channel] * (1 - alpha);
            }
            rgb[3 * k + channel] = (float)value;
        }
    }
}

void pixels_put(Pixels *pixels, int64_t first, int64_t count, const void *source, PixelLayout layout)
{
    if (pixels->background.ignores_alpha)
        layout.alpha = ALPHA_NONE;
    if (pixels->is_deep) {
        int64_t chunk = SCALAR_CHUNK / layout.pixel_step;
        for (int64_t done = 0; done < count; done += chunk)
            put_floats((float *)pixels->rgb + 3 * (first + done), min_i64(count - done, chunk),
                       (Scalars){layout.type, source}, done * layout.pixel_step, layout, pixels->background);
        return;
    }
    uint8_t *rgb = (uint8_t *)pixels->rgb + 3 * first;
    /* The usual layout is spelt out, so that it gets a loop of its own. */
    if (layout.colours == 3 && layout.alpha == ALPHA_STRAIGHT && layout.pixel_step == 4 &&
        !layout.is_inverted)
        put_bytes(rgb, count, source, RGBA_BYTES, pixels->background);
    else
        put_bytes(rgb, count, source, layout, pixels->background);
}
