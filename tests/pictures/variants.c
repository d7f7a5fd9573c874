#include "tests/pictures/variants.h"

const Variant variants[] = {
    {"plain.jpg", encode_jpeg, 8, 0, 4},
    {"grey.jpg", encode_jpeg, 8, GREY | COMPRESSED | TURNED, 2},
    {"progressive.jpg", encode_jpeg, 8, INTERLACED, 4},
    {"restarts.jpg", encode_jpeg, 8, TILED, 4},
    {"plain.png", encode_png, 8},
    {"alpha.png", encode_png, 8, GRADED | INTERLACED},
    {"grey-alpha.png", encode_png, 8, GREY | GRADED},
    {"keyed.png", encode_png, 8, KEYED},
    {"palette-alpha.png", encode_png, 8, PALETTE | GRADED | TURNED},
    {"deep.png", encode_png, 16},
    {"deep-grey.png", encode_png, 16, GREY},
    {"deep-keyed.png", encode_png, 16, GREY | KEYED},
    {"deep-alpha.png", encode_png, 16, GRADED},
    {"plain.webp", encode_webp, 8},
    {"lossy.webp", encode_webp, 8, GREY | GRADED | COMPRESSED, 4},
    {"alpha.webp", encode_webp, 8, GRADED | TURNED},
    {"animated.webp", encode_webp, 8, ANIMATED},
    {"plain.gif", encode_gif, 8, PALETTE},
    {"keyed.gif", encode_gif, 8, PALETTE | KEYED | INTERLACED},
    {"animated.gif", encode_gif, 8, PALETTE | ANIMATED},
    {"plain.bmp", encode_bmp, 8},
    {"alpha.bmp", encode_bmp, 8, GRADED | INVERTED},
    {"palette.bmp", encode_bmp, 8, PALETTE},
    {"nibbles.bmp", encode_bmp, 4, PALETTE},
    {"runs.bmp", encode_bmp, 8, PALETTE | COMPRESSED},
    {"nibble-runs.bmp", encode_bmp, 4, PALETTE | COMPRESSED},
    {"plain.tif", encode_tiff, 8},
    {"pages.tif", encode_tiff, 8, COMPRESSED | ANIMATED | TURNED},
    {"alpha.tif", encode_tiff, 8, GRADED | PLANAR},
    {"inverted.tif", encode_tiff, 8, GREY | INVERTED},
    {"palette.tif", encode_tiff, 8, PALETTE | TURNED},
    {"deep.tif", encode_tiff, 16, TILED | PLANAR | COMPRESSED},
    {"deep-grey.tif", encode_tiff, 16, GREY | BIG_ENDIAN_FILE},
    {"premultiplied.tif", encode_tiff, 16, GRADED | PREMULTIPLIED | TILED | COMPRESSED, 0.01},
    {"floats.tif", encode_tiff, 32, GREY},
};
const int variant_count = COUNT_OF(variants);

int scene_colour(int x, int y)
{
    return (x / 2 + 5 * (y / 3) + (y == 7)) % SCENE_COLOURS;
}

double colour_level(const Variant *variant, int colour, int channel)
{
    bool is_alpha = channel == ALPHA_CHANNEL;
    if (is_alpha && !(variant->traits & GRADED))
        return colour || !(variant->traits & KEYED);
    int hue = variant->traits & GREY ? 0 : channel;
    int word = is_alpha ? colour * 4369 : (9001 + 3001 * colour * (hue + 1) + 20011 * hue) % 65536;
    return variant->bits > 8 ? word / 65535.0 : (double)(word >> 8) / 255;
}
