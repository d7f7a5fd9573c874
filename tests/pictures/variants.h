/* One small scene, saved in the many ways that picture files are. For the tests, and as the fuzzer's seeds.
 */
#pragma once

#include "base/vec.h"

/* A little more than a TIFF's tile or a JPEG's block, and odd, so that lines are padded. */
enum { SCENE_WIDTH = 19, SCENE_HEIGHT = 18, SCENE_COLOURS = 16, ALPHA_CHANNEL = 3 };

typedef enum {
    GREY = 1 << 0,
    GRADED = 1 << 1, /* alpha */
    KEYED = 1 << 2,  /* colour 0 of the scene is clear */
    PREMULTIPLIED = 1 << 3,
    PALETTE = 1 << 4,
    INTERLACED = 1 << 5, /* or progressive */
    COMPRESSED = 1 << 6, /* where that is a choice; WebP: lossy; JPEG: with tables of its own */
    TURNED = 1 << 7,     /* it says that its orientation is 6 */
    ANIMATED = 1 << 8,   /* a black frame or page follows */
    TILED = 1 << 9,      /* JPEG: with restart markers */
    PLANAR = 1 << 10,
    BIG_ENDIAN_FILE = 1 << 11,
    INVERTED = 1 << 12, /* TIFF: 0 is white; BMP: the top line comes first */
} Trait;

typedef VEC(uint8_t) ByteVec;
typedef struct Variant Variant;
typedef ByteVec Encoder(Arena *arena, const Variant *variant);
Encoder encode_jpeg, encode_png, encode_webp, encode_gif, encode_bmp, encode_tiff;

struct Variant {
    const char *name;
    Encoder *encode;
    int bits; /* of a channel, or of a palette's index; 32 for floats */
    unsigned traits;
    double loss; /* how far its coding may be off, where 255 is white */
};

extern const Variant variants[];
extern const int variant_count;

int scene_colour(int x, int y);
/* From 0 to 1, exactly as the variant can store it. */
double colour_level(const Variant *variant, int colour, int channel);
