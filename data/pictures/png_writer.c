#include "data/pictures/png_writer.h"

#include <spng.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

#define KEYWORD "Software"
#define MAKER "dfrun predict"

static int set_chunks(spng_ctx *codec, const PngPicture *picture)
{
    struct spng_ihdr fields = {(uint32_t)picture->width, (uint32_t)picture->height,
                               .bit_depth = picture->is_deep ? 16 : 8,
                               .color_type = picture->palette         ? SPNG_COLOR_TYPE_INDEXED
                                             : picture->channels == 1 ? SPNG_COLOR_TYPE_GRAYSCALE
                                                                      : SPNG_COLOR_TYPE_TRUECOLOR};
    int failure = spng_set_option(codec, SPNG_ENCODE_TO_BUFFER, 1);
    if (!failure)
        failure = spng_set_ihdr(codec, &fields);
    if (failure || !picture->palette)
        return failure;
    struct spng_plte palette = {.n_entries = UINT8_MAX + 1};
    for (int k = 0; k <= UINT8_MAX; k++) {
        uint32_t colour = picture->palette[k];
        palette.entries[k] = (struct spng_plte_entry){(uint8_t)(colour >> 16), (uint8_t)(colour >> 8),
                                                      (uint8_t)colour, UINT8_MAX};
    }
    return spng_set_plte(codec, &palette);
}

bool png_write(const char *path, const PngPicture *picture, Error *error)
{
    char maker[] = MAKER;
    struct spng_text text = {KEYWORD, SPNG_TEXT, .length = strlen(maker), .text = maker};
    size_t size = (size_t)(picture->height * picture->width * picture->channels) << picture->is_deep;
    spng_ctx *codec = spng_ctx_new(SPNG_CTX_ENCODER);
    int failure = codec ? set_chunks(codec, picture) : SPNG_EMEM;
    if (!failure)
        failure = spng_set_text(codec, &text, 1);
    if (!failure)
        failure = spng_encode_image(codec, picture->values, size, SPNG_FMT_PNG, SPNG_ENCODE_FINALIZE);
    void *bytes = failure ? NULL : spng_get_png_buffer(codec, &size, &failure);
    spng_ctx_free(codec);
    bool ok = bytes ? file_write(path, bytes, size, error)
                    : fail(error, failure == SPNG_EMEM ? STATUS_DEVICE : STATUS_FILE, "cannot encode %s: %s",
                           path, spng_strerror(failure));
    free(bytes);
    return ok;
}

/* An editor may keep the text, but it does not leave the chunks in just this order. */
bool png_is_written_here(const char *path)
{
    enum { HEADER_SIZE = 33, CHUNK_FRAME = 12, PALETTE_SIZE = CHUNK_FRAME + 3 * 256, LENGTH_SIZE = 4 };
    static const char chunk[] = "tEXt" KEYWORD "\0" MAKER;
    FileContent file;
    Error ignored;
    if (!file_has_content(path) || !file_read(path, SIZE_MAX, &file, &ignored))
        return false;
    bool is_found = false;
    for (size_t at = HEADER_SIZE + LENGTH_SIZE; at <= HEADER_SIZE + PALETTE_SIZE + LENGTH_SIZE;
         at += PALETTE_SIZE) {
        size_t next_type = at + strlen("tEXt" KEYWORD) + sizeof MAKER + 2 * (size_t)LENGTH_SIZE;
        is_found |= next_type + LENGTH_SIZE <= file.size &&
                    !memcmp(file.bytes + at, chunk, sizeof chunk - 1) &&
                    !memcmp(file.bytes + next_type, "IDAT", LENGTH_SIZE);
    }
    file_release(&file);
    return is_found;
}
