#include "tests/support/pictures.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

/* After stdio.h. */
#include <jpeglib.h>
#include <spng.h>

#include "tests/support/scratch.h"

static uint8_t *paint_pixels(int width, int height, Painter *paint)
{
    uint8_t *pixels = arena_new(test_arena(), uint8_t, 3 * width * height);
    for (int k = 0; k < 3 * width * height; k++)
        pixels[k] = paint(k / 3 % width, k / 3 / width, k % 3);
    return pixels;
}

const char *scratch_png(const char *name, int width, int height, Painter *paint)
{
    spng_ctx *codec = spng_ctx_new(SPNG_CTX_ENCODER);
    spng_set_option(codec, SPNG_ENCODE_TO_BUFFER, 1);
    spng_set_ihdr(
        codec, &(struct spng_ihdr){width, height, .bit_depth = 8, .color_type = SPNG_COLOR_TYPE_TRUECOLOR});
    int failure = spng_encode_image(codec, paint_pixels(width, height, paint), (size_t)3 * width * height,
                                    SPNG_FMT_PNG, SPNG_ENCODE_FINALIZE);
    cr_assert_eq(failure, 0);
    size_t size;
    void *bytes = spng_get_png_buffer(codec, &size, &failure);
    const char *path = scratch_bytes(name, bytes, size);
    free(bytes);
    spng_ctx_free(codec);
    return path;
}

const char *scratch_jpeg(const char *name, int width, int height, Painter *paint, int orientation)
{
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct codec = {.err = jpeg_std_error(&errors)};
    unsigned char *bytes = NULL;
    unsigned long size = 0;
    jpeg_create_compress(&codec);
    jpeg_mem_dest(&codec, &bytes, &size);
    codec.image_width = width;
    codec.image_height = height;
    codec.input_components = 3;
    codec.in_color_space = JCS_RGB;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, 100, TRUE);
    codec.comp_info[0].h_samp_factor = codec.comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(&codec, TRUE);
    uint8_t exif[] = "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0?\0\0\0\0\0";
    exif[25] = (uint8_t)orientation;
    if (orientation)
        jpeg_write_marker(&codec, JPEG_APP0 + 1, exif, sizeof exif);
    for (JSAMPROW line = paint_pixels(width, height, paint); codec.next_scanline < codec.image_height;
         line += (size_t)3 * width)
        jpeg_write_scanlines(&codec, &line, 1);
    jpeg_finish_compress(&codec);
    jpeg_destroy_compress(&codec);
    const char *path = scratch_bytes(name, bytes, size);
    free(bytes);
    return path;
}
