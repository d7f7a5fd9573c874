/* GIF, through giflib, record by record so that only the first frame is decoded. */
#include <gif_lib.h>
#include <string.h>

#include "data/pictures/format.h"

#define FUNCTIONS(X)                                                                                         \
    X(DGifOpen)                                                                                              \
    X(DGifGetRecordType)                                                                                     \
    X(DGifGetExtension)                                                                                      \
    X(DGifGetExtensionNext)                                                                                  \
    X(DGifExtensionToGCB)                                                                                    \
    X(DGifGetImageDesc)                                                                                      \
    X(DGifGetCodeNext)                                                                                       \
    X(DGifGetLine)                                                                                           \
    X(DGifCloseFile)                                                                                         \
    X(GifErrorString)
LAZY_LIBRARY(giflib, "libgif.so.7", FUNCTIONS);

typedef struct {
    FileContent file;
    size_t position;
    bool has_run_out;
} GifInput;

static int read_bytes(GifFileType *gif, GifByteType *destination, int wanted)
{
    GifInput *input = gif->UserData;
    int count = (int)min_i64(wanted, (int64_t)(input->file.size - input->position));
    memcpy(destination, input->file.bytes + input->position, count);
    input->position += count;
    input->has_run_out |= count < wanted;
    return count;
}

static bool explain(const GifInput *input, int failure, const PictureHeader *header, Error *error)
{
    const char *reason = giflib.GifErrorString(failure);
    return input->has_run_out ? picture_is_cut(header, error)
                              : picture_is_damaged(header, reason ? reason : "it has no frame", error);
}

static bool find_first_frame(GifFileType *gif, GraphicsControlBlock *control)
{
    GifRecordType record;
    while (giflib.DGifGetRecordType(gif, &record)) {
        if (record != EXTENSION_RECORD_TYPE)
            return record == IMAGE_DESC_RECORD_TYPE && giflib.DGifGetImageDesc(gif);
        int code;
        GifByteType *block; /* its length, then its bytes */
        if (!giflib.DGifGetExtension(gif, &code, &block))
            return false;
        if (block && code == GRAPHICS_EXT_FUNC_CODE)
            giflib.DGifExtensionToGCB(block[0], block + 1, control);
        while (block)
            if (!giflib.DGifGetExtensionNext(gif, &block))
                return false;
    }
    return false;
}

static bool skip_frame(GifFileType *gif)
{
    for (GifByteType *block; giflib.DGifGetCodeNext(gif, &block);)
        if (!block)
            return true;
    return false;
}

/* As RGBA, on a canvas that is clear. An index past the end of the colours is black, as in Pillow. */
static bool draw_frame(GifFileType *gif, const ColorMapObject *colours, int clear_index, Pixels *pixels)
{
    /* The first line and the step of each pass: the whole frame, or the four of an interlaced one. */
    static const int passes[][2] = {{0, 1}, {0, 8}, {4, 8}, {2, 4}, {1, 2}};
    uint8_t palette[256][4];
    for (int k = 0; k < COUNT_OF(palette); k++) {
        GifColorType colour = k < colours->ColorCount ? colours->Colors[k] : (GifColorType){0};
        memcpy(palette[k], (uint8_t[]){colour.Red, colour.Green, colour.Blue, k == clear_index ? 0 : 255}, 4);
    }
    GifImageDesc frame = gif->Image;
    int first_pass = frame.Interlace ? 1 : 0, end_pass = frame.Interlace ? COUNT_OF(passes) : 1;
    for (int pass = first_pass; pass < end_pass; pass++) {
        for (int64_t y = passes[pass][0]; y < frame.Height; y += passes[pass][1]) {
            uint8_t *line = (uint8_t *)pixels->rgb + 4 * ((frame.Top + y) * pixels->width + frame.Left);
            if (!giflib.DGifGetLine(gif, line, frame.Width))
                return false;
            for (int64_t x = frame.Width; x--;) /* backwards, since it grows in place */
                memcpy(line + 4 * x, palette[line[x]], 4);
        }
    }
    pixels_put(pixels, 0, pixels->width * pixels->height, pixels->rgb, RGBA_BYTES);
    return true;
}

static bool read_with_library(GifFileType *gif, PictureHeader *header, Pixels *pixels, Error *error)
{
    GraphicsControlBlock control = {.TransparentColor = NO_TRANSPARENT_COLOR};
    if (!find_first_frame(gif, &control))
        return explain(gif->UserData, gif->Error, header, error);
    GifImageDesc frame = gif->Image;
    const ColorMapObject *colours = frame.ColorMap ? frame.ColorMap : gif->SColorMap;
    if (!colours || frame.Width < 1 || frame.Height < 1)
        return picture_is_damaged(header, "its first frame has no colours or no pixels", error);
    header->width = max_i64(gif->SWidth, frame.Left + frame.Width);
    header->height = max_i64(gif->SHeight, frame.Top + frame.Height);
    if (!picture_check_size(header, error) || (pixels && !pixels_allocate(pixels, header, error)))
        return false;
    return (pixels ? draw_frame(gif, colours, control.TransparentColor, pixels) : skip_frame(gif)) ||
           explain(gif->UserData, gif->Error, header, error);
}

bool read_gif(FileContent file, PictureHeader *header, Pixels *pixels, Error *error)
{
    if (!picture_library_load(&giflib_library, error))
        return false;
    GifInput input = {file};
    int failure = 0;
    GifFileType *gif = giflib.DGifOpen(&input, read_bytes, &failure);
    if (!gif)
        return explain(&input, failure, header, error);
    bool ok = read_with_library(gif, header, pixels, error);
    giflib.DGifCloseFile(gif, &failure);
    return ok;
}
