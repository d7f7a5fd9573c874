/* Failures go unchecked: they give a file that fails the test. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* After stdio.h. */
#include <gif_lib.h>
#include <jpeglib.h>
#include <spng.h>
#include <tiffio.h>
#include <webp/encode.h>
#include <webp/mux.h>

#include "tests/pictures/variants.h"

enum { WIDTH = SCENE_WIDTH, HEIGHT = SCENE_HEIGHT, PIXELS = WIDTH * HEIGHT, TILE = 16 };

static const uint8_t turning_exif[] = "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0";
enum { EXIF_PREFIX = 6 };

static bool has(const Variant *variant, Trait trait)
{
    return variant->traits & trait;
}

static void append(Arena *arena, ByteVec *file, const void *bytes, size_t size)
{
    for (size_t k = 0; k < size; k++)
        vec_push(arena, file, ((const uint8_t *)bytes)[k]);
}

static ByteVec copy_of(Arena *arena, const void *bytes, size_t size)
{
    ByteVec file = {0};
    append(arena, &file, bytes, size);
    return file;
}

static uint8_t colour_byte(const Variant *variant, int colour, int channel)
{
    return (uint8_t)lround(255 * colour_level(variant, colour, channel));
}

static int count_channels(const Variant *variant)
{
    return has(variant, PALETTE) ? 1 : (has(variant, GREY) ? 1 : 3) + has(variant, GRADED);
}

/* Channel `index` of those that the variant stores. */
static void append_number(Arena *arena, ByteVec *file, const Variant *variant, int colour, int index)
{
    bool is_alpha = has(variant, GRADED) && index == count_channels(variant) - 1;
    double level = colour_level(variant, colour, is_alpha ? ALPHA_CHANNEL : index);
    if (has(variant, PREMULTIPLIED) && !is_alpha)
        level *= colour_level(variant, colour, ALPHA_CHANNEL);
    if (has(variant, INVERTED))
        level = 1 - level;
    if (variant->bits == 32)
        append(arena, file, &(float){(float)level}, sizeof(float));
    else if (variant->bits == 16)
        append(arena, file, &(uint16_t){(uint16_t)lround(65535 * level)}, sizeof(uint16_t));
    else
        vec_push(arena, file, (uint8_t)(has(variant, PALETTE) ? colour : lround(255 * level)));
}

/* Of one channel, or with NONE of all. The scene goes on past its edges. */
static ByteVec paint_box(Arena *arena, const Variant *variant, int left, int top, int width, int height,
                         int plane)
{
    ByteVec box = {0};
    for (int k = 0; k < width * height; k++)
        for (int index = 0; index < count_channels(variant); index++)
            if (plane == NONE || plane == index)
                append_number(arena, &box, variant, scene_colour(left + k % width, top + k / width), index);
    return box;
}

static ByteVec paint(Arena *arena, const Variant *variant)
{
    return paint_box(arena, variant, 0, 0, WIDTH, HEIGHT, NONE);
}

ByteVec encode_jpeg(Arena *arena, const Variant *variant)
{
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct codec = {.err = jpeg_std_error(&errors)};
    unsigned char *bytes = NULL;
    unsigned long size = 0;
    jpeg_create_compress(&codec);
    jpeg_mem_dest(&codec, &bytes, &size);
    codec.image_width = WIDTH;
    codec.image_height = HEIGHT;
    codec.input_components = count_channels(variant);
    codec.in_color_space = has(variant, GREY) ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, 100, TRUE);
    codec.comp_info[0].h_samp_factor = codec.comp_info[0].v_samp_factor = 1;
    codec.optimize_coding = has(variant, COMPRESSED);
    codec.restart_interval = has(variant, TILED);
    if (has(variant, INTERLACED))
        jpeg_simple_progression(&codec);
    jpeg_start_compress(&codec, TRUE);
    if (has(variant, TURNED))
        jpeg_write_marker(&codec, JPEG_APP0 + 1, turning_exif, sizeof turning_exif);
    for (JSAMPROW line = paint(arena, variant).items; codec.next_scanline < HEIGHT;
         line += (size_t)WIDTH * codec.input_components)
        jpeg_write_scanlines(&codec, &line, 1);
    jpeg_finish_compress(&codec);
    jpeg_destroy_compress(&codec);
    ByteVec file = copy_of(arena, bytes, size);
    free(bytes);
    return file;
}

ByteVec encode_png(Arena *arena, const Variant *variant)
{
    spng_ctx *codec = spng_ctx_new(SPNG_CTX_ENCODER);
    spng_set_option(codec, SPNG_ENCODE_TO_BUFFER, 1);
    int type = has(variant, PALETTE)
                   ? SPNG_COLOR_TYPE_INDEXED
                   : 2 * !has(variant, GREY) + 4 * has(variant, GRADED); /* PNG's two bits */
    spng_set_ihdr(codec, &(struct spng_ihdr){WIDTH, HEIGHT, variant->bits, type,
                                             .interlace_method = has(variant, INTERLACED)});
    uint16_t key[3];
    for (int channel = 0; channel < 3; channel++)
        key[channel] = (uint16_t)lround(colour_level(variant, 0, channel) * ((1 << variant->bits) - 1));
    struct spng_plte palette = {SCENE_COLOURS};
    struct spng_trns clear = {key[0], key[0], key[1], key[2], SCENE_COLOURS};
    for (int k = 0; k < SCENE_COLOURS; k++) {
        palette.entries[k] = (struct spng_plte_entry){colour_byte(variant, k, 0), colour_byte(variant, k, 1),
                                                      colour_byte(variant, k, 2)};
        clear.type3_alpha[k] = colour_byte(variant, k, ALPHA_CHANNEL);
    }
    if (has(variant, PALETTE))
        spng_set_plte(codec, &palette);
    if (has(variant, PALETTE) || has(variant, KEYED))
        spng_set_trns(codec, &clear);
    if (has(variant, TURNED))
        spng_set_exif(codec, &(struct spng_exif){sizeof turning_exif - EXIF_PREFIX,
                                                 (char *)turning_exif + EXIF_PREFIX});
    ByteVec pixels = paint(arena, variant);
    spng_encode_image(codec, pixels.items, pixels.count, SPNG_FMT_PNG, SPNG_ENCODE_FINALIZE);
    size_t size = 0;
    void *bytes = spng_get_png_buffer(codec, &size, &(int){0});
    ByteVec file = copy_of(arena, bytes, size);
    free(bytes);
    spng_ctx_free(codec);
    return file;
}

static void add_webp_frame(WebPMux *mux, const Variant *variant, const uint8_t *rgba)
{
    WebPConfig settings;
    WebPPicture picture;
    WebPMemoryWriter writer;
    if (!WebPConfigPreset(&settings, WEBP_PRESET_DEFAULT, 100) || !WebPPictureInit(&picture))
        return;
    settings.lossless = picture.use_argb = !has(variant, COMPRESSED);
    settings.exact = true;
    picture.width = WIDTH;
    picture.height = HEIGHT;
    picture.writer = WebPMemoryWrite;
    picture.custom_ptr = &writer;
    WebPMemoryWriterInit(&writer);
    if (WebPPictureImportRGBA(&picture, rgba, 4 * WIDTH) && WebPEncode(&settings, &picture)) {
        WebPMuxFrameInfo frame = {{writer.mem, writer.size}, .duration = 100, .id = WEBP_CHUNK_ANMF};
        if (has(variant, ANIMATED))
            WebPMuxPushFrame(mux, &frame, true);
        else
            WebPMuxSetImage(mux, &frame.bitstream, true);
    }
    WebPPictureFree(&picture);
    WebPMemoryWriterClear(&writer);
}

ByteVec encode_webp(Arena *arena, const Variant *variant)
{
    uint8_t rgba[4 * PIXELS], black[4 * PIXELS];
    for (int k = 0; k < 4 * PIXELS; k++) {
        rgba[k] = colour_byte(variant, scene_colour(k / 4 % WIDTH, k / 4 / WIDTH), k % 4);
        black[k] = k % 4 == ALPHA_CHANNEL ? 255 : 0;
    }
    WebPMux *mux = WebPMuxNew();
    add_webp_frame(mux, variant, rgba);
    if (has(variant, ANIMATED)) {
        add_webp_frame(mux, variant, black);
        WebPMuxSetAnimationParams(mux, &(WebPMuxAnimParams){0});
    }
    if (has(variant, TURNED))
        WebPMuxSetChunk(mux, "EXIF", &(WebPData){turning_exif, sizeof turning_exif}, true);
    WebPData data = {0};
    WebPMuxAssemble(mux, &data);
    ByteVec file = copy_of(arena, data.bytes, data.size);
    WebPDataClear(&data);
    WebPMuxDelete(mux);
    return file;
}

/* For the libraries that write to a descriptor, and close it. This closes the one that it is given. */
static ByteVec drain(Arena *arena, int descriptor)
{
    ByteVec file = {0};
    uint8_t bytes[4096];
    for (ssize_t size; (size = pread(descriptor, bytes, sizeof bytes, file.count)) > 0;)
        append(arena, &file, bytes, size);
    close(descriptor);
    return file;
}

ByteVec encode_gif(Arena *arena, const Variant *variant)
{
    int descriptor = memfd_create("gif", MFD_CLOEXEC);
    GifFileType *gif = EGifOpenFileHandle(dup(descriptor), NULL);
    GifColorType colours[SCENE_COLOURS], black[2] = {0};
    for (int k = 0; k < SCENE_COLOURS; k++)
        colours[k] = (GifColorType){colour_byte(variant, k, 0), colour_byte(variant, k, 1),
                                    colour_byte(variant, k, 2)};
    EGifSetGifVersion(gif, true);
    EGifPutScreenDesc(gif, WIDTH, HEIGHT, 8, 0, &(ColorMapObject){SCENE_COLOURS, 4, .Colors = colours});
    if (has(variant, KEYED))
        EGifPutExtension(gif, GRAPHICS_EXT_FUNC_CODE, 4, (uint8_t[4]){1});
    bool is_interlaced = has(variant, INTERLACED);
    EGifPutImageDesc(gif, 0, 0, WIDTH, HEIGHT, is_interlaced, NULL);
    static const int interlaced_lines[HEIGHT] = {0, 8, 16, 4, 12, 2,  6,  10, 14,
                                                 1, 3, 5,  7, 9,  11, 13, 15, 17};
    for (int k = 0; k < HEIGHT; k++)
        EGifPutLine(
            gif, paint_box(arena, variant, 0, is_interlaced ? interlaced_lines[k] : k, WIDTH, 1, NONE).items,
            WIDTH);
    if (has(variant, ANIMATED)) {
        EGifPutImageDesc(gif, 0, 0, WIDTH, HEIGHT, false, &(ColorMapObject){2, 1, .Colors = black});
        EGifPutLine(gif, (uint8_t[PIXELS]){0}, PIXELS);
    }
    EGifCloseFile(gif, NULL);
    return drain(arena, descriptor);
}

/* The first `count` pixels of a line, padded to a multiple of `alignment` bytes. */
static void append_bmp_pixels(Arena *arena, ByteVec *file, const Variant *variant, int y, int count,
                              int alignment)
{
    int start = file->count;
    for (int x = 0; x < count; x++) {
        int colour = scene_colour(x, y);
        if (!has(variant, PALETTE))
            for (int k = 0; k < count_channels(variant); k++)
                vec_push(arena, file, colour_byte(variant, colour, k < 3 ? 2 - k : k));
        else if (variant->bits == 4 && x % 2)
            vec_last(*file) |= colour;
        else
            vec_push(arena, file, (uint8_t)(colour << (8 - variant->bits)));
    }
    while ((file->count - start) % alignment)
        vec_push(arena, file, 0);
}

/* A few pixels as they are, then runs, then the end of the line. */
static void append_bmp_runs(Arena *arena, ByteVec *file, const Variant *variant, int y)
{
    enum { LITERALS = 5 };
    append(arena, file, (uint8_t[]){0, LITERALS}, 2);
    append_bmp_pixels(arena, file, variant, y, LITERALS, 2);
    for (int x = LITERALS, count; x < WIDTH; x += count) {
        int colour = scene_colour(x, y);
        count = 1 + (x + 1 < WIDTH && scene_colour(x + 1, y) == colour);
        append(arena, file, (uint8_t[]){count, variant->bits == 4 ? 0x11 * colour : colour}, 2);
    }
    append(arena, file, (uint8_t[]){0, 0}, 2);
}

ByteVec encode_bmp(Arena *arena, const Variant *variant)
{
    bool has_runs = has(variant, COMPRESSED), is_top_down = has(variant, INVERTED);
    int header_size = has(variant, GRADED) ? 108 : 40, colours = has(variant, PALETTE) ? SCENE_COLOURS : 0;
    int compression = has(variant, GRADED) ? 3 : has_runs ? 8 / variant->bits : 0;
    /* From the file's size on. One field holds both the count of planes and the bits of a pixel. */
    uint32_t fields[30] = {0,
                           0,
                           14 + header_size + 4 * colours,
                           header_size,
                           WIDTH,
                           is_top_down ? -HEIGHT : HEIGHT,
                           1 | variant->bits * count_channels(variant) << 16,
                           compression,
                           [11] = colours,
                           [13] = 0xFF0000,
                           0xFF00,
                           0xFF,
                           0xFF000000};
    ByteVec file = copy_of(arena, "BM", 2);
    append(arena, &file, fields, 12 + header_size);
    for (int k = 0; k < 4 * colours; k++)
        vec_push(arena, &file, k % 4 < 3 ? colour_byte(variant, k / 4, 2 - k % 4) : 0);
    for (int k = 0; k < HEIGHT; k++) {
        int y = is_top_down ? k : HEIGHT - 1 - k;
        if (has_runs)
            append_bmp_runs(arena, &file, variant, y);
        else
            append_bmp_pixels(arena, &file, variant, y, WIDTH, 4);
    }
    if (has_runs)
        append(arena, &file, (uint8_t[]){0, 1}, 2);
    return file;
}

static void describe_tiff(TIFF *tiff, const Variant *variant)
{
    int grey = has(variant, INVERTED) ? PHOTOMETRIC_MINISWHITE : PHOTOMETRIC_MINISBLACK;
    const int fields[][2] = {
        {TIFFTAG_IMAGEWIDTH, WIDTH},
        {TIFFTAG_IMAGELENGTH, HEIGHT},
        {TIFFTAG_BITSPERSAMPLE, variant->bits},
        {TIFFTAG_SAMPLESPERPIXEL, count_channels(variant)},
        {TIFFTAG_SAMPLEFORMAT, variant->bits == 32 ? SAMPLEFORMAT_IEEEFP : SAMPLEFORMAT_UINT},
        {TIFFTAG_PHOTOMETRIC, has(variant, PALETTE) ? PHOTOMETRIC_PALETTE
                              : has(variant, GREY)  ? grey
                                                    : PHOTOMETRIC_RGB},
        {TIFFTAG_PLANARCONFIG, has(variant, PLANAR) ? PLANARCONFIG_SEPARATE : PLANARCONFIG_CONTIG},
        {TIFFTAG_COMPRESSION, has(variant, COMPRESSED) ? COMPRESSION_LZW : COMPRESSION_NONE},
        {TIFFTAG_ORIENTATION, has(variant, TURNED) ? 6 : 1},
        {has(variant, TILED) ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, TILE},
    };
    for (int k = 0; k < COUNT_OF(fields); k++)
        TIFFSetField(tiff, fields[k][0], fields[k][1]);
    if (has(variant, TILED))
        TIFFSetField(tiff, TIFFTAG_TILEWIDTH, TILE);
    uint16_t alpha = has(variant, PREMULTIPLIED) ? EXTRASAMPLE_ASSOCALPHA : EXTRASAMPLE_UNASSALPHA;
    if (has(variant, GRADED))
        TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, &alpha);
    uint16_t palette[3][256] = {0};
    for (int k = 0; k < 3 * SCENE_COLOURS; k++)
        palette[k % 3][k / 3] = 257 * colour_byte(variant, k / 3, k % 3);
    if (has(variant, PALETTE))
        TIFFSetField(tiff, TIFFTAG_COLORMAP, palette[0], palette[1], palette[2]);
}

static void write_tiff_page(Arena *arena, TIFF *tiff, const Variant *variant, bool is_black)
{
    describe_tiff(tiff, variant);
    bool is_tiled = has(variant, TILED), is_planar = has(variant, PLANAR);
    int width = is_tiled ? TILE : WIDTH, number = 0;
    for (int plane = 0; plane < (is_planar ? count_channels(variant) : 1); plane++) {
        for (int top = 0; top < HEIGHT; top += TILE) {
            for (int left = 0; left < WIDTH; left += width) {
                int height = is_tiled ? TILE : (int)min_i64(TILE, HEIGHT - top);
                ByteVec box = paint_box(arena, variant, left, top, width, height, is_planar ? plane : NONE);
                memset(box.items, 0, is_black ? box.count : 0);
                (is_tiled ? TIFFWriteEncodedTile : TIFFWriteEncodedStrip)(tiff, number++, box.items,
                                                                          box.count);
            }
        }
    }
    TIFFWriteDirectory(tiff);
}

ByteVec encode_tiff(Arena *arena, const Variant *variant)
{
    int descriptor = memfd_create("tiff", MFD_CLOEXEC);
    TIFF *tiff = TIFFFdOpen(dup(descriptor), "scene", has(variant, BIG_ENDIAN_FILE) ? "wb" : "wl");
    for (int page = 0; page <= has(variant, ANIMATED); page++)
        write_tiff_page(arena, tiff, variant, page);
    TIFFClose(tiff);
    return drain(arena, descriptor);
}
