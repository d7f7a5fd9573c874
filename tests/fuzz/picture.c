/* Picture files of every format, decoded and scaled: about the centre, and as a random crop in grey. */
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
