/* A mask's file, decoded to the values that tell its classes apart. Any thread may call these. Failures are
 * those of data/pictures/picture.h. */
#pragma once

#include "data/pictures/picture.h"

typedef enum {
    MASK_GREY,    /* a code is a value of 8 or 16 bits */
    MASK_PALETTE, /* the index << 24, and that entry's colour */
    MASK_COLOUR,  /* 0xRRGGBB */
} MaskKind;

enum { INDEX_SHIFT = 24, COLOUR_BITS = 0xFFFFFF };

typedef struct {
    PictureHeader header;
    MaskKind kind;
    bool is_lossy;   /* a JPEG, or such a WebP */
    uint32_t *codes; /* [height, width], as stored. Release with free(). */
} MaskPixels;

/* A mask is grey if all its colours are, however they are stored. Only PNG keeps its palette. Clear parts are
 * black, except in a palette. */
bool mask_decode(FileContent file, MaskPixels *mask, Error *error);

static inline uint32_t colour_of_grey(uint32_t grey)
{
    return grey * 0x010101;
}

static inline bool colour_is_grey(uint32_t colour)
{
    return colour == colour_of_grey(colour & UINT8_MAX);
}
