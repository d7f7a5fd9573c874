#include "data/pictures/picture.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "data/pictures/format.h"

static const char advice[] = "replace the file, or remove it";

static const struct {
    const char *name;
    PictureReader *read;
    const char *endings; /* each between spaces */
} formats[] = {
    [PICTURE_JPEG] = {"JPEG", read_jpeg, " jpg jpeg "},
    [PICTURE_PNG] = {"PNG", read_png, " png "},
    [PICTURE_WEBP] = {"WebP", read_webp, " webp "},
    [PICTURE_GIF] = {"GIF", read_gif, " gif "},
    [PICTURE_BMP] = {"BMP", read_bmp, " bmp "},
    [PICTURE_TIFF] = {"TIFF", read_tiff, " tif tiff "},
    /* Formats of photos and scans, and from "arw" on, cameras' raw files. Drawings and editors' documents
     * are no samples that could be lost. */
    [PICTURE_UNSUPPORTED] = {.endings = " avif dcm exr fits heic heif hif j2k jp2 jxl jxr pam pbm pcx pgm pnm"
                                        " ppm qoi tga arw cr2 cr3 dng nef orf pef raf rw2 "},
};

/* The first that matches counts. '?' stands for any byte. */
static const struct Signature {
    const char *bytes;
    size_t size;
    PictureType type;
    const char *name; /* of what is not read */
} signatures[] = {
#define BYTES(text) text, sizeof(text) - 1
    {BYTES("\xFF\xD8\xFF"), PICTURE_JPEG},
    {BYTES("\x89PNG\r\n\x1A\n"), PICTURE_PNG},
    {BYTES("RIFF????WEBP"), PICTURE_WEBP},
    {BYTES("GIF8?a"), PICTURE_GIF},
    {BYTES("BM?????????????\0\0\0"), PICTURE_BMP},
    {BYTES("II*\0????CR\2"), PICTURE_UNSUPPORTED, "a camera's raw picture"},
    {BYTES("II*\0"), PICTURE_TIFF},
    {BYTES("MM\0*"), PICTURE_TIFF},
    {BYTES("II+\0"), PICTURE_TIFF},
    {BYTES("MM\0+"), PICTURE_TIFF},
    {BYTES("????ftyphei"), PICTURE_UNSUPPORTED, "a HEIC picture"},
    {BYTES("????ftypavi"), PICTURE_UNSUPPORTED, "an AVIF picture"},
    {BYTES("????ftypmif"), PICTURE_UNSUPPORTED, "a HEIC or AVIF picture"},
    {BYTES("\0\0\0\x0CJXL "), PICTURE_UNSUPPORTED, "a JPEG XL picture"},
    {BYTES("\0\0\0\x0CjP  "), PICTURE_UNSUPPORTED, "a JPEG 2000 picture"},
    {BYTES("\xFF\x4F\xFF\x51"), PICTURE_UNSUPPORTED, "a JPEG 2000 picture"},
    {BYTES("v/1\1"), PICTURE_UNSUPPORTED, "an OpenEXR picture"},
    /* These only name a file that its ending made a picture. */
    {BYTES("P?\n"), PICTURE_NONE, "a Netpbm picture (PPM, PGM or PBM)"},
    {BYTES("P? "), PICTURE_NONE, "a Netpbm picture (PPM, PGM or PBM)"},
    {BYTES("8BPS\0"), PICTURE_NONE, "a Photoshop document"},
    {BYTES("<"), PICTURE_NONE, "a web page or an SVG drawing"},
};

static struct Signature find_signature(const uint8_t *bytes, size_t size)
{
    for (const struct Signature *known = signatures; known < signatures + COUNT_OF(signatures); known++) {
        size_t at = 0;
        while (at < known->size && at < size &&
               (known->bytes[at] == '?' || (uint8_t)known->bytes[at] == bytes[at]))
            at++;
        if (at == known->size)
            return *known;
    }
    return (struct Signature){.type = PICTURE_NONE, .name = size ? "a file of another format" : "empty"};
}

PictureType picture_type(const uint8_t *bytes, size_t size)
{
    return find_signature(bytes, size).type;
}

PictureType picture_type_of_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    if (!dot || strchr(dot, ' '))
        return PICTURE_NONE;
    Label ending = label_printf(" %s ", dot + 1);
    for (int type = PICTURE_JPEG; type < COUNT_OF(formats); type++)
        if (strcasestr(formats[type].endings, ending.text))
            return (PictureType)type;
    return PICTURE_NONE;
}

static uint32_t tiff_number(const uint8_t *tiff, size_t at, int size)
{
    uint32_t number = 0;
    for (int k = 0; k < size; k++)
        number = number << 8 | tiff[at + (*tiff == 'M' ? k : size - 1 - k)];
    return number;
}

/* EXIF is a TIFF file whose first directory may have the tag. As viewers do, take nonsense for upright. */
int exif_orientation(const uint8_t *exif, size_t size)
{
    enum { ORIENTATION_TAG = 0x112, ENTRY_SIZE = 12 };
    size_t at = size >= 8 ? tiff_number(exif, 4, 4) : size;
    if (at + 2 > size)
        return 1;
    uint32_t entries = tiff_number(exif, at, 2);
    for (at += 2; entries-- && at + ENTRY_SIZE <= size; at += ENTRY_SIZE) {
        uint32_t value = tiff_number(exif, at + 8, 2);
        if (tiff_number(exif, at, 2) == ORIENTATION_TAG && value >= 1 && value <= 8)
            return (int)value;
    }
    return 1;
}

bool picture_is_damaged(const PictureHeader *header, const char *reason, Error *error)
{
    return fail(error, STATUS_FILE, "this %s cannot be decoded (%s); %s", formats[header->type].name, reason,
                advice);
}

bool picture_is_cut(const PictureHeader *header, Error *error)
{
    return fail(error, STATUS_FILE, "this %s is cut short; %s", formats[header->type].name, advice);
}

bool picture_is_unsupported(const PictureHeader *header, const char *feature, Error *error)
{
    return fail(error, STATUS_FILE,
                "this %s has %s, which dfrun does not read; convert it to PNG, or remove it",
                formats[header->type].name, feature);
}

bool picture_library_load(LazyLibrary *library, Error *error)
{
    return lazy_library_load(library) ||
           fail(error, STATUS_DEVICE,
                "its format needs the library %s, which cannot be loaded (%s); install it, or convert the "
                "file to PNG",
                library->soname, dlerror());
}

bool picture_lacks_memory(Error *error)
{
    return fail(error, STATUS_DEVICE, "not enough memory to decode it; scale it down");
}

bool picture_check_size(const PictureHeader *header, Error *error)
{
    if (header->width < 1 || header->height < 1)
        return picture_is_damaged(header, "it has no pixels", error);
    return header->width <= MOST_PIXELS / header->height ||
           fail(error, STATUS_FILE, "%s by %s is past the limit of %s pixels; scale the picture down",
                format_count(header->width).text, format_count(header->height).text,
                format_count(MOST_PIXELS).text);
}

bool picture_read_header(FileContent file, PictureHeader *header, Error *error)
{
    struct Signature found = find_signature(file.bytes, file.size);
    if (found.name)
        return fail(error, STATUS_FILE,
                    "this is no " PICTURE_FORMAT_NAMES ", but %s; convert the file, or remove it",
                    found.name);
    *header = (PictureHeader){found.type, .orientation = 1};
    return formats[found.type].read(file, header, NULL, error);
}

bool picture_file_header(const char *path, PictureHeader *header, Error *error)
{
    FileContent file;
    if (!file_read(path, MOST_PICTURE_BYTES, &file, error))
        return false;
    bool ok = picture_read_header(file, header, error);
    file_release(&file);
    return ok || fail(error, error->status, "%s: %s", path, error->message);
}

bool picture_decode(FileContent file, PictureHeader header, double most_reduction, Background background,
                    Pixels *pixels, Error *error)
{
    *pixels = (Pixels){.reduction = 1, .background = background};
    while (header.type == PICTURE_JPEG && pixels->reduction < 8 && 2 * pixels->reduction <= most_reduction)
        pixels->reduction *= 2;
    if (formats[header.type].read(file, &header, pixels, error))
        return true;
    free(pixels->rgb);
    return false;
}
