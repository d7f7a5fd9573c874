/* WebP, through libwebp. Its decoder of animations also takes a still picture, as one frame. */
#include <string.h>
#include <webp/demux.h>

#include "data/pictures/format.h"

/* The header's WebPDemuxPartial and WebPAnimDecoderNew are inline wrappers of the two "Internal" ones. */
#define FUNCTIONS(X)                                                                                         \
    X(WebPDemuxInternal)                                                                                     \
    X(WebPDemuxGetI)                                                                                         \
    X(WebPDemuxGetChunk)                                                                                     \
    X(WebPDemuxReleaseChunkIterator)                                                                         \
    X(WebPDemuxDelete)                                                                                       \
    X(WebPAnimDecoderNewInternal)                                                                            \
    X(WebPAnimDecoderGetInfo)                                                                                \
    X(WebPAnimDecoderGetNext)                                                                                \
    X(WebPAnimDecoderDelete)
LAZY_LIBRARY(webp, "libwebpdemux.so.2", FUNCTIONS);

static int read_orientation(const WebPDemuxer *demuxer)
{
    WebPChunkIterator exif;
    if (!webp.WebPDemuxGetChunk(demuxer, "EXIF", 1, &exif))
        return 1;
    /* Some writers keep JPEG's prefix. */
    size_t prefix = exif.chunk.size > 6 && !memcmp(exif.chunk.bytes, "Exif\0", 6) ? 6 : 0;
    int orientation = exif_orientation(exif.chunk.bytes + prefix, exif.chunk.size - prefix);
    webp.WebPDemuxReleaseChunkIterator(&exif);
    return orientation;
}

static bool read_header(WebPData data, PictureHeader *header, Error *error)
{
    WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
    WebPDemuxer *demuxer = webp.WebPDemuxInternal(&data, true, &state, WEBP_DEMUX_ABI_VERSION);
    if (demuxer) {
        header->width = webp.WebPDemuxGetI(demuxer, WEBP_FF_CANVAS_WIDTH);
        header->height = webp.WebPDemuxGetI(demuxer, WEBP_FF_CANVAS_HEIGHT);
        header->orientation = read_orientation(demuxer);
        webp.WebPDemuxDelete(demuxer);
    }
    if (state == WEBP_DEMUX_PARSE_ERROR)
        return picture_is_damaged(header, "its chunks are invalid", error);
    return state == WEBP_DEMUX_DONE ? picture_check_size(header, error) : picture_is_cut(header, error);
}

static bool read_pixels(WebPData data, const PictureHeader *header, Pixels *pixels, Error *error)
{
    WebPAnimDecoder *decoder = webp.WebPAnimDecoderNewInternal(&data, NULL, WEBP_DEMUX_ABI_VERSION);
    WebPAnimInfo canvas;
    uint8_t *rgba;
    bool ok = decoder && webp.WebPAnimDecoderGetInfo(decoder, &canvas) &&
              canvas.canvas_width == header->width && canvas.canvas_height == header->height &&
              webp.WebPAnimDecoderGetNext(decoder, &rgba, &(int){0});
    if (ok)
        pixels_put(pixels, 0, header->width * header->height, rgba, RGBA_BYTES);
    webp.WebPAnimDecoderDelete(decoder);
    return ok || picture_is_damaged(header, "its data is invalid, or memory is short", error);
}

bool read_webp(FileContent file, PictureHeader *header, Pixels *pixels, Error *error)
{
    WebPData data = {file.bytes, file.size};
    return picture_library_load(&webp_library, error) && read_header(data, header, error) &&
           (!pixels || (pixels_allocate(pixels, header, error) && read_pixels(data, header, pixels, error)));
}
