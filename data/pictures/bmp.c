/* BMP, through stb_image. That library misreads some versions of the header, makes up the pixels that a cut
 * file lacks, leaves colours past the palette's end undefined, and knows no run-length coding. So the header
 * is checked here, and the library gets plain lines behind one of version 4 with a whole palette. */
#include <stb/stb_image.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/pictures/format.h"

#define FUNCTIONS(X) X(stbi_load_from_memory) X(stbi_failure_reason) X(stbi_image_free)
LAZY_LIBRARY(stb, "libstb.so.0", FUNCTIONS);

/* The sizes of the file's header, and of the versions of the one that follows it. */
enum { FILE_HEADER = 14, CORE_HEADER = 12, INFO_HEADER = 40, V3_HEADER = 56, V4_HEADER = 108 };
enum { UNCOMPRESSED = 0, RLE8 = 1, RLE4 = 2, BIT_FIELDS = 3, PALETTE_COLOURS = 256 };

/* Both headers, as the file has them from version 4 on. */
typedef struct __attribute__((packed)) {
    char magic[2];
    uint32_t file_size, reserved, pixels_offset, header_size;
    int32_t width, height; /* a negative height: the top line comes first */
    uint16_t planes, bits;
    uint32_t compression, unused[5], masks[4], colour_space[13];
} Bmp;
_Static_assert(sizeof(Bmp) == FILE_HEADER + V4_HEADER, "no padding");

static Bmp read_fields(FileContent file)
{
    Bmp bmp = {0};
    memcpy(&bmp, file.bytes, min_i64((int64_t)file.size, offsetof(Bmp, colour_space)));
    if (bmp.header_size == CORE_HEADER) { /* its four fields have 16 bits */
        uint16_t fields[4];
        memcpy(fields, (const char *)&bmp + offsetof(Bmp, width), sizeof fields);
        return (Bmp){"BM", 0, 0, bmp.pixels_offset, CORE_HEADER, fields[0], fields[1], fields[2], fields[3]};
    }
    if (bmp.header_size < V3_HEADER)
        bmp.masks[3] = 0;
    /* The fourth byte is no alpha, though the library would take it so. */
    if (bmp.bits == 32 && bmp.compression == UNCOMPRESSED) {
        bmp.compression = BIT_FIELDS;
        memcpy((char *)&bmp + offsetof(Bmp, masks), (uint32_t[4]){0xFF0000, 0xFF00, 0xFF}, sizeof bmp.masks);
    }
    return bmp;
}

/* Lines are padded to 4 bytes. */
static int64_t pixels_size(const Bmp *bmp, const PictureHeader *header)
{
    return divide_up(header->width * bmp->bits, 32) * 4 * header->height;
}

static bool is_rle(const Bmp *bmp)
{
    return (bmp->compression == RLE8 && bmp->bits == 8) || (bmp->compression == RLE4 && bmp->bits == 4);
}

/* Run-length decoding, to a byte for each pixel in zeroed, padded `lines`, which may be NULL. A pair of bytes
 * is a count and a value, or 0 and an escape. False if the file ends first. */
static bool decode_rle(FileContent file, const Bmp *bmp, const PictureHeader *header, uint8_t *lines)
{
    enum { END_OF_LINE, END_OF_PICTURE, MOVE };
    int64_t at = bmp->pixels_offset, x = 0, y = 0, stride = divide_up(header->width, 4) * 4;
    while (y < header->height && (y < header->height - 1 || x < header->width)) {
        if (at + 2 > (int64_t)file.size)
            return false;
        const uint8_t *pair = file.bytes + at;
        bool is_run = pair[0], is_literal = !is_run && pair[1] > MOVE;
        int count = is_literal ? pair[1] : pair[0];
        at += 2;
        if (is_literal)
            at += divide_up((int64_t)count * bmp->bits, 16) * 2;
        else if (!is_run && pair[1] == MOVE)
            at += 2;
        if (at > (int64_t)file.size)
            return false;
        for (int k = 0; lines && k < count && x + k < header->width; k++) {
            uint8_t byte = is_run ? pair[1] : pair[2 + k * bmp->bits / 8];
            uint8_t nibble = k % 2 ? byte & 15 : byte >> 4;
            lines[y * stride + x + k] = bmp->bits == 8 ? byte : nibble;
        }
        if (count) {
            x += count;
        } else if (pair[1] == MOVE) {
            x += pair[2];
            y += pair[3];
        } else {
            x = 0;
            y = pair[1] == END_OF_LINE ? y + 1 : header->height;
        }
    }
    return true;
}

static bool check_fields(FileContent file, const Bmp *bmp, PictureHeader *header, Error *error)
{
    if (file.size < FILE_HEADER + (size_t)bmp->header_size)
        return picture_is_cut(header, error);
    if ((bmp->header_size != CORE_HEADER && bmp->header_size < INFO_HEADER) ||
        bmp->pixels_offset < FILE_HEADER + bmp->header_size)
        return picture_is_damaged(header, "its header is invalid", error);
    header->width = bmp->width;
    header->height = llabs(bmp->height);
    if (!picture_check_size(header, error))
        return false;
    if (is_rle(bmp))
        return decode_rle(file, bmp, header, NULL) || picture_is_cut(header, error);
    int bits = bmp->bits;
    if (bmp->compression != UNCOMPRESSED && (bmp->compression != BIT_FIELDS || bits % 16))
        return picture_is_unsupported(header, "a rare kind of compression", error);
    if (bits != 1 && bits != 4 && (!bits || bits % 8 || bits > 32))
        return picture_is_unsupported(header, label_printf("%d bits a pixel", bits).text, error);
    /* Some writers leave out the last line's padding. */
    int64_t padding = -divide_up(header->width * bits, 8) & 3;
    return bmp->pixels_offset + pixels_size(bmp, header) - padding <= (int64_t)file.size ||
           picture_is_cut(header, error);
}

/* The same picture, uncompressed, with a version 4 header and a whole palette. NULL without memory. */
static uint8_t *rewrite_as_v4(FileContent file, const Bmp *stored, const PictureHeader *header, int *size)
{
    Bmp bmp = *stored;
    if (is_rle(stored)) {
        bmp.compression = UNCOMPRESSED;
        bmp.bits = 8;
    }
    int64_t colours = bmp.bits <= 8 ? PALETTE_COLOURS : 0, start = (int64_t)sizeof bmp + 4 * colours;
    *size = (int)(start + pixels_size(&bmp, header));
    uint8_t *bytes = calloc(*size, 1);
    if (!bytes)
        return NULL;
    int64_t palette = FILE_HEADER + bmp.header_size, step = bmp.header_size == CORE_HEADER ? 3 : 4;
    for (int64_t k = 0; k < min_i64(colours, (bmp.pixels_offset - palette) / step); k++)
        memcpy(bytes + sizeof bmp + 4 * k, file.bytes + palette + step * k, 3);
    if (is_rle(stored))
        decode_rle(file, stored, header, bytes + start);
    else
        memcpy(bytes + start, file.bytes + bmp.pixels_offset,
               min_i64(*size - start, (int64_t)file.size - bmp.pixels_offset));
    bmp.header_size = V4_HEADER;
    bmp.pixels_offset = start;
    memcpy(bytes, &bmp, sizeof bmp);
    return bytes;
}

/* Some writers declare alpha and leave it zero. As browsers do, take that for opaque. */
static Alpha find_alpha(const uint8_t *rgba, int64_t count)
{
    for (int64_t k = 0; k < count; k++)
        if (rgba[4 * k + 3])
            return ALPHA_STRAIGHT;
    return ALPHA_NONE;
}

bool read_bmp(FileContent file, PictureHeader *header, Pixels *pixels, Error *error)
{
    Bmp bmp = read_fields(file);
    if (!check_fields(file, &bmp, header, error) || !picture_library_load(&stb_library, error))
        return false;
    if (!pixels)
        return true;
    int size, width, height;
    uint8_t *bytes = pixels_allocate(pixels, header, error) ? rewrite_as_v4(file, &bmp, header, &size) : NULL;
    if (!bytes)
        return picture_lacks_memory(error);
    uint8_t *rgba = stb.stbi_load_from_memory(bytes, size, &width, &height, &(int){0}, 4);
    free(bytes);
    if (!rgba)
        return picture_is_damaged(header, stb.stbi_failure_reason(), error);
    PixelLayout layout = RGBA_BYTES;
    layout.alpha = find_alpha(rgba, (int64_t)width * height);
    pixels_put(pixels, 0, (int64_t)width * height, rgba, layout);
    stb.stbi_image_free(rgba);
    return true;
}
