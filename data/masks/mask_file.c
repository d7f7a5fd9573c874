#include "data/masks/mask_file.h"

#include <math.h>
#include <spng.h>
#include <stdlib.h>
#include <string.h>

#include "data/pictures/format.h"

/* How far a lossy file's channels drift apart where it was grey. */
enum { LOSSY_TINT = 24 };

static uint32_t pack_colour(uint32_t red, uint32_t green, uint32_t blue)
{
    return red << 16 | green << 8 | blue;
}

/* Optimisers store grey pictures so, in any order. Entries that repeat can only be told apart by index. */
static bool is_palette_of_greys(const uint32_t *colours, uint32_t count, uint32_t highest_used)
{
    bool is_seen[UINT8_MAX + 1] = {0};
    for (uint32_t k = 0; k < count; k++) {
        if (!colour_is_grey(colours[k]) || (k <= highest_used && is_seen[colours[k] & UINT8_MAX]))
            return false;
        is_seen[colours[k] & UINT8_MAX] = true;
    }
    return true;
}

static void unpack_indices(const uint8_t *lines, size_t size, int bits, const struct spng_plte *palette,
                           MaskPixels *mask)
{
    int64_t width = mask->header.width, height = mask->header.height;
    uint32_t colours[UINT8_MAX + 1] = {0}, highest = 0, *code = mask->codes;
    for (uint32_t k = 0; k < palette->n_entries; k++)
        colours[k] =
            pack_colour(palette->entries[k].red, palette->entries[k].green, palette->entries[k].blue);
    for (const uint8_t *line = lines; line < lines + size; line += size / height) {
        for (int64_t bit = 0; bit < width * bits; bit += bits) {
            uint32_t index = line[bit / 8] >> (8 - bits - bit % 8) & ((1U << bits) - 1);
            highest = index > highest ? index : highest;
            *code++ = index << INDEX_SHIFT | colours[index];
        }
    }
    bool is_grey = highest < palette->n_entries && is_palette_of_greys(colours, palette->n_entries, highest);
    mask->kind = is_grey ? MASK_GREY : MASK_PALETTE;
    for (int64_t k = 0; is_grey && k < width * height; k++)
        mask->codes[k] &= UINT8_MAX;
}

static bool decode_palette(spng_ctx *codec, int bits, MaskPixels *mask, Error *error)
{
    struct spng_plte palette;
    size_t size = 0;
    int failure = spng_get_plte(codec, &palette);
    if (!failure)
        failure = spng_decoded_image_size(codec, SPNG_FMT_PNG, &size);
    uint8_t *lines = failure ? NULL : calloc(size, 1);
    if (!failure && !lines)
        return picture_lacks_memory(error);
    if (!failure)
        failure = spng_decode_image(codec, lines, size, SPNG_FMT_PNG, 0);
    if (!failure)
        unpack_indices(lines, size, bits, &palette, mask);
    free(lines);
    return !failure || picture_is_damaged(&mask->header, spng_strerror(failure), error);
}

static bool code_deep_pixels(const float *rgb, int64_t count, MaskPixels *mask, Error *error)
{
    mask->kind = MASK_GREY;
    for (int64_t k = 0; k < count; k++, rgb += 3) {
        double value = (double)rgb[0] * UINT16_MAX / UINT8_MAX;
        if (rgb[0] != rgb[1] || rgb[0] != rgb[2] || !(value >= 0 && value < UINT16_MAX + 0.5))
            return fail(error, STATUS_FILE,
                        "a mask of more than 8 bits has to be grey, with whole values from 0 to 65,535; "
                        "convert it to such a PNG");
        mask->codes[k] = (uint32_t)lrint(value);
    }
    return true;
}

static void code_pixels(const uint8_t *rgb, int64_t count, MaskPixels *mask)
{
    int tint = 0;
    for (int64_t k = 0; k < count; k++, rgb += 3) {
        mask->codes[k] = pack_colour(rgb[0], rgb[1], rgb[2]);
        tint = (int)max_i64(tint, max_i64(abs(rgb[0] - rgb[1]), abs(rgb[2] - rgb[1])));
    }
    mask->kind = tint > (mask->is_lossy ? LOSSY_TINT : 0) ? MASK_COLOUR : MASK_GREY;
    for (int64_t k = 0; mask->kind == MASK_GREY && k < count; k++)
        mask->codes[k] = mask->codes[k] >> 8 & UINT8_MAX;
}

static bool decode_colours(FileContent file, MaskPixels *mask, Error *error)
{
    Pixels pixels;
    if (!picture_decode(file, mask->header, 1, (Background){0}, &pixels, error))
        return false;
    int64_t count = mask->header.width * mask->header.height;
    if (!pixels.is_deep)
        code_pixels(pixels.rgb, count, mask);
    bool ok = !pixels.is_deep || code_deep_pixels(pixels.rgb, count, mask, error);
    free(pixels.rgb);
    return ok;
}

static bool decode_png(FileContent file, MaskPixels *mask, Error *error)
{
    spng_ctx *codec = spng_ctx_new(0);
    if (!codec)
        return picture_lacks_memory(error);
    spng_set_chunk_limits(codec, MOST_PNG_CHUNK_BYTES, MOST_PNG_CHUNK_BYTES);
    struct spng_ihdr fields;
    bool has_palette = !spng_set_png_buffer(codec, file.bytes, file.size) && !spng_get_ihdr(codec, &fields) &&
                       fields.color_type == SPNG_COLOR_TYPE_INDEXED;
    bool ok = has_palette ? decode_palette(codec, fields.bit_depth, mask, error)
                          : decode_colours(file, mask, error);
    spng_ctx_free(codec);
    return ok;
}

bool mask_decode(FileContent file, MaskPixels *mask, Error *error)
{
    *mask = (MaskPixels){0};
    if (!picture_read_header(file, &mask->header, error))
        return false;
    mask->is_lossy = mask->header.type == PICTURE_JPEG ||
                     (mask->header.type == PICTURE_WEBP && !memmem(file.bytes, file.size, "VP8L", 4));
    mask->codes = calloc(mask->header.width * mask->header.height, sizeof *mask->codes);
    if (!mask->codes)
        return picture_lacks_memory(error);
    if (mask->header.type == PICTURE_PNG ? decode_png(file, mask, error) : decode_colours(file, mask, error))
        return true;
    free(mask->codes);
    return false;
}
