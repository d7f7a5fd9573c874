/* What the readers of picture formats share. A new format is one file, and its rows in
 * data/pictures/picture.c. */
#pragma once

#include "base/lazy_library.h"
#include "base/scalar.h"
#include "data/pictures/picture.h"

enum { MOST_PNG_CHUNK_BYTES = 64 << 20 };

/* Without `pixels`, it fills in the header, whose type is set and whose orientation is 1. With them, whose
 * reduction and background are set, it gets that header and decodes. The caller frees them in any case. */
typedef bool PictureReader(FileContent file, PictureHeader *header, Pixels *pixels, Error *error);
PictureReader read_jpeg, read_png, read_webp, read_gif, read_bmp, read_tiff;

/* These return false. */
bool picture_is_damaged(const PictureHeader *header, const char *reason, Error *error);
bool picture_is_cut(const PictureHeader *header, Error *error);
/* `feature` follows "has", such as "12 bits a channel". */
bool picture_is_unsupported(const PictureHeader *header, const char *feature, Error *error);
bool picture_lacks_memory(Error *error);

/* A reader checks this before it allocates or decodes anything by the header's size. */
bool picture_check_size(const PictureHeader *header, Error *error);

int exif_orientation(const uint8_t *exif, size_t size);

typedef enum { ALPHA_NONE, ALPHA_STRAIGHT, ALPHA_PREMULTIPLIED } Alpha;

/* How a library gives pixels. White is 255 in bytes, 65,535 in other integers, and 1 in floats. */
typedef struct {
    ScalarType type;
    int colours; /* 1 or 3; alpha is the channel after them */
    Alpha alpha;
    int64_t pixel_step, channel_step; /* in numbers */
    bool is_inverted;                 /* 0 is white */
} PixelLayout;

#define RGBA_BYTES ((PixelLayout){SCALAR_U8, 3, ALPHA_STRAIGHT, 4, 1})

/* Zeroed, at the header's size and depth. Bytes have room for RGBA_BYTES. */
bool pixels_allocate(Pixels *pixels, const PictureHeader *header, Error *error);
/* Lays `count` pixels over the background, and stores them from pixel number `first` on. The layout has bytes
 * unless the pixels are deep. RGBA_BYTES may be converted in place, all at once. */
void pixels_put(Pixels *pixels, int64_t first, int64_t count, const void *source, PixelLayout layout);

/* As lazy_library_load, with a message for a picture that needs the library. */
bool picture_library_load(LazyLibrary *library, Error *error);
