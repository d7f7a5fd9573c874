#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/pictures/format.h"
#include "tests/data/fixtures.h"
#include "tests/pictures/variants.h"
#include "tests/support/scratch.h"

enum { PIXELS = SCENE_WIDTH * SCENE_HEIGHT };

static ByteVec file_of(const char *name)
{
    for (const Variant *variant = variants; variant < variants + variant_count; variant++)
        if (!strcmp(variant->name, name))
            return variant->encode(test_arena(), variant);
    cr_assert_fail("no variant is called %s", name);
    return (ByteVec){0};
}

/* The ending never decides how a file is decoded, so this has none. */
static DataSpec *spec_for(ByteVec file, Shape shape)
{
    DataSpec *spec = spec_of(shape, 0, NULL);
    spec->sources[SPLIT_TRAIN] =
        (SourceSpec){SOURCE_IMAGES, .file = {.path = scratch_bytes("scene", file.items, file.count)}};
    return spec;
}

/* Upright and unscaled, as the net gets it. */
static void expect_scene(const Variant *variant, NumberVec background, bool ignores_alpha,
                         const double *behind)
{
    bool is_turned = variant->traits & TURNED;
    DataSpec *spec =
        spec_for(variant->encode(test_arena(), variant),
                 is_turned ? SHAPE(3, SCENE_WIDTH, SCENE_HEIGHT) : SHAPE(3, SCENE_HEIGHT, SCENE_WIDTH));
    spec->inputs.items[0].background = background;
    spec->inputs.items[0].ignores_alpha = ignores_alpha;
    Dataset *dataset = open_split(spec, SPLIT_TRAIN);
    const float *sample = read_sample(dataset, 0, 0, NULL);
    Error error;
    cr_expect(dataset_check_reads(dataset, &error), "%s: %s", variant->name, error.message);
    dataset_close(dataset);
    double worst = 0;
    for (int k = 0; k < 3 * PIXELS; k++) {
        int channel = k / PIXELS, at = k % PIXELS;
        int colour = is_turned ? scene_colour(at / SCENE_HEIGHT, SCENE_HEIGHT - 1 - at % SCENE_HEIGHT)
                               : scene_colour(at % SCENE_WIDTH, at / SCENE_WIDTH);
        double alpha = ignores_alpha ? 1 : colour_level(variant, colour, ALPHA_CHANNEL);
        double expected =
            255 * colour_level(variant, colour, channel) * alpha + behind[channel] * (1 - alpha);
        worst = fmax(worst, fabs(sample[k] - expected));
    }
    /* Bytes are rounded. A step of 16 bits is 0.004. */
    cr_expect_leq(worst, variant->loss + (variant->bits > 8 ? 1e-4 : 0.5), "%s is off by %g", variant->name,
                  worst);
}

Test(picture_formats, every_variant_shows_the_scene_on_mid_grey)
{
    for (const Variant *variant = variants; variant < variants + variant_count; variant++)
        expect_scene(variant, (NumberVec){0}, false, (double[]){128, 128, 128});
}

Test(picture_formats, the_background_is_a_grey_a_colour_or_none)
{
    for (const Variant *variant = variants; variant < variants + variant_count; variant++) {
        expect_scene(variant, NUMBERS(255), false, (double[]){255, 255, 255});
        expect_scene(variant, NUMBERS(0, 70, 200), false, (double[]){0, 70, 200});
        if (!(variant->traits & PREMULTIPLIED))
            expect_scene(variant, (NumberVec){0}, true, (double[3]){0});
    }
}

Test(picture_formats, weights_of_format_1_get_the_high_bytes_of_a_png_from_any_source)
{
    for (const Variant *variant = variants; variant < variants + variant_count; variant++) {
        if (variant->encode != encode_png || variant->bits != 16)
            continue;
        DataSpec *spec =
            spec_for(variant->encode(test_arena(), variant), SHAPE(3, SCENE_HEIGHT, SCENE_WIDTH));
        spec->sources[SPLIT_EVAL] = spec->sources[SPLIT_TRAIN];
        spec->sources[SPLIT_TRAIN].has_format1_rows = spec->inputs.items[0].ignores_alpha = true;
        for (Split split = 0; split < SPLIT_COUNT; split++) {
            Dataset *dataset = open_split(spec, split);
            const float *sample = read_sample(dataset, 0, 0, NULL);
            dataset_close(dataset);
            for (int k = 0; k < 3 * PIXELS; k++) {
                int colour = scene_colour(k % SCENE_WIDTH, k % PIXELS / SCENE_WIDTH);
                long high = lround(UINT16_MAX * colour_level(variant, colour, k / PIXELS)) >> 8;
                cr_assert_eq(sample[k], high, "%s has %g for %ld", variant->name, sample[k], high);
            }
        }
    }
}

/* The first `size` bytes, in memory of just that size. No items if they are refused. */
static ByteVec decode(ByteVec whole, int size, Error *error)
{
    uint8_t *bytes = memcpy(allocate(max_i64(size, 1), 1), whole.items, size);
    FileContent file = {.bytes = bytes, .size = size};
    PictureHeader header;
    Pixels pixels;
    ByteVec result = {0};
    if (picture_read_header(file, &header, error) &&
        picture_decode(file, header, 1, (Background){0}, &pixels, error)) {
        result.count = result.capacity =
            (int)(3 * pixels.width * pixels.height * (pixels.is_deep ? sizeof(float) : 1));
        result.items = arena_copy(test_arena(), pixels.rgb, result.count);
        vec_push(test_arena(), &result, (uint8_t)header.orientation);
        free(pixels.rgb);
    }
    free(bytes);
    return result;
}

static bool are_equal(ByteVec one, ByteVec other)
{
    return one.items && other.items && one.count == other.count && !memcmp(one.items, other.items, one.count);
}

Test(picture_formats, a_file_cut_anywhere_is_refused_unless_it_lost_no_pixel)
{
    for (const Variant *variant = variants; variant < variants + variant_count; variant++) {
        Error error;
        ByteVec file = variant->encode(test_arena(), variant), whole = decode(file, file.count, &error);
        int size = file.count;
        while (size--) {
            ByteVec part = decode(file, size, &error);
            if (part.items ? !are_equal(part, whole) : error.status != STATUS_FILE)
                break;
        }
        cr_expect_eq(size, -1, "%s, cut to %d of %d bytes", variant->name, size, file.count);
    }
}

Test(picture_formats, a_jpeg_needs_no_end_marker_but_zeros_do_not_fill_a_cut)
{
    for (const Variant *variant = variants; variant < variants + variant_count; variant++) {
        if (variant->encode != encode_jpeg)
            continue;
        Error error;
        ByteVec file = variant->encode(test_arena(), variant), whole = decode(file, file.count, &error);
        cr_expect(are_equal(decode(file, file.count - 2, &error), whole), "%s", variant->name);
        memcpy(file.items + file.count - 2, "hi", 2);
        cr_expect(are_equal(decode(file, file.count, &error), whole), "%s with a trailer", variant->name);
        memset(file.items + file.count - 40, 0, 40);
        for (int k = 0; k < 1000; k++)
            vec_push(test_arena(), &file, 0);
        cr_assert_null(decode(file, file.count, &error).items, "%s", variant->name);
        assert_contains(error.message, "this JPEG is cut short");
    }
}

Test(picture_formats, a_bmp_whose_alpha_is_all_zero_is_opaque)
{
    Error error;
    ByteVec file = file_of("alpha.bmp"), plain = file_of("plain.bmp");
    for (int k = 0; k < PIXELS; k++)
        file.items[file.count - 1 - 4 * k] = 0;
    cr_assert(are_equal(decode(file, file.count, &error), decode(plain, plain.count, &error)));
}

Test(picture_formats, a_float_that_is_no_number_is_refused)
{
    enum { FIRST_PIXEL = 8 };
    ByteVec file = file_of("floats.tif");
    memcpy(file.items + FIRST_PIXEL, &(float){NAN}, sizeof(float));
    Error error;
    DatasetOptions options = {spec_for(file, SHAPE(1, SCENE_HEIGHT, SCENE_WIDTH)),
                              .picture_check = CHECK_WHOLE_PICTURES};
    cr_assert_null(dataset_open(&options, &error));
    assert_contains(error.message, "scene: NaN is not a finite number");
}

Test(picture_formats, a_missing_library_is_named)
{
    Error error;
    LazyLibrary library = {"libabsent.so.1", (const char *const[]){NULL}};
    cr_assert_not(picture_library_load(&library, &error));
    cr_assert_eq(error.status, STATUS_DEVICE);
    assert_contains(error.message, "needs the library libabsent.so.1");
}
