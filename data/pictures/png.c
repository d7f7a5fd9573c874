/* PNG, through libspng. */
#include <spng.h>
#include <stdlib.h>
#include <string.h>

#include "data/pictures/format.h"

static bool succeeded(int failure, const PictureHeader *header, Error *error)
{
    return !failure || picture_is_damaged(header, spng_strerror(failure), error);
}

static bool decode_bytes(spng_ctx *codec, bool has_alpha, const PictureHeader *header, Pixels *pixels,
                         Error *error)
{
    int64_t count = header->width * header->height;
    int failure = has_alpha
                      ? spng_decode_image(codec, pixels->rgb, 4 * count, SPNG_FMT_RGBA8, SPNG_DECODE_TRNS)
                      : spng_decode_image(codec, pixels->rgb, 3 * count, SPNG_FMT_RGB8, 0);
    if (has_alpha && !failure)
        pixels_put(pixels, 0, count, pixels->rgb, RGBA_BYTES);
    return succeeded(failure, header, error);
}

static bool decode_words(spng_ctx *codec, bool has_alpha, int colours, const PictureHeader *header,
                         Pixels *pixels, Error *error)
{
    PixelLayout layout = has_alpha ? (PixelLayout){SCALAR_U16, 3, ALPHA_STRAIGHT, 4, 1}
                                   : (PixelLayout){SCALAR_U16, colours, ALPHA_NONE, colours, 1};
    int64_t count = header->width * header->height;
    size_t size = count * layout.pixel_step * sizeof(uint16_t);
    void *words = malloc(size);
    if (!words)
        return picture_lacks_memory(error);
    int failure = has_alpha ? spng_decode_image(codec, words, size, SPNG_FMT_RGBA16, SPNG_DECODE_TRNS)
                            : spng_decode_image(codec, words, size, SPNG_FMT_PNG, 0);
    if (!failure)
        pixels_put(pixels, 0, count, words, layout);
    free(words);
    return succeeded(failure, header, error);
}

static bool read_with_library(spng_ctx *codec, FileContent file, PictureHeader *header, Pixels *pixels,
                              Error *error)
{
    struct spng_ihdr fields;
    struct spng_exif exif;
    if (!succeeded(spng_set_png_buffer(codec, file.bytes, file.size), header, error) ||
        !succeeded(spng_get_ihdr(codec, &fields), header, error))
        return false;
    header->width = fields.width;
    header->height = fields.height;
    if (!picture_check_size(header, error))
        return false;
    if (!pixels) {
        header->is_deep = fields.bit_depth == 16;
        if (!spng_get_exif(codec, &exif))
            header->orientation = exif_orientation((const uint8_t *)exif.data, exif.length);
        return !memcmp(file.bytes + file.size - 8, "IEND", 4) || memmem(file.bytes, file.size, "IEND", 4) ||
               picture_is_cut(header, error);
    }
    int no_key = spng_get_trns(codec, &(struct spng_trns){0});
    if (!succeeded(no_key == SPNG_ECHUNKAVAIL ? 0 : no_key, header, error) ||
        !pixels_allocate(pixels, header, error))
        return false;
    bool has_alpha = !no_key || fields.color_type == SPNG_COLOR_TYPE_GRAYSCALE_ALPHA ||
                     fields.color_type == SPNG_COLOR_TYPE_TRUECOLOR_ALPHA;
    int colours = fields.color_type == SPNG_COLOR_TYPE_GRAYSCALE ? 1 : 3;
    return header->is_deep ? decode_words(codec, has_alpha, colours, header, pixels, error)
                           : decode_bytes(codec, has_alpha, header, pixels, error);
}

bool read_png(FileContent file, PictureHeader *header, Pixels *pixels, Error *error)
{
    spng_ctx *codec = spng_ctx_new(0);
    if (!codec)
        return picture_lacks_memory(error);
    spng_set_chunk_limits(codec, MOST_PNG_CHUNK_BYTES, MOST_PNG_CHUNK_BYTES);
    bool ok = read_with_library(codec, file, header, pixels, error);
    spng_ctx_free(codec);
    return ok;
}
