/* Writing PNG files, which say that dfrun has made them. */
#pragma once

#include "base/error.h"

typedef struct {
    int64_t height, width;
    int channels;            /* 1 or 3 */
    bool is_deep;            /* of 16 bits a channel, and not 8 */
    const uint32_t *palette; /* NULL, or 256 colours as 0xRRGGBB, which the one channel picks from */
    void *values;            /* [height, width, channels] */
} PngPicture;

/* Atomically. Blocks. */
bool png_write(const char *path, const PngPicture *picture, Error *error);

/* Whether png_write has made this file. Blocks. */
bool png_is_written_here(const char *path);
