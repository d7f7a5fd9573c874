/* Segmentation and PNG output, as a user runs them. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/masks/mask_file.h"
#include "tests/cli/data_files.h"
#include "tests/cli/program.h"
#include "tests/support/pictures.h"

TestSuite(segmentation, .timeout = 600);

static void write_model(const char *extra_keys)
{
    scratch_text("model.yaml",
                 arena_printf(test_arena(),
                              "inputs:\n"
                              "  image: {shape: [3, 16, 16], scale: 1/255, mean: 0.5, %s}\n"
                              "  mask: {shape: [16, 16], classes: auto}\n"
                              "data: {train: {images: photos, masks: masks}, eval: {holdout: 0.25}}\n"
                              "net:\n"
                              "  - {op: conv2d, out_channels: 4, kernel_size: 1}\n"
                              "  - {op: conv2d, name: logits, out_channels: $mask.classes, kernel_size: 1}\n"
                              "  - {op: cross_entropy, in: [logits, mask], dim: 1}\n"
                              "  - {op: iou, in: [logits, mask], dim: 1}\n"
                              "train: {batch_size: 4, epochs: 8, optimizer: {type: sgd, lr: 1}}\n",
                              extra_keys));
}

static MaskPixels read_mask(const char *name)
{
    size_t size;
    const char *bytes = read_whole(scratch_path(name), &size);
    MaskPixels mask;
    Error error;
    cr_assert(mask_decode((FileContent){(const uint8_t *)bytes, .size = size}, &mask, &error), "%s",
              error.message);
    uint32_t *codes = mask.codes;
    mask.codes = arena_copy(test_arena(), codes, mask.header.width * mask.header.height * sizeof *codes);
    free(codes);
    return mask;
}

Test(segmentation, is_the_same_on_any_placement_and_notices_a_changed_mask)
{
    write_boxes("photos", "masks", 12);
    write_model("augment: {random_resized_crop: true, rotation: 20, crop_padding: 2, hflip: true}");
    dfrun_ok("train model.yaml --out a");
    dfrun_ok("train model.yaml --out b --strategy pipeline --devices cpu:0,cpu:1 --ranks 2");
    assert_same_run("a", "b", 1e-5);
    dfrun_ok("train model.yaml --out c --epochs 3");
    dfrun_ok("train model.yaml --out c --resume");
    assert_same_weights("a", "c", 0);

    size_t size;
    const char *other = read_whole(scratch_path("masks/2_mask.png"), &size);
    scratch_bytes("masks/0_mask.png", other, size);
    dfrun_fails(3, "the data has changed", "train model.yaml --out c --resume --epochs 9");
    dfrun_fails(2, "add --masks FOLDER", "eval a --data photos");
}

/* Upright under EXIF's orientation 6, the box is in the top left corner. */
static uint8_t paint_corner(int x, int y, int channel)
{
    return box_colour(x < 16 && y >= 16, channel);
}

Test(segmentation, predicts_whole_upright_masks_and_replaces_only_its_own)
{
    write_boxes("photos", "masks", 12);
    write_model("");
    dfrun_ok("train model.yaml --out run");
    scratch_jpeg("new/a.jpg", 64, 32, paint_corner, 6);
    scratch_png("new/A.png", 20, 20, paint_corner);
    scratch_png("new/deep/b.png", 20, 20, paint_corner);
    assert_contains(dfrun_ok("predict run --data new --to found/").err, "train with `squeeze: true`");
    cr_assert(scratch_exists("found/A.png.png") && scratch_exists("found/deep/b.png"));
    MaskPixels mask = read_mask("found/a.jpg.png");
    cr_assert(mask.header.width == 32 && mask.header.height == 64 && mask.kind == MASK_COLOUR);
    for (int at = 0; at < 32 * 64; at++) {
        int x = at % 32, y = at / 32;
        if (abs(x - 16) > 3 && abs(y - 16) > 3)
            cr_assert_eq(mask.codes[at], x < 16 && y < 16 ? 0x00C800 : 0, "at %d, %d", x, y);
    }

    dfrun_ok("predict run --data new --to found");
    dfrun_fails(2, "among the data", "predict run --data new --to masks/");
    dfrun_fails(2, "among the data", "predict run --data new --to new/found/");
    dfrun_fails(2, "after a folder that does not exist", "predict run --data new --to none/../masks/");
    scratch_png("nested/masks/c.png", 20, 20, paint_corner);
    dfrun_fails(2, "masks/c.png among the data", "predict run --data nested --to ./");
    dfrun_fails(2, "written as PNG", "predict run --data new/a.jpg --to one.jpg");
    dfrun_fails(2, "there are 3 samples", "predict run --data new --to one.png");
    cr_assert_eq(symlink("../found/deep/b.png", scratch_path("masks/b.png")), 0);
    dfrun_fails(2, "which is part of the data", "predict run --data new --to found/");
    scratch_png("drawn/deep/b.png", 20, 20, paint_corner);
    dfrun_fails(2, "which is no earlier prediction", "predict run --data new --to drawn/");
    cr_assert_not(scratch_exists("drawn/A.png.png"));
}

static uint8_t paint_ramps(int x, int y, int channel)
{
    return (uint8_t)(30 * x + 7 * y + channel);
}

Test(segmentation, writes_pictures_in_their_own_units)
{
    scratch_png("a.png", 8, 6, paint_ramps);
    scratch_text("model.yaml",
                 "inputs: {image: {shape: [3, 6, 8], scale: 1/255, mean: [0.1, 0.5, 0.9], std: 0.2}}\n"
                 "net:\n"
                 "  - {op: formula, name: copy, value: image + 0}\n"
                 "  - {op: flatten, name: flat}\n"
                 "  - {op: mse_loss, in: [copy, image]}\n");
    dfrun_ok("predict model.yaml --data a.png --to b.png");
    cr_assert_arr_eq(read_mask("b.png").codes, read_mask("a.png").codes, 48 * sizeof(uint32_t));
    dfrun_ok("predict model.yaml --data a.png --to b.png --output image");
    cr_assert_arr_eq(read_mask("b.png").codes, read_mask("a.png").codes, 48 * sizeof(uint32_t));
    dfrun_fails(2, "so it is no picture", "predict model.yaml --data a.png --to b.png --output flat");
    dfrun_fails(2, "a file that this command reads", "predict model.yaml --data b.png --to b.png");
}

Test(segmentation, names_the_results_of_a_table_as_its_pictures_lie)
{
    scratch_jpeg("scans/1/a.jpg", 8, 6, paint_ramps, 1);
    scratch_jpeg("scans/2/a.jpg", 8, 6, paint_ramps, 1);
    scratch_text("t.csv", "image\nscans/1/a.jpg\nscans/2/a.jpg\n");
    scratch_text("model.yaml",
                 "inputs: {image: {as: picture, shape: [3, 6, 8]}}\n"
                 "net: [{op: formula, name: copy, value: image + 0}, {op: mse_loss, in: [copy, image]}]\n");
    dfrun_ok("predict model.yaml --data t.csv --to found/");
    cr_assert(scratch_exists("found/1/a.png") && scratch_exists("found/2/a.png"));
    dfrun_fails(2, "among the data in scans/1", "predict model.yaml --data t.csv --to scans/");

    scratch_text(
        "pair.yaml",
        "inputs:\n"
        "  image: {as: picture, shape: [3, 8, 8], squeeze: true}\n"
        "  clean: {as: picture, shape: [3, 8, 8]}\n"
        "net: [{op: linear, name: y, in: image, out_features: 8}, {op: mse_loss, in: [y, clean]}]\n");
    assert_contains(dfrun_ok("check pair.yaml --no-data").err, "show different parts of their files");
}

Test(segmentation, masks_in_the_wrong_place_lead_to_the_right_one)
{
    write_boxes("set/images", "set/masks", 6);
    assert_contains(dfrun_ok("init images --data set").err, "give --data set/images --masks set/masks");
    dfrun_fails(2, "--sheet is for a table",
                "init images --data set/images --masks set/masks --sheet a --to b.yaml");
    scratch_png("a.png", 8, 6, paint_ramps);
    scratch_text("t.csv", "image,mask\na.png,a_mask.png\na.png,b_mask.png\n");
    dfrun_fails(2, "--masks FOLDER in place of the table",
                "init images --data t.csv --target mask --to c.yaml");
    scratch_text("d.yaml", "inputs: {mask: {as: picture, shape: [8, 8], classes: 2}}\n"
                           "data: {train: {csv: t.csv}}\n"
                           "net: [one_hot]\n");
    dfrun_fails(2, "for masks write {images: FOLDER, masks: FOLDER}", "check d.yaml");
}
