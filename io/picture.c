#include "io/picture.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* These two need stdio.h before them, and this order. */
#include <jpeglib.h>

#include <jerror.h>
#include <spng.h>

#include "base/text.h"

/* A progressive file has about ten scans; thousands would take minutes. */
enum { MOST_SCANS = 200, MOST_CHUNK_BYTES = 64 << 20 };

static const char advice[] = "replace the file, or remove it";

PictureType picture_type(const uint8_t *bytes, size_t size)
{
    if (size >= 3 && !memcmp(bytes, "\xFF\xD8\xFF", 3))
        return PICTURE_JPEG;
    return size >= 8 && !memcmp(bytes, "\x89PNG\r\n\x1A\n", 8) ? PICTURE_PNG : PICTURE_NONE;
}

static uint32_t tiff_number(const uint8_t *tiff, size_t at, int size)
{
    uint32_t number = 0;
    for (int k = 0; k < size; k++)
        number = number << 8 | tiff[at + (*tiff == 'M' ? k : size - 1 - k)];
    return number;
}

/* EXIF is a TIFF file whose first directory may have the tag. As viewers do, take nonsense for upright. */
static int exif_orientation(const uint8_t *tiff, size_t size)
{
    enum { ORIENTATION_TAG = 0x112, ENTRY_SIZE = 12 };
    size_t at = size >= 8 ? tiff_number(tiff, 4, 4) : size;
    if (at + 2 > size)
        return 1;
    uint32_t entries = tiff_number(tiff, at, 2);
    for (at += 2; entries-- && at + ENTRY_SIZE <= size; at += ENTRY_SIZE) {
        uint32_t value = tiff_number(tiff, at + 8, 2);
        if (tiff_number(tiff, at, 2) == ORIENTATION_TAG && value >= 1 && value <= 8)
            return (int)value;
    }
    return 1;
}

static bool allocate_pixels(Pixels *pixels, int channels, Error *error)
{
    pixels->rgb = calloc(pixels->width * pixels->height, channels);
    return pixels->rgb || fail(error, STATUS_DEVICE, "not enough memory to decode it; scale it down");
}

typedef struct {
    struct jpeg_decompress_struct codec;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    Error *error;
} Jpeg;

static void abandon_jpeg(j_common_ptr codec)
{
    Jpeg *jpeg = (Jpeg *)codec;
    char reason[JMSG_LENGTH_MAX];
    codec->err->format_message(codec, reason);
    error_set(jpeg->error, STATUS_FILE, "this JPEG cannot be decoded (%s); %s", reason, advice);
    longjmp(jpeg->escape, 1);
}

/* After these warnings the library would make up pixels. Others, such as for stray bytes, do no harm. */
static void judge_warning(j_common_ptr codec, int level)
{
    int code = codec->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                      code == JWRN_MUST_RESYNC))
        abandon_jpeg(codec);
}

static void limit_scans(j_common_ptr codec)
{
    Jpeg *jpeg = (Jpeg *)codec;
    if (jpeg->codec.input_scan_number <= MOST_SCANS)
        return;
    error_set(jpeg->error, STATUS_FILE, "this JPEG is past the limit of %d scans; %s", MOST_SCANS, advice);
    longjmp(jpeg->escape, 1);
}

static void read_jpeg_header(Jpeg *jpeg, PictureHeader *header)
{
    jpeg_save_markers(&jpeg->codec, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(&jpeg->codec, TRUE);
    *header = (PictureHeader){PICTURE_JPEG, jpeg->codec.image_width, jpeg->codec.image_height, 1};
    for (jpeg_saved_marker_ptr marker = jpeg->codec.marker_list; marker; marker = marker->next)
        if (header->orientation == 1 && marker->data_length > 6 && !memcmp(marker->data, "Exif\0", 6))
            header->orientation = exif_orientation(marker->data + 6, marker->data_length - 6);
}

/* In place. Adobe's programs, which make nearly all such files, store the inks inverted. */
static void inks_to_rgb(Pixels *pixels)
{
    for (int64_t k = 0; k < pixels->width * pixels->height; k++) {
        int light = pixels->rgb[4 * k + 3];
        for (int channel = 0; channel < 3; channel++)
            pixels->rgb[3 * k + channel] = (uint8_t)((pixels->rgb[4 * k + channel] * light + 127) / 255);
    }
}

static bool read_jpeg_pixels(Jpeg *jpeg, Pixels *pixels)
{
    struct jpeg_decompress_struct *codec = &jpeg->codec;
    jpeg_read_header(codec, TRUE);
    bool has_inks = codec->jpeg_color_space == JCS_CMYK || codec->jpeg_color_space == JCS_YCCK;
    codec->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    codec->scale_num = 1;
    codec->scale_denom = pixels->reduction;
    codec->progress = &jpeg->progress;
    jpeg_start_decompress(codec);
    pixels->width = codec->output_width;
    pixels->height = codec->output_height;
    if (!allocate_pixels(pixels, codec->output_components, jpeg->error))
        return false;
    while (codec->output_scanline < codec->output_height) {
        JSAMPROW line = pixels->rgb + codec->output_scanline * pixels->width * codec->output_components;
        jpeg_read_scanlines(codec, &line, 1);
    }
    if (has_inks)
        inks_to_rgb(pixels);
    return true;
}

/* Reads the pixels, or without them the header. */
static bool run_jpeg(Jpeg *jpeg, FileContent file, PictureHeader *header, Pixels *pixels)
{
    if (setjmp(jpeg->escape))
        return false;
    jpeg_create_decompress(&jpeg->codec);
    jpeg_mem_src(&jpeg->codec, file.bytes, file.size);
    if (pixels)
        return read_jpeg_pixels(jpeg, pixels);
    read_jpeg_header(jpeg, header);
    /* In the coded data that follows, these bytes can only be the end mark. */
    const struct jpeg_source_mgr *rest = jpeg->codec.src;
    return !memcmp(file.bytes + file.size - 2, "\xFF\xD9", 2) ||
           memmem(rest->next_input_byte, rest->bytes_in_buffer, "\xFF\xD9", 2) ||
           fail(jpeg->error, STATUS_FILE, "this JPEG is cut short; %s", advice);
}

static bool read_jpeg(FileContent file, PictureHeader *header, Pixels *pixels, Error *error)
{
    Jpeg jpeg = {.progress = {.progress_monitor = limit_scans}, .error = error};
    jpeg.codec.err = jpeg_std_error(&jpeg.errors);
    jpeg.errors.error_exit = abandon_jpeg;
    jpeg.errors.emit_message = judge_warning;
    bool ok = run_jpeg(&jpeg, file, header, pixels);
    jpeg_destroy_decompress(&jpeg.codec);
    return ok;
}

static bool png_succeeded(int failure, Error *error)
{
    return !failure ||
           fail(error, STATUS_FILE, "this PNG cannot be decoded (%s); %s", spng_strerror(failure), advice);
}

static bool read_png_header(spng_ctx *codec, FileContent file, PictureHeader *header, Error *error)
{
    struct spng_ihdr fields;
    struct spng_exif exif;
    if (!png_succeeded(spng_get_ihdr(codec, &fields), error))
        return false;
    *header = (PictureHeader){PICTURE_PNG, fields.width, fields.height, 1};
    if (!spng_get_exif(codec, &exif))
        header->orientation = exif_orientation((const uint8_t *)exif.data, exif.length);
    return !memcmp(file.bytes + file.size - 8, "IEND", 4) || memmem(file.bytes, file.size, "IEND", 4) ||
           fail(error, STATUS_FILE, "this PNG is cut short; %s", advice);
}

static bool read_png(FileContent file, PictureHeader *header, Pixels *pixels, Error *error)
{
    spng_ctx *codec = spng_ctx_new(0);
    if (!codec)
        return fail(error, STATUS_DEVICE, "not enough memory to decode it");
    spng_set_chunk_limits(codec, MOST_CHUNK_BYTES, MOST_CHUNK_BYTES);
    bool ok = png_succeeded(spng_set_png_buffer(codec, file.bytes, file.size), error);
    if (ok && pixels)
        ok = allocate_pixels(pixels, 3, error) &&
             png_succeeded(
                 spng_decode_image(codec, pixels->rgb, 3 * pixels->width * pixels->height, SPNG_FMT_RGB8, 0),
                 error);
    else if (ok)
        ok = read_png_header(codec, file, header, error);
    spng_ctx_free(codec);
    return ok;
}

static const char *describe_other(FileContent file)
{
    static const struct {
        size_t at;
        const char *magic, *name;
    } others[] = {{8, "WEBP", "a WebP picture"}, {4, "ftyp", "a HEIC or AVIF picture"},
                  {0, "GIF8", "a GIF picture"},  {0, "BM", "a BMP picture"},
                  {0, "II*", "a TIFF picture"},  {0, "<", "a web page"}};
    for (int k = 0; k < COUNT_OF(others); k++) {
        size_t length = strlen(others[k].magic);
        if (file.size >= others[k].at + length && !memcmp(file.bytes + others[k].at, others[k].magic, length))
            return others[k].name;
    }
    return file.size ? "something else" : "empty";
}

bool picture_read_header(FileContent file, PictureHeader *header, Error *error)
{
    PictureType type = picture_type(file.bytes, file.size);
    if (type == PICTURE_NONE)
        return fail(error, STATUS_FILE, "this is no JPEG or PNG, but %s; convert the file, or remove it",
                    describe_other(file));
    if (!(type == PICTURE_JPEG ? read_jpeg : read_png)(file, header, NULL, error))
        return false;
    return header->width * header->height <= MOST_PIXELS ||
           fail(error, STATUS_FILE, "%s by %s is past the limit of %s pixels; scale the picture down",
                format_count(header->width).text, format_count(header->height).text,
                format_count(MOST_PIXELS).text);
}

bool picture_decode(FileContent file, PictureHeader header, double most_reduction, Pixels *pixels,
                    Error *error)
{
    *pixels = (Pixels){NULL, header.width, header.height, 1};
    while (header.type == PICTURE_JPEG && pixels->reduction < 8 && 2 * pixels->reduction <= most_reduction)
        pixels->reduction *= 2;
    if ((header.type == PICTURE_JPEG ? read_jpeg : read_png)(file, &header, pixels, error))
        return true;
    free(pixels->rgb);
    return false;
}
