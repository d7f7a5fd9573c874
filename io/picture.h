/* JPEG and PNG files, decoded to bytes. Any thread may call these. Failures are STATUS_FILE, with a message
 * for the caller to put the file's name before. */
#pragma once

#include "base/file.h"

/* 16,384 by 8,192. */
enum { MOST_PIXELS = 1 << 27 };
enum { MOST_PICTURE_BYTES = 1 << 30 };

typedef enum { PICTURE_NONE, PICTURE_JPEG, PICTURE_PNG } PictureType;

typedef struct {
    PictureType type;
    int64_t width, height; /* as stored */
    int orientation;       /* as EXIF numbers them, 1 to 8 */
} PictureHeader;

typedef struct {
    uint8_t *rgb; /* [height, width, 3] as stored; release with free() */
    int64_t width, height;
    int reduction; /* how many stored pixels lie along one side of one of these */
} Pixels;

/* From the first 8 bytes. */
PictureType picture_type(const uint8_t *bytes, size_t size);

/* Also refuses a picture past the limit, and most files that are cut short. */
bool picture_read_header(FileContent file, PictureHeader *header, Error *error);

/* After picture_read_header. A JPEG is made up to `most_reduction` times smaller while it is decoded. */
bool picture_decode(FileContent file, PictureHeader header, double most_reduction, Pixels *pixels,
                    Error *error);

static inline bool picture_is_transposed(PictureHeader header)
{
    return header.orientation >= 5;
}
