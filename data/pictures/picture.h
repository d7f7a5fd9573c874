/* Picture files, decoded to opaque pixels. Any thread may call these. Failures are STATUS_FILE, or
 * STATUS_DEVICE for want of memory or a library, with a message for the caller to put the file's name
 * before. */
#pragma once

#include "base/file.h"

/* 16,384 by 8,192. */
enum { MOST_PIXELS = 1 << 27 };
enum { MOST_PICTURE_BYTES = 1 << 30 };
/* As many of a file's first bytes as picture_type looks at. */
enum { PICTURE_SIGNATURE_SIZE = 32 };

#define PICTURE_FORMAT_NAMES "JPEG, PNG, WebP, GIF, BMP or TIFF"

typedef enum {
    PICTURE_NONE,
    PICTURE_JPEG,
    PICTURE_PNG,
    PICTURE_WEBP,
    PICTURE_GIF,
    PICTURE_BMP,
    PICTURE_TIFF,
    PICTURE_UNSUPPORTED, /* a photo, but of a format such as HEIC */
} PictureType;

typedef struct {
    PictureType type;
    int64_t width, height; /* as stored */
    int orientation;       /* as EXIF numbers them, 1 to 8 */
    bool is_deep;          /* it has more than 8 bits a channel */
    bool lacks_end_marker; /* a JPEG that is whole but for that */
} PictureHeader;

/* What shows where a picture is clear. */
typedef struct {
    uint8_t rgb[3];
    bool ignores_alpha; /* the stored colours show in place of `rgb` */
} Background;

typedef struct {
    /* [height, width, 3] as stored, with 255 for white: floats if the picture is deep, else bytes. Release
     * with free(). */
    void *rgb;
    bool is_deep;
    int64_t width, height;
    int reduction; /* how many stored pixels lie along one side of one of these */
    Background background;
} Pixels;

PictureType picture_type(const uint8_t *bytes, size_t size);
/* What the ending of a file's name suggests. */
PictureType picture_type_of_name(const char *name);

/* Also refuses a picture past the limit, and most files that are cut short. */
bool picture_read_header(FileContent file, PictureHeader *header, Error *error);

/* The same from a path, which its messages name. Blocks. */
bool picture_file_header(const char *path, PictureHeader *header, Error *error);

/* After picture_read_header. A JPEG is made up to `most_reduction` times smaller while it is decoded. Of an
 * animation or of several pages, it gives the first. Of a PNG whose `is_deep` the caller has cleared, it
 * gives the high bytes. */
bool picture_decode(FileContent file, PictureHeader header, double most_reduction, Background background,
                    Pixels *pixels, Error *error);

static inline bool picture_is_transposed(PictureHeader header)
{
    return header.orientation >= 5;
}

/* Whether the upright picture's columns, or its lines, run backwards along the stored axis that has them. */
static inline bool picture_is_mirrored(PictureHeader header)
{
    int orientation = header.orientation;
    return orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7;
}

static inline bool picture_is_upside_down(PictureHeader header)
{
    int orientation = header.orientation;
    return orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8;
}

static inline int64_t upright_width(PictureHeader header)
{
    return picture_is_transposed(header) ? header.height : header.width;
}

static inline int64_t upright_height(PictureHeader header)
{
    return picture_is_transposed(header) ? header.width : header.height;
}
