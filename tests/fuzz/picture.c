/* Picture files of every format, decoded and scaled: about the centre, and as a random crop in grey; and as
 * masks. */
#include <stdlib.h>

#include "data/masks/legend.h"
#include "data/pictures/resample.h"
#include "data/sample.h"
#include "tests/fuzz/targets.h"
#include "tests/pictures/variants.h"

/* A few bytes may stand for many pixels, which would take all the fuzzer's time. */
enum { MOST_DECODED_PIXELS = 1 << 18 };

static bool scale(Arena *arena, FileContent file, Shape shape, const RandomKey *crop, Error *error)
{
    InputSpec input = {"image",
                       .shape = shape,
                       .scale = 1,
                       .mean = {&(double){0}, 1, 1},
                       .std = {&(double){1}, 1, 1},
                       .ignores_alpha = crop != NULL};
    void *sample = arena_allocate(arena, 1, sample_buffer_size(&input));
    return picture_to_sample(file, &input, crop != NULL, crop, sample, &(ScalarType){0}, error);
}

/* The name that a pixel's value gets must lead back to that pixel. A picture need not be fit for a mask. */
static void decode_as_mask(FileContent file)
{
    MaskPixels mask;
    Error error = {0};
    if (!verdict(mask_decode(file, &mask, &error), &error))
        return;
    uint32_t code = mask.codes[mask.header.width * mask.header.height - 1];
    MaskValue value;
    REQUIRE(mask_value_parse(mask_value_name(mask_value_of(mask.kind, code)).text, &value) &&
                mask_value_covers(value, mask.kind, code),
            NULL);
    free(mask.codes);
}

bool fuzz_picture(Input input)
{
    Arena arena = {0};
    Error error = {0};
    FileContent file = {.bytes = input.bytes, .size = input.size};
    PictureHeader header;
    bool ok = picture_read_header(file, &header, &error) &&
              (header.width * header.height > MOST_DECODED_PIXELS ||
               (scale(&arena, file, SHAPE(3, 9, 12), NULL, &error) &&
                scale(&arena, file, SHAPE(1, 2, 2), &(RandomKey){input.size}, &error)));
    if (ok && header.width * header.height <= MOST_DECODED_PIXELS)
        decode_as_mask(file);
    mask_value_parse(arena_copy(&arena, input.bytes, input.size), &(MaskValue){0});
    arena_free(&arena);
    return verdict(ok, &error);
}

InputVec make_picture_seeds(Arena *arena)
{
    InputVec seeds = {0};
    for (const Variant *variant = variants; variant < variants + variant_count; variant++) {
        ByteVec file = variant->encode(arena, variant);
        vec_push(arena, &seeds, (Input){file.items, file.count});
    }
    return seeds;
}
