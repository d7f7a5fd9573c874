#include "tests/support/pictures.h"

#include <criterion/criterion.h>
#include <libdeflate.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "data/infer_spec.h"
#include "data/loader.h"
#include "data/pictures/augment.h"
#include "tests/data/tables.h"
#include "tests/support/scratch.h"

/* A pixel tells where it is. */
static uint8_t coordinates(int x, int y, int channel)
{
    return (uint8_t)(channel == 0 ? x : channel == 1 ? y : 128);
}

static uint8_t noise(int x, int y, int channel)
{
    return (uint8_t)random_bits(channel, 1000 * y + x);
}

static DataSpec *pictures_spec(const char *path, Shape shape)
{
    DataSpec *spec = spec_of(shape, 0, NULL);
    spec->sources[SPLIT_TRAIN].kind = SOURCE_IMAGES;
    spec->sources[SPLIT_TRAIN].file.path = path;
    return spec;
}

static const float *read_first(const DataSpec *spec, const RandomKey *draw)
{
    Dataset *dataset = open_split(spec, SPLIT_TRAIN);
    const float *sample = read_sample(dataset, 0, 0, draw);
    Error error;
    cr_assert(dataset_check_reads(dataset, &error), "%s", error.message);
    dataset_close(dataset);
    return sample;
}

static double triangle(int pixel, double centre, double step)
{
    return fmax(1 - fabs(pixel + 0.5 - centre) / fmax(step, 1), 0);
}

Test(pictures, scaling_agrees_with_a_plain_triangle_filter)
{
    enum { SIDE = 8, RESIZE = 10 };
    static const int sizes[][2] = {{37, 23}, {23, 61}, {10, 10}, {5, 4}, {1, 1}};
    for (int trial = 0; trial < COUNT_OF(sizes); trial++) {
        int width = sizes[trial][0], height = sizes[trial][1], shorter = (int)min_i64(width, height);
        DataSpec *spec = pictures_spec(scratch_png("a.png", width, height, noise), SHAPE(3, SIDE, SIDE));
        spec->inputs.items[0].resize = RESIZE;
        const float *sample = read_first(spec, NULL);
        double across = floor(1.0 * width * RESIZE / shorter), down = floor(1.0 * height * RESIZE / shorter);
        for (int k = 0; k < 3 * SIDE * SIDE; k++) {
            int column = k % SIDE, line = k / SIDE % SIDE;
            double x = (column + nearbyint((across - SIDE) / 2) + 0.5) * width / across;
            double y = (line + nearbyint((down - SIDE) / 2) + 0.5) * height / down, sum = 0, weights = 0;
            for (int at = 0; at < width * height; at++) {
                double weight =
                    triangle(at % width, x, width / across) * triangle(at / width, y, height / down);
                sum += weight * noise(at % width, at / width, k / (SIDE * SIDE));
                weights += weight;
            }
            cr_assert_float_eq(sample[k], sum / weights, 0.51, "%d by %d, element %d", width, height, k);
        }
    }
}

Test(pictures, are_squeezed_whole)
{
    DataSpec *spec = pictures_spec(scratch_png("a.png", 200, 100, coordinates), SHAPE(3, 10, 10));
    spec->inputs.items[0].squeezes = true;
    const float *sample = read_first(spec, NULL);
    for (int k = 1; k < 9; k++) {
        cr_assert_float_eq(sample[k], 20 * k + 9.5, 0.51);
        cr_assert_float_eq(sample[100 + 10 * k], 10 * k + 4.5, 0.51);
    }
}

static uint8_t cliff(int x, int y, int channel)
{
    (void)y;
    return channel ? 255 * (x > 1) : 50 + 100 * (x > 1);
}

/* The values are Pillow's. */
Test(pictures, bicubic_scaling_overshoots_within_a_byte)
{
    static const float expected[2][8] = {{50, 48, 43, 70, 130, 157, 152, 150},
                                         {0, 0, 0, 52, 203, 255, 255, 255}};
    DataSpec *spec = pictures_spec(scratch_png("a.png", 4, 4, cliff), SHAPE(3, 8, 8));
    spec->inputs.items[0].is_bicubic = true;
    const float *sample = read_first(spec, NULL);
    for (int k = 0; k < 16; k++)
        cr_assert_float_eq(sample[k / 8 * 64 + k % 8], expected[k / 8][k % 8], 0.01, "element %d", k);
}

Test(pictures, are_turned_upright_even_when_scaled_while_decoding)
{
    /* For each orientation, the stored position of the upright picture's top left and top right. */
    static const int corners[8][4] = {{0, 0, 1, 0}, {1, 0, 0, 0}, {1, 1, 0, 1}, {0, 1, 1, 1},
                                      {0, 0, 0, 1}, {0, 1, 0, 0}, {1, 1, 1, 0}, {1, 0, 1, 1}};
    for (int turn = 0; turn < 8; turn++) {
        const float *sample = read_first(
            pictures_spec(scratch_jpeg("a", 224, 160, coordinates, turn + 1), SHAPE(3, 10, 10)), NULL);
        /* The centre's 160 pixels go in steps of 16. */
        for (int k = 0; k < 4; k++)
            cr_expect_float_eq(sample[k / 2 * 9 + k % 2 * 100], (k % 2 ? 8 : 40) + 144 * corners[turn][k], 4,
                               "orientation %d", turn + 1);
    }
}

Test(pictures, may_be_grey)
{
    cr_assert_eq(*read_first(pictures_spec(scratch_png("a.png", 1, 1, coordinates), SHAPE(1, 1, 1)), NULL),
                 15);
}

Test(pictures, random_crops_come_from_the_whole_file)
{
    DataSpec *spec = pictures_spec(scratch_png("a.png", 200, 100, coordinates), SHAPE(3, 5, 5));
    spec->inputs.items[0].augment.random_resized_crop = true;
    for (RandomKey draw = 0; draw < 10; draw++) {
        CropBox box = random_crop_box(mix64(draw), 100, 200);
        const float *sample = read_first(spec, &draw);
        cr_assert_float_eq(sample[12], box.left + box.width / 2.0 - 0.5, 0.6);
        cr_assert_float_eq(sample[25 + 12], box.top + box.height / 2.0 - 0.5, 0.6);
    }
}

static DataSpec *album(void)
{
    scratch_png("album/cat/deep/b.jpg", 4, 4, noise);
    scratch_jpeg("album/cat/a", 4, 4, noise, 0);
    scratch_jpeg("album/Dog/z.JPG", 4, 4, noise, 0);
    scratch_png("album/cover.png", 4, 4, noise);
    scratch_text("album/cat/._a.jpg", "litter");
    scratch_text("album/notes/read.txt", "words");
    DataSpec *spec = pictures_spec(scratch_path("album"), SHAPE(3, 4, 4));
    add_input(spec, "y", SCALAR_SHAPE, 1, NULL)->class_origin = CLASSES_AUTO;
    Error error;
    cr_assert(infer_data_spec(test_arena(), spec, NULL, NULL, &error), "%s", error.message);
    return spec;
}

Test(pictures, folders_are_classes_and_what_is_skipped_is_said)
{
    DataSpec *spec = album();
    cr_assert_eq(spec->inputs.items[1].classes, 2);
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 1), "0; 1; 1");
    assert_contains(note_text(), "skipped 1 file of another kind");
    assert_contains(note_text(), "skipped 1 picture in no class's folder");
}

Test(pictures, a_changed_file_changes_the_fingerprint)
{
    DataSpec *spec = album();
    Dataset *before = open_split(spec, SPLIT_TRAIN);
    uint64_t fingerprint = dataset_fingerprint(before);
    scratch_jpeg("album/cat/a", 4, 4, coordinates, 0);
    Dataset *after = open_split(spec, SPLIT_TRAIN);
    cr_assert_neq(dataset_fingerprint(after), fingerprint);
    dataset_close(before);
    dataset_close(after);
}

Test(pictures, links_may_not_leave_the_root_or_loop)
{
    DataSpec *spec = album();
    DatasetOptions options = {spec, .root = scratch_path("album")};
    Error error;
    cr_assert_eq(symlink("../Dog/z.JPG", scratch_path("album/cat/inside.jpg")), 0);
    Dataset *dataset = dataset_open(&options, &error);
    cr_assert_eq(dataset_rows(dataset), 4);
    dataset_close(dataset);
    cr_assert_eq(symlink(scratch_png("album2/a.png", 4, 4, noise), scratch_path("album/cat/outside.png")), 0);
    cr_assert_null(dataset_open(&options, &error));
    assert_contains(error.message, "outside.png is not within");
    cr_assert_eq(symlink("..", scratch_path("album/cat/up")), 0);
    assert_contains(open_error(spec, STATUS_FILE), "leads to a folder that holds it");
}

static void cut_in_half(const char *name)
{
    size_t size;
    const char *bytes = read_whole(scratch_path(name), &size);
    scratch_bytes(name, bytes, size / 2);
}

Test(pictures, all_bad_headers_are_named_at_opening)
{
    scratch_jpeg("bad/a.jpg", 64, 64, noise, 0);
    scratch_png("bad/b.png", 64, 64, noise);
    cut_in_half("bad/a.jpg");
    cut_in_half("bad/b.png");
    scratch_text("bad/c.jpg", "....ftypheic");
    scratch_text("bad/e.ppm", "P6\n1 1\n255\nrgb");
    size_t size;
    uint8_t *huge = (uint8_t *)read_whole(scratch_png("bad/d.png", 1, 1, noise), &size);
    huge[17] = huge[21] = 1;
    uint32_t checksum = __builtin_bswap32(libdeflate_crc32(0, huge + 12, 17));
    memcpy(huge + 29, &checksum, sizeof checksum);
    scratch_bytes("bad/d.png", huge, size);
    Error error;
    cr_assert_null(dataset_open(&(DatasetOptions){pictures_spec(scratch_path("bad"), SHAPE(3, 4, 4)),
                                                  .picture_check = CHECK_PICTURE_HEADERS},
                                &error));
    assert_contains(error.message, "a.jpg: this JPEG is cut short");
    assert_contains(error.detail, "b.png: this PNG is cut short");
    assert_contains(error.detail, "c.jpg: this is no JPEG, PNG, WebP, GIF, BMP or TIFF, but a HEIC picture");
    assert_contains(error.detail, "d.png: 65,537 by 65,537 is past the limit");
    assert_contains(error.detail,
                    "e.ppm: this is no JPEG, PNG, WebP, GIF, BMP or TIFF, but a Netpbm picture");
}

Test(pictures, damage_inside_fails_its_own_batch_or_a_full_inspection)
{
    size_t size;
    char *bytes = (char *)read_whole(scratch_jpeg("a.jpg", 64, 64, noise, 0), &size);
    memcpy(bytes + size / 2, bytes + size - 2, 2);
    scratch_png("photos/0.png", 4, 4, noise);
    scratch_bytes("photos/a.jpg", bytes, size);
    DatasetOptions options = {pictures_spec(scratch_path("photos"), SHAPE(3, 4, 4)),
                              .picture_check = CHECK_WHOLE_PICTURES};
    Error error;
    cr_assert_null(dataset_open(&options, &error));
    options.picture_check = CHECK_PICTURE_HEADERS;
    Dataset *dataset = dataset_open(&options, &error);
    Pool *pool = pool_start("test", 1, &error);
    Loader *loader =
        loader_open(&(LoaderOptions){dataset, pool, .mode = LOADER_EVALUATION, .batch_size = 1}, &error);
    loader_start(loader, 1, 2);
    error = (Error){0};
    cr_assert_not(loader_copy_rows(loader, 1, 0, 0, 1, (float[48]){0}, &error));
    cr_assert_eq(error.status, STATUS_FILE);
    assert_contains(error.message, "a.jpg: this JPEG cannot be decoded");
    /* As when a slow thread ends an earlier batch after that. */
    loader_start(loader, 0, 2);
    cr_assert(loader_copy_rows(loader, 0, 0, 0, 1, (float[48]){0}, &error), "%s", error.message);
    cr_assert_not(loader_copy_rows(loader, 1, 0, 0, 1, (float[48]){0}, &error));
    loader_close(loader);
    pool_stop(pool);
    dataset_close(dataset);
}
