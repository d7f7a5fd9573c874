/* Masks and other targets over a picture, from a model's text to what the loader gives. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "data/infer_spec.h"
#include "data/loader.h"
#include "data/pictures/png_writer.h"
#include "parser/model.h"
#include "tests/data/fixtures.h"
#include "tests/support/pictures.h"
#include "tests/support/scratch.h"

enum { SIDE = 24, AREA = SIDE * SIDE, BATCH = 4, BATCHES = 6, IGNORED = -100 };
enum { IMAGE, TARGET };

static const char classifier[] = "{op: conv2d, name: y, out_channels: $mask.classes, kernel_size: 1}, "
                                 "{op: cross_entropy, in: [y, mask], dim: 1}";
static const char folders[] = "{images: photos, masks: masks}";

static Model *model;
static Dataset *dataset;
static Error error;

static void close_model(void)
{
    dataset_close(dataset);
    model_free(model);
    dataset = NULL;
    model = NULL;
}

TestSuite(masks, .fini = close_model, .timeout = 120);

static bool opens(const char *image, const char *mask, const char *source, const char *net)
{
    close_model();
    const char *text = arena_printf(test_arena(),
                                    "inputs: {image: {%s}, mask: {%s}}\ndata: {train: %s}\nnet: [%s]\n"
                                    "train: {batch_size: 1}\n",
                                    image, mask, source, net);
    model = model_parse(scratch_path("model.yaml"), text, (OverrideVec){0}, NULL, &error);
    cr_assert(model, "%s", error.message);
    if (!infer_data_spec(&model->arena, &model->data, NULL, &test_notes, &error) ||
        !model_build_net(model, &test_notes, &error) ||
        !infer_data_spec(&model->arena, &model->data, (bool[]){true, true}, &test_notes, &error))
        return false;
    dataset = dataset_open(
        &(DatasetOptions){&model->data, .picture_check = CHECK_WHOLE_PICTURES, .notes = &test_notes}, &error);
    return dataset;
}

/* Quadrants of classes 0 to 3, which the picture shows as greys 60 apart. */
static int class_at(int x, int y, int width, int height)
{
    return (3 * x >= width) + 2 * (3 * y >= 2 * height);
}

static int grey_of(int label)
{
    return 60 + 60 * label;
}

typedef struct {
    int plain, ignored;
} Agreement;

/* Wherever the picture plainly shows a class or the padding, the target must too. It has `side` pixels along
 * each edge, of classes or of greys. */
static void compare_sample(const float *image, const void *target, int side, Agreement *agreement)
{
    bool has_classes = model->data.inputs.items[TARGET].classes;
    for (int at = 0; at < side * side; at++) {
        int y = (2 * (at / side) + 1) * SIDE / (2 * side), x = (2 * (at % side) + 1) * SIDE / (2 * side);
        bool is_plain = y > 0 && x > 0 && y < SIDE - 1 && x < SIDE - 1;
        for (int k = 0; is_plain && k < 9; k++)
            is_plain = fabsf(image[(y + k / 3 - 1) * SIDE + x + k % 3 - 1] - image[y * SIDE + x]) < 3;
        int label = has_classes ? ((const int32_t *)target)[at] : 0;
        cr_assert(label == IGNORED || (label >= 0 && label < 4), "%d is no class", label);
        double grey = !has_classes ? ((const float *)target)[at] : label == IGNORED ? 0 : grey_of(label);
        if (is_plain && fabs(grey - image[y * SIDE + x]) > 6)
            cr_assert_fail("at %d, %d the picture has %g and the target %g", x, y, image[y * SIDE + x], grey);
        agreement->plain += is_plain;
        agreement->ignored += grey == 0;
    }
}

/* Each input has a loader of its own, as on the two ends of a pipeline. Gives the padded pixels. */
static int assert_aligned(int side)
{
    Pool *pool = pool_start("loader", 1, &error);
    size_t sizes[] = {AREA, (size_t)side * side};
    float *rows[2];
    for (int input = IMAGE; input <= TARGET; input++) {
        rows[input] = arena_new(test_arena(), float, sizes[input] * BATCH * BATCHES);
        Loader *loader =
            loader_open(&(LoaderOptions){dataset, pool, .mode = LOADER_TRAINING, .batch_size = BATCH,
                                         .requests = &(RowRequest){input, {0, BATCH}}, .request_count = 1},
                        &error);
        cr_assert(loader, "%s", error.message);
        loader_start(loader, 0, BATCHES);
        for (int batch = 0; batch < BATCHES; batch++) {
            cr_assert(loader_copy_rows(loader, batch, input, 0, BATCH,
                                       rows[input] + sizes[input] * BATCH * batch, &error));
            loader_release(loader, batch);
        }
        loader_close(loader);
    }
    pool_stop(pool);
    Agreement agreement = {0};
    for (int row = 0; row < BATCH * BATCHES; row++)
        compare_sample(rows[IMAGE] + row * sizes[IMAGE], rows[TARGET] + row * sizes[TARGET], side,
                       &agreement);
    cr_assert_gt(agreement.plain, side * side * BATCH * BATCHES / 4);
    return agreement.ignored;
}

static void write_array(const char *name, int side, bool as_greys)
{
    uint8_t *values = arena_new(test_arena(), uint8_t, BATCH * side * side);
    for (int k = 0; k < BATCH * side * side; k++) {
        int label = class_at(k % side, k / side % side, side, side);
        values[k] = (uint8_t)(as_greys ? grey_of(label) : label);
    }
    npy_file(name, "|u1", label_printf("(%d, %d, %d)", BATCH, side, side).text, values,
             (size_t)BATCH * side * side);
}

static const struct {
    const char *keys;
    bool pads;
} augmentations[] = {
    {"hflip: true"},
    {"random_resized_crop: true"},
    {"crop_padding: 5", true},
    {"rotation: 180", true},
    {"hflip: true, random_resized_crop: true, crop_padding: 3, rotation: 40", true},
};

static const char *image_with(const char *keys, const char *augmentation)
{
    return arena_printf(test_arena(), "shape: [1, 24, 24], %saugment: {%s}", keys, augmentation);
}

Test(masks, in_arrays_follow_their_picture_at_any_whole_scale)
{
    static const char source[] = "{arrays: {image: x.npy, mask: y.npy}}";
    static const struct {
        int side;
        const char *keys, *net;
    } targets[] = {
        {SIDE, "shape: [24, 24], classes: 4", classifier},
        {SIDE, "shape: [1, 24, 24]",
         "{op: conv2d, name: y, out_channels: 1, kernel_size: 1}, {op: formula, value: (y - mask) ** 2}, "
         "mean_loss"},
        {2 * SIDE, "shape: [1, 48, 48]",
         "{op: upsample, name: y, scale_factor: 2}, {op: l1_loss, in: [y, mask]}"},
        {2 * SIDE, "shape: [48, 48], classes: 4",
         "{op: upsample, scale_factor: 2}, {op: conv2d, name: y, out_channels: 4, kernel_size: 1}, "
         "{op: cross_entropy, in: [y, mask], dim: 1}"},
    };
    write_array("x.npy", SIDE, true);
    for (int target = 0; target < COUNT_OF(targets); target++) {
        close_model();
        write_array("y.npy", targets[target].side, !strstr(targets[target].keys, "classes"));
        for (int k = 0; k < COUNT_OF(augmentations); k++) {
            /* A box of a few pixels shows the finer target's edges, which the picture has lost. */
            if (targets[target].side != SIDE && strstr(augmentations[k].keys, "resized"))
                continue;
            cr_assert(opens(image_with("", augmentations[k].keys), targets[target].keys, source,
                            targets[target].net),
                      "%s", error.message);
            cr_assert_eq(assert_aligned(targets[target].side) > 0, augmentations[k].pads);
        }
    }
}

Test(masks, rotation_keeps_to_its_degrees_either_way)
{
    uint8_t ramp[AREA];
    for (int k = 0; k < AREA; k++)
        ramp[k] = (uint8_t)(k % SIDE);
    DataSpec *spec =
        spec_of(SHAPE(1, SIDE, SIDE), 0, npy_file("x.npy", "|i1", "(1, 576)", ramp, sizeof ramp));
    spec->inputs.items[0].augment.rotation = 30;
    dataset = open_split(spec, SPLIT_TRAIN);
    double lowest = 0, highest = 0;
    for (int k = 0; k < 200; k++) {
        const float *sample = read_sample(dataset, 0, 0, &(RandomKey){random_split(1, k)});
        const float *centre = &sample[11 * SIDE + 11];
        double across = centre[1] - centre[0], down = centre[SIDE] - centre[0];
        cr_assert_float_eq(hypot(across, down), 1, 1e-4);
        cr_assert_float_eq(centre[0] + centre[SIDE + 1], SIDE - 1, 1e-4);
        lowest = fmin(lowest, atan2(down, across) * 180 / M_PI);
        highest = fmax(highest, atan2(down, across) * 180 / M_PI);
    }
    cr_assert(lowest > -30.01 && lowest < -28 && highest > 28 && highest < 30.01);
}

Test(masks, views_stay_apart_and_doubtful_targets_are_told_of)
{
    static const char source[] = "{synthetic: 4}", flipped[] = "shape: [1, 24, 24], augment: {hflip: true}";
    static const char twins[] = "{op: conv2d, name: a, in: image, out_channels: 1, kernel_size: 1}, "
                                "{op: conv2d, name: b, in: mask, out_channels: 1, kernel_size: 1}, "
                                "{op: mse_loss, in: [a, b]}";
    static const char denoiser[] =
        "{op: conv2d, name: y, out_channels: 1, kernel_size: 1}, {op: mse_loss, in: [y, mask]}";
    cr_assert(opens(flipped, flipped, source, twins));
    cr_assert_null(model->data.inputs.items[TARGET].follows);
    cr_assert(opens(flipped, flipped, source, denoiser));
    cr_assert_str_eq(model->data.inputs.items[TARGET].follows, "image");
    cr_assert(opens("shape: [1, 24, 24]", flipped, source, denoiser));
    cr_assert_str_eq(model->data.inputs.items[IMAGE].follows, "mask");
    cr_assert_not(opens(flipped, image_with("", "rotation: 5"), source, denoiser));
    assert_contains(error.message, "cannot have other crops");

    static const char dense[] =
        "flatten, {op: linear, name: y, out_features: %d}, {op: reshape, name: z, shape: %s}, "
        "{op: mse_loss, in: [z, mask]}";
    cr_assert(opens(flipped, "columns: [age, max]", source, arena_printf(test_arena(), dense, 2, "[2]")));
    cr_assert_null(strstr(note_text(), "at random"), "%s", note_text());
    cr_assert(
        opens(flipped, "columns: [nose_x, nose_y]", source, arena_printf(test_arena(), dense, 2, "[2]")));
    assert_contains(note_text(), "of shape [2] is not; if it holds positions");
    cr_assert(opens(flipped, "shape: [4, 4]", source, arena_printf(test_arena(), dense, 16, "[4, 4]")));
    cr_assert_null(model->data.inputs.items[TARGET].follows);
    assert_contains(note_text(), "of shape [4, 4] is not; if it holds positions");
    cr_assert(opens(flipped, "shape: [6, 6]", source, arena_printf(test_arena(), dense, 36, "[6, 6]")));
    assert_contains(note_text(), "of shape [6, 6] is not; if it lies over");
    cr_assert(opens(flipped, "shape: [576]", source, arena_printf(test_arena(), dense, AREA, "[576]")));
    assert_contains(note_text(), "the target 'mask' of shape [576] is not");
}

Test(masks, features_follow_where_the_net_merges_their_pixels)
{
    static const char source[] = "{synthetic: 4}", flipped[] = "shape: [1, 24, 24], augment: {hflip: true}";
    static const char net[] = "{op: conv2d, name: a, in: image, out_channels: 1, kernel_size: 1}, "
                              "{op: %s, name: b}, {op: %s, name: c, in: mask}, {op: concat, in: [b, c]}, "
                              "flatten, {op: linear, out_features: 1}, mean_loss";
    cr_assert(opens(flipped, flipped, source, arena_printf(test_arena(), net, "relu", "relu")), "%s",
              error.message);
    cr_assert_str_eq(model->data.inputs.items[TARGET].follows, "image");
    cr_assert(opens(flipped, flipped, source, arena_printf(test_arena(), net, "flatten", "flatten")));
    cr_assert_null(model->data.inputs.items[TARGET].follows);
}

enum { STORED_WIDTH = 96, STORED_HEIGHT = 72 };

static uint8_t paint_quadrants(int x, int y, int channel)
{
    (void)channel;
    return (uint8_t)grey_of(class_at(x, y, STORED_WIDTH, STORED_HEIGHT));
}

/* As EXIF's orientation 6 shows them. */
static uint8_t paint_turned(int x, int y, int channel)
{
    return paint_quadrants(y, STORED_HEIGHT - 1 - x, channel);
}

Test(masks, in_folders_follow_the_scaling_the_crop_and_the_orientation)
{
    static const int orientations[] = {1, 5, 6, 7, 8, 6};
    for (int k = 0; k < COUNT_OF(orientations); k++) {
        scratch_jpeg(label_printf("photos/%d.jpg", k).text, STORED_WIDTH, STORED_HEIGHT, paint_quadrants,
                     orientations[k]);
        scratch_png(label_printf("masks/%d.png", k).text, STORED_WIDTH, STORED_HEIGHT, paint_quadrants);
    }
    scratch_png("masks/2.png", STORED_HEIGHT, STORED_WIDTH, paint_turned);
    static const char *const framings[] = {"", "squeeze: true, ", "resize: 30, "};
    for (int k = 0; k < COUNT_OF(augmentations); k++) {
        const char *image = image_with(framings[k % COUNT_OF(framings)], augmentations[k].keys);
        cr_assert(opens(image, "shape: [24, 24], classes: auto", folders, classifier), "%s", error.message);
        cr_assert_eq(assert_aligned(SIDE) > 0, augmentations[k].pads);
        cr_assert(
            opens(image, "shape: [1, 24, 24]", folders, "{op: relu, name: y}, {op: l1_loss, in: [y, mask]}"));
        assert_aligned(SIDE);
    }
    cr_assert_str_empty(note_text());

    scratch_jpeg("photos/0.jpg", STORED_WIDTH, STORED_HEIGHT, paint_quadrants, 3);
    cr_assert(opens("shape: [1, 24, 24]", "shape: [24, 24], classes: 4", folders, classifier));
    assert_contains(note_text(), "EXIF turns 1 picture, such as");
    scratch_png("masks/3.png", SIDE, SIDE, paint_quadrants);
    cr_assert_not(opens("shape: [1, 24, 24]", "shape: [24, 24], classes: auto", folders, classifier));
    assert_contains(error.message, "3.png: it is 24 by 24 pixels, but its picture");
}

typedef enum { GREY, DEEP, PALETTE, OTHER_PALETTE, GREY_PALETTE, COLOUR, JPEG } Storage;

/* Stripes, each 4 pixels wide. With `is_soft`, a ramp takes the last line. */
typedef struct {
    Storage storage;
    uint32_t stripes[4];
    bool is_soft;
} StripedMask;

static const StripedMask *painted;

static uint32_t stripe_at(int x, int y)
{
    return painted->is_soft && y == 15 ? 16U * (uint32_t)x + 7 : painted->stripes[x / 4];
}

static uint8_t paint_stripes(int x, int y, int channel)
{
    return (uint8_t)(stripe_at(x, y) >> (painted->storage == COLOUR ? 16 - 8 * channel : 0));
}

static void write_striped(const char *stem, const StripedMask *mask)
{
    static const uint32_t palettes[][256] = {[PALETTE] = {0, 0x800000, 0x008000, [255] = 0xE0E0C0},
                                             [OTHER_PALETTE] = {0x800000, 0},
                                             [GREY_PALETTE] = {0xFFFFFF, 0}};
    painted = mask;
    scratch_png(label_printf("%s.png", stem).text, 16, 16, paint_stripes);
    const char *path = scratch_path(label_printf("%s.png", stem).text);
    if (mask->storage == JPEG)
        scratch_jpeg(label_printf("%s.png", stem).text, 16, 16, paint_stripes, 0);
    if (mask->storage >= COLOUR)
        return;
    uint8_t bytes[256];
    uint16_t words[256];
    for (int k = 0; k < 256; k++)
        bytes[k] = (uint8_t)(words[k] = (uint16_t)stripe_at(k % 16, k / 16));
    bool is_deep = mask->storage == DEEP;
    PngPicture picture = {16,
                          16,
                          1,
                          is_deep,
                          mask->storage >= PALETTE ? palettes[mask->storage] : NULL,
                          is_deep ? (void *)words : bytes};
    cr_assert(png_write(path, &picture, &error));
}

/* The classes' names, then the labels of each mask's stripes; or the error. */
static const char *read_stripes(const char *keys, const char *net)
{
    if (!opens("shape: [1, 16, 16]", label_printf("shape: [16, 16], %s", keys).text, folders, net))
        return error.message;
    const char *text = "";
    vec_each (const char *, name, model->data.inputs.items[TARGET].class_names)
        text = arena_printf(test_arena(), "%s%s, ", text, *name);
    for (int k = 0; k < 8; k++) {
        int label = ((const int32_t *)read_sample(dataset, TARGET, k / 4, NULL))[4 * (k % 4) + 1];
        text = arena_printf(test_arena(), "%s%c", text, label < 0 || label > 9 ? '-' : '0' + label);
    }
    return text;
}

Test(masks, values_become_classes_or_are_refused)
{
    static const struct {
        StripedMask masks[2];
        const char *keys, *result;
    } cases[] = {
        {{{GREY, {0, 255}}, {COLOUR, {0xFFFFFF}}}, "classes: auto", "0, 255, 01001000"},
        {{{GREY, {0, 255}}, {GREY_PALETTE, {0, 1, 1, 0}}}, "classes: 2", "0, 255, 01001001"},
        {{{GREY, {0, 1}}, {GREY, {255}}}, "classes: auto", "0, 1-255, 01001000"},
        {{{GREY, {0, 1}}, {GREY, {255}}}, "classes: [0, 1]", "both 1 and 255"},
        {{{GREY, {0, 1}}, {GREY, {255}}}, "classes: [sky, sea]", "value 255 is none of the classes"},
        {{{GREY, {0, 1, 255}}, {GREY, {2}}}, "classes: auto, void: 255", "0, 1, 2, 01-02000"},
        {{{GREY, {0, 1, 255}}, {GREY, {2}}}, "classes: 3", "have 4 values (0, 1, 2, 255)"},
        {{{GREY, {0, 3}}, {GREY, {0}}}, "classes: 5", "0, 1, 2, 3, 4, 03000000"},
        {{{GREY, {7, 1, 9}}, {GREY, {2}}},
         "classes: [weed 2-9, crop 1], void: 0",
         "weed 2-9, crop 1, 010-0---"},
        {{{GREY, {0, 1}}, {GREY, {0}}}, "classes: [0-5, 5-9]", "has a value of its class '0-5'"},
        {{{GREY, {0, 1}}, {GREY, {0}}}, "classes: [0, crop]", "'crop' in the `classes`"},
        {{{GREY, {0}}, {GREY, {0}}}, "classes: auto", "only the value 0"},
        {{{DEEP, {0, 1, 300, 65535}}, {GREY, {1}}}, "classes: auto", "0, 1, 300, 65535, 01231000"},
        {{{PALETTE, {0, 2, 255}}, {GREY, {2}}}, "classes: auto, void: 255", "0 #000000, 2 #008000, 01-01000"},
        {{{PALETTE, {0, 2, 1}}, {PALETTE, {1}}}, "classes: [a, b, c]", "a, b, c, 02101000"},
        {{{PALETTE, {0, 1}}, {OTHER_PALETTE, {0, 1, 1, 1}}}, "classes: auto", "#000000, #800000, 01001000"},
        {{{COLOUR, {0xFF0000, 0xFF}}, {GREY, {0}}}, "classes: auto", "#000000, #0000ff, #ff0000, 21000000"},
        {{{JPEG, {0, 255}}, {GREY, {255}}}, "classes: auto", "0-127, 128-255, 01001000"},
        {{{GREY, {0, 255}, true}, {GREY, {255}}}, "classes: 2", "0-127, 128-255, 01001000"},
        {{{GREY, {0, 255}, true}, {GREY, {1}}}, "classes: auto", "marks its object with 1"},
        {{{GREY, {0, 128, 255}, true}, {GREY, {0}}}, "classes: auto", "as smoothing or scaling leaves them"},
        {{{JPEG, {0, 1}}, {JPEG, {0, 2}}}, "classes: auto", "which does not keep values"},
        {{{COLOUR, {0, 0xFF}, true}, {GREY, {0}}}, "classes: auto", "as smoothing or scaling leaves them"},
    };
    write_striped("photos/a", &cases[0].masks[0]);
    write_striped("photos/b", &cases[0].masks[0]);
    for (int k = 0; k < COUNT_OF(cases); k++) {
        write_striped("masks/a", &cases[k].masks[0]);
        write_striped("masks/b", &cases[k].masks[1]);
        assert_contains(read_stripes(cases[k].keys, classifier), cases[k].result);
    }

    static const char ignoring[] = "{op: conv2d, name: y, out_channels: $mask.classes, kernel_size: 1}, "
                                   "{op: cross_entropy, in: [y, mask], dim: 1, ignore_index: 255}";
    write_striped("masks/a", &(StripedMask){GREY, {0, 1, 255}});
    write_striped("masks/b", &(StripedMask){GREY, {1}});
    assert_contains(read_stripes("classes: 2", ignoring), "0, 1, 01-01000");
    assert_contains(read_stripes("classes: auto", ignoring), "give the input `void: 255`");
    assert_contains(note_text(), "the value 255 is a class");
    assert_contains(read_stripes("classes: 2, void: 255", "{op: reshape, name: y, shape: [16, 16]}, "
                                                          "{op: bce_with_logits, in: [y, mask]}"),
                    "not all that reads it can ignore pixels");
}

Test(masks, of_floats_must_end_at_one)
{
    static const char source[] = "{images: photos, masks: masks}", image[] = "shape: [1, 16, 16]";
    static const char net[] =
        "{op: conv2d, name: y, out_channels: 1, kernel_size: 1}, {op: bce_with_logits, in: [y, mask]}";
    write_striped("photos/a", &(StripedMask){GREY, {0, 255}});
    write_striped("masks/a", &(StripedMask){GREY, {0, 255}});
    cr_assert(opens(image, "shape: [1, 16, 16], scale: 1/255", source, net), "%s", error.message);
    cr_assert_not(opens(image, image, source, net));
    assert_contains(error.message, "`scale: 1/255`");
    write_striped("masks/a", &(StripedMask){GREY, {0, 1}});
    cr_assert(opens(image, image, source, net), "%s", error.message);
    cr_assert_not(opens(image, "shape: [1, 16, 16], scale: 1/255", source, net));
    assert_contains(error.message, "its highest value 1 becomes 0.00392");
}

Test(masks, are_found_by_their_names)
{
    static const struct {
        const char *pictures[2], *masks[2], *folder, *keys;
        const char *result; /* the masks' values are 1 and 2 */
    } cases[] = {
        {{"p/a.jpg", "p/b/A.tif"}, {"m/b/a.png", "m/A.PNG"}, "m", "", "21"},
        {{"p/a.jpg", "p/a.png"}, {"m/a.jpg.png", "m/a.png.gif"}, "m", "", "12"},
        {{"p/IMG_10.jpg", "p/IMG_9.jpg"}, {"m/mask9.png", "m/10-seg.png"}, "m", "", "21"},
        {{"p/x/1_sat.jpg", "p/y/2_sat.jpg"}, {"m/1_mask.png", "m/2_mask.png"}, "m", "", "12"},
        {{"p/1.jpg", "p/2.jpg"}, {"p/2_mask.png", "p/1_mask.png"}, "p", "", "21"},
        {{"p/1.jpg", "p/2.jpg"}, {"p/truth/1.png", "p/truth/2.png"}, "p/truth", "", "12"},
        {{"p/1.jpg", "p/2.jpg"}, {"m/3.png", "m/2.png"}, "m", ", missing: drop", "2"},
        {{"p/x/1.jpg", "p/x/2.jpg"}, {"m/x/2.png", "m/y/1.png"}, "m", "", "x/1.jpg, has no mask"},
        {{"p/1.jpg", "p/2.jpg"}, {"m/1_gt.png", "m/1_seg.png"}, "m", "", "could be the mask of"},
        {{"p/1.jpg", "p/1.png"}, {"m/1.png", "m/2.png"}, "m", "", "could be the mask of both"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        for (int file = 0; file < 2; file++) {
            painted = &(StripedMask){GREY, {file + 1}};
            scratch_png(label_printf("%d/%s", k, cases[k].pictures[file]).text, 4, 4, paint_stripes);
            scratch_png(label_printf("%d/%s", k, cases[k].masks[file]).text, 4, 4, paint_stripes);
        }
        if (!opens("shape: [1, 4, 4]",
                   label_printf("shape: [4, 4], classes: [0, 1, 2]%s", cases[k].keys).text,
                   label_printf("{images: %d/p, masks: %d/%s}", k, k, cases[k].folder).text, classifier)) {
            cr_assert_gt(strlen(cases[k].result), 2, "%s", error.message);
            assert_contains(error.message, cases[k].result);
            continue;
        }
        char found[3] = "";
        for (int row = 0; row < min_i64(dataset_rows(dataset), 2); row++)
            found[row] = (char)('0' + *(const int32_t *)read_sample(dataset, TARGET, row, NULL));
        cr_assert_str_eq(found, cases[k].result, "case %d gives %s", k, found);
    }
}
