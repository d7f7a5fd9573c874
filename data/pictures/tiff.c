/* TIFF, through libtiff. Grey and RGB of whole bytes are read as they are stored, which keeps their
 * precision. The rest, such as palettes, YCbCr and CMYK, goes through the library's conversion to 8 bits. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tiffio.h>

#include "base/text.h"
#include "data/pictures/format.h"

#define FUNCTIONS(X)                                                                                         \
    X(TIFFOpenOptionsAlloc)                                                                                  \
    X(TIFFOpenOptionsSetMaxSingleMemAlloc)                                                                   \
    X(TIFFOpenOptionsSetErrorHandlerExtR)                                                                    \
    X(TIFFOpenOptionsSetWarningHandlerExtR)                                                                  \
    X(TIFFOpenOptionsFree)                                                                                   \
    X(TIFFSetErrorHandler)                                                                                   \
    X(TIFFSetWarningHandler)                                                                                 \
    X(TIFFClientOpenExt)                                                                                     \
    X(TIFFClose)                                                                                             \
    X(TIFFGetField)                                                                                          \
    X(TIFFGetFieldDefaulted)                                                                                 \
    X(TIFFIsTiled)                                                                                           \
    X(TIFFNumberOfStrips)                                                                                    \
    X(TIFFNumberOfTiles)                                                                                     \
    X(TIFFGetStrileOffset)                                                                                   \
    X(TIFFGetStrileByteCount)                                                                                \
    X(TIFFComputeStrip)                                                                                      \
    X(TIFFComputeTile)                                                                                       \
    X(TIFFReadEncodedStrip)                                                                                  \
    X(TIFFReadEncodedTile)                                                                                   \
    X(TIFFRGBAImageOK)                                                                                       \
    X(TIFFReadRGBAImageOriented)
LAZY_LIBRARY(libtiff, "libtiff.so.6", FUNCTIONS);

/* A tile may be larger than the picture, but not without bounds. */
enum { MOST_SPARE_TILE_PIXELS = 1 << 24 };

typedef struct {
    TIFF *handle;
    FileContent file;
    uint64_t position;
    bool has_run_out;
    Label first_error; /* the library's first; or empty */

    /* Pixels are stored in blocks: tiles, or strips of the whole width. */
    bool is_tiled;
    int64_t block_width, block_height;
    int planes;        /* blocks for the same pixels: 1, or one for each channel */
    bool is_converted; /* by the library; else `layout` is that of a block's planes, end to end */
    PixelLayout layout;
} Tiff;

static tmsize_t read_bytes(thandle_t context, void *destination, tmsize_t wanted)
{
    Tiff *tiff = context;
    int64_t count = tiff->position < tiff->file.size ? (int64_t)(tiff->file.size - tiff->position) : 0;
    count = min_i64(count, wanted);
    if (count > 0)
        memcpy(destination, tiff->file.bytes + tiff->position, count);
    tiff->position += count;
    tiff->has_run_out |= count < wanted;
    return count;
}

static toff_t seek(thandle_t context, toff_t offset, int origin)
{
    Tiff *tiff = context;
    if (origin == SEEK_SET)
        tiff->position = offset;
    else if (origin == SEEK_CUR)
        tiff->position += offset;
    else
        tiff->position = tiff->file.size + offset;
    return tiff->position;
}

static toff_t file_size(thandle_t context)
{
    return ((Tiff *)context)->file.size;
}

static int leave_open(thandle_t context)
{
    (void)context;
    return 0;
}

/* Returning 1 keeps the library from printing. */
PRINTF_LIKE(4, 0)
static int keep_error(TIFF *handle, void *context, const char *module, const char *format, va_list arguments)
{
    (void)handle, (void)module;
    Label *first_error = &((Tiff *)context)->first_error;
    if (!*first_error->text)
        vsnprintf(first_error->text, sizeof first_error->text, format, arguments);
    return 1;
}

/* These codecs only warn, and make up pixels, where data is damaged. Other warnings are about tags. */
PRINTF_LIKE(4, 0)
static int handle_warning(TIFF *handle, void *context, const char *module, const char *format,
                          va_list arguments)
{
    bool is_damage = module && (!strcasecmp(module, "JPEGLib") || !strncmp(module, "Fax", 3));
    return is_damage ? keep_error(handle, context, module, format, arguments) : 1;
}

static bool explain(const Tiff *tiff, const PictureHeader *header, Error *error)
{
    const char *reason = *tiff->first_error.text ? tiff->first_error.text : "its data is invalid";
    return tiff->has_run_out ? picture_is_cut(header, error) : picture_is_damaged(header, reason, error);
}

static uint16_t short_field(const Tiff *tiff, uint32_t tag)
{
    uint16_t value = 0;
    libtiff.TIFFGetFieldDefaulted(tiff->handle, tag, &value);
    return value;
}

static uint32_t long_field(const Tiff *tiff, uint32_t tag)
{
    uint32_t value = 0;
    libtiff.TIFFGetFieldDefaulted(tiff->handle, tag, &value);
    return value;
}

static bool measure_blocks(Tiff *tiff, const PictureHeader *header, Error *error)
{
    bool is_tiled = libtiff.TIFFIsTiled(tiff->handle);
    tiff->is_tiled = is_tiled;
    tiff->block_width = is_tiled ? long_field(tiff, TIFFTAG_TILEWIDTH) : header->width;
    tiff->block_height = is_tiled ? long_field(tiff, TIFFTAG_TILELENGTH)
                                  : min_i64(long_field(tiff, TIFFTAG_ROWSPERSTRIP), header->height);
    if (!tiff->block_width || !tiff->block_height ||
        tiff->block_width > (header->width * header->height + MOST_SPARE_TILE_PIXELS) / tiff->block_height)
        return picture_is_damaged(header, "its tiles or strips have an impossible size", error);
    uint32_t count =
        is_tiled ? libtiff.TIFFNumberOfTiles(tiff->handle) : libtiff.TIFFNumberOfStrips(tiff->handle);
    for (uint32_t k = 0; k < count; k++) {
        uint64_t offset = libtiff.TIFFGetStrileOffset(tiff->handle, k),
                 size = libtiff.TIFFGetStrileByteCount(tiff->handle, k);
        if (!size || offset > tiff->file.size || size > tiff->file.size - offset)
            return picture_is_cut(header, error);
    }
    return true;
}

/* That of the first channel after the colours. */
static Alpha read_alpha(const Tiff *tiff)
{
    uint16_t count = 0, *kinds = NULL;
    libtiff.TIFFGetField(tiff->handle, TIFFTAG_EXTRASAMPLES, &count, &kinds);
    int kind = count ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
    if (kind == EXTRASAMPLE_ASSOCALPHA)
        return ALPHA_PREMULTIPLIED;
    return kind == EXTRASAMPLE_UNASSALPHA ? ALPHA_STRAIGHT : ALPHA_NONE;
}

static bool find_number_type(const Tiff *tiff, ScalarType *type)
{
    static const struct {
        int format, bits;
        ScalarType type;
    } types[] = {{SAMPLEFORMAT_UINT, 8, SCALAR_U8},     {SAMPLEFORMAT_UINT, 16, SCALAR_U16},
                 {SAMPLEFORMAT_INT, 16, SCALAR_I16},    {SAMPLEFORMAT_UINT, 32, SCALAR_U32},
                 {SAMPLEFORMAT_INT, 32, SCALAR_I32},    {SAMPLEFORMAT_IEEEFP, 16, SCALAR_F16},
                 {SAMPLEFORMAT_IEEEFP, 32, SCALAR_F32}, {SAMPLEFORMAT_IEEEFP, 64, SCALAR_F64}};
    int format = short_field(tiff, TIFFTAG_SAMPLEFORMAT), bits = short_field(tiff, TIFFTAG_BITSPERSAMPLE);
    for (int k = 0; k < COUNT_OF(types); k++) {
        *type = types[k].type;
        if (types[k].format == format && types[k].bits == bits)
            return true;
    }
    return false;
}

static bool check_conversion(const Tiff *tiff, bool loses_channels, const PictureHeader *header, Error *error)
{
    int bits = short_field(tiff, TIFFTAG_BITSPERSAMPLE);
    if (bits > 8 || short_field(tiff, TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT)
        return picture_is_unsupported(header, label_printf("numbers of %d bits of this kind", bits).text,
                                      error);
    char reason[1024];
    if (loses_channels || !libtiff.TIFFRGBAImageOK(tiff->handle, reason))
        return picture_is_unsupported(header, "a rare kind of channels or of compression", error);
    return true;
}

static bool choose_layout(Tiff *tiff, PictureHeader *header, Error *error)
{
    int channels = short_field(tiff, TIFFTAG_SAMPLESPERPIXEL);
    uint16_t space = PHOTOMETRIC_MINISBLACK; /* the library has no default */
    libtiff.TIFFGetField(tiff->handle, TIFFTAG_PHOTOMETRIC, &space);
    bool is_grey = space == PHOTOMETRIC_MINISBLACK || space == PHOTOMETRIC_MINISWHITE;
    Alpha alpha = read_alpha(tiff);
    ScalarType type;
    tiff->is_converted = (!is_grey && space != PHOTOMETRIC_RGB) || !find_number_type(tiff, &type);
    if (tiff->is_converted)
        return check_conversion(tiff, alpha || (is_grey && channels > 1), header, error);
    /* Programs for maps store RGB as three bands of grey. After RGB, an unnamed channel is padding. */
    int colours = !is_grey || (channels == 3 && !alpha) ? 3 : 1, used = colours + (alpha != ALPHA_NONE);
    if (channels != used && (is_grey || channels != 4))
        return picture_is_unsupported(header, label_printf("%d channels", channels).text, error);
    bool is_planar = short_field(tiff, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    tiff->planes = is_planar ? used : 1;
    tiff->layout = (PixelLayout){type,
                                 colours,
                                 alpha,
                                 is_planar ? 1 : channels,
                                 is_planar ? tiff->block_width * tiff->block_height : 1,
                                 space == PHOTOMETRIC_MINISWHITE};
    header->is_deep = type != SCALAR_U8;
    return true;
}

static bool read_header(Tiff *tiff, PictureHeader *header, Error *error)
{
    if (tiff->has_run_out) /* the library goes on without a tag that is cut off, even without a palette */
        return picture_is_cut(header, error);
    header->width = long_field(tiff, TIFFTAG_IMAGEWIDTH);
    header->height = long_field(tiff, TIFFTAG_IMAGELENGTH);
    int orientation = short_field(tiff, TIFFTAG_ORIENTATION);
    header->orientation = orientation >= 1 && orientation <= 8 ? orientation : 1;
    if (long_field(tiff, TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE)
        return picture_is_unsupported(header, "a thumbnail first, like a camera's raw file", error);
    if (long_field(tiff, TIFFTAG_IMAGEDEPTH) > 1)
        return picture_is_unsupported(header, "a volume", error);
    return picture_check_size(header, error) && measure_blocks(tiff, header, error) &&
           choose_layout(tiff, header, error);
}

/* Asked for the file's own orientation, the library turns nothing. */
static bool convert(Tiff *tiff, const PictureHeader *header, Pixels *pixels)
{
    if (!libtiff.TIFFReadRGBAImageOriented(tiff->handle, header->width, header->height, pixels->rgb,
                                           header->orientation, true))
        return false;
    pixels_put(pixels, 0, header->width * header->height, pixels->rgb, RGBA_BYTES);
    return true;
}

static bool read_block(Tiff *tiff, int64_t left, int64_t top, uint8_t *block, Pixels *pixels)
{
    TIFF *handle = tiff->handle;
    int64_t line_size = tiff->block_width * tiff->layout.pixel_step * (int64_t)scalar_size(tiff->layout.type);
    int64_t plane_size = line_size * tiff->block_height,
            lines = min_i64(tiff->block_height, pixels->height - top);
    for (int plane = 0; plane < tiff->planes; plane++) {
        uint32_t number = tiff->is_tiled ? libtiff.TIFFComputeTile(handle, left, top, 0, plane)
                                         : libtiff.TIFFComputeStrip(handle, top, plane);
        uint8_t *to = block + plane * plane_size;
        tmsize_t size = tiff->is_tiled ? libtiff.TIFFReadEncodedTile(handle, number, to, plane_size)
                                       : libtiff.TIFFReadEncodedStrip(handle, number, to, plane_size);
        if (size < lines * line_size)
            return false;
    }
    for (int64_t y = 0; y < lines; y++)
        pixels_put(pixels, (top + y) * pixels->width + left, min_i64(tiff->block_width, pixels->width - left),
                   block + y * line_size, tiff->layout);
    return true;
}

static bool read_pixels(Tiff *tiff, const PictureHeader *header, Pixels *pixels, Error *error)
{
    *tiff->first_error.text = 0; /* about tags that the picture can do without */
    if (tiff->is_converted)
        return (convert(tiff, header, pixels) && !*tiff->first_error.text) || explain(tiff, header, error);
    uint8_t *block = calloc(tiff->block_width * tiff->block_height * tiff->layout.pixel_step * tiff->planes,
                            scalar_size(tiff->layout.type));
    if (!block)
        return picture_lacks_memory(error);
    bool ok = true;
    for (int64_t top = 0; ok && top < header->height; top += tiff->block_height)
        for (int64_t left = 0; ok && left < header->width; left += tiff->block_width)
            ok = read_block(tiff, left, top, block, pixels) && !*tiff->first_error.text;
    free(block);
    return ok || explain(tiff, header, error);
}

/* A few of the library's messages go past a file's own handlers to the global ones, which print. */
static void silence_library(void)
{
    libtiff.TIFFSetErrorHandler(NULL);
    libtiff.TIFFSetWarningHandler(NULL);
}

bool read_tiff(FileContent file, PictureHeader *header, Pixels *pixels, Error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!picture_library_load(&libtiff_library, error))
        return false;
    pthread_once(&once, silence_library);
    TIFFOpenOptions *options = libtiff.TIFFOpenOptionsAlloc();
    if (!options)
        return picture_lacks_memory(error);
    Tiff tiff = {.file = file};
    libtiff.TIFFOpenOptionsSetMaxSingleMemAlloc(options, MOST_PICTURE_BYTES);
    libtiff.TIFFOpenOptionsSetErrorHandlerExtR(options, keep_error, &tiff);
    libtiff.TIFFOpenOptionsSetWarningHandlerExtR(options, handle_warning, &tiff);
    /* "r" never writes, and "m" never maps. */
    tiff.handle = libtiff.TIFFClientOpenExt("TIFF", "rm", &tiff, read_bytes, read_bytes, seek, leave_open,
                                            file_size, NULL, NULL, options);
    libtiff.TIFFOpenOptionsFree(options);
    if (!tiff.handle)
        return explain(&tiff, header, error);
    bool ok =
        read_header(&tiff, header, error) &&
        (!pixels || (pixels_allocate(pixels, header, error) && read_pixels(&tiff, header, pixels, error)));
    libtiff.TIFFClose(tiff.handle);
    return ok;
}
