#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/infer_spec.h"
#include "data/pictures/splits.h"
#include "tests/data/tables.h"
#include "tests/support/scratch.h"

static const char *listing(const char *folder, bool only_jpeg_and_png)
{
    PictureList list;
    Error error;
    cr_assert(list_pictures(test_arena(), scratch_path(folder), NULL, only_jpeg_and_png, &list, &error), "%s",
              error.message);
    const char *names = "";
    vec_each (const PictureFile, file, list.files)
        names = arena_printf(test_arena(), "%s%s ", names, file->name);
    return arena_printf(test_arena(), "%sskipped %d", names, (int)list.skipped);
}

Test(picture_folder, lists_pictures_by_name_or_content_even_those_that_cannot_be_read)
{
    static const char *const files[][2] = {{"a.JPG", ""},      {"b.webp", ""},
                                           {"c.tiff", ""},     {"d", "GIF89a"},
                                           {"e.heic", ""},     {"f", "....ftypavif"},
                                           {"g.heic", ""},     {"g.jpg", ""},
                                           {"h.txt", "BMW"},   {"i.gif", "\xFF\xD8\xFF"},
                                           {"j.svg", "<svg>"}, {"k.psd", "8BPS"},
                                           {"l.ppm", "P6\n"},  {"m.txt", "P1 is done"},
                                           {"Thumbs.db", ""}};
    for (int k = 0; k < COUNT_OF(files); k++)
        scratch_text(label_printf("mixed/%s", files[k][0]).text, files[k][1]);
    cr_expect_str_eq(listing("mixed", false), "a.JPG b.webp c.tiff d e.heic f g.jpg i.gif l.ppm skipped 5");
    cr_expect_str_eq(listing("mixed", true), "a.JPG g.jpg i.gif skipped 11");
}

/* `layout` is like "train/cat:4|val/cat", with the count of pictures, or else one. Gives the folder. */
static const char *lay_out(const char *top, const char *layout)
{
    StringVec folders = split_names(layout);
    vec_each (const char *, folder, folders) {
        int length = (int)strcspn(*folder, ":");
        for (long k = (*folder)[length] ? strtol(*folder + length + 1, NULL, 10) : 1; k; k--)
            scratch_text(label_printf("%s/%.*s/%ld.png", top, length, *folder, k).text, "");
    }
    return scratch_path(top);
}

Test(picture_folder, tells_splits_from_classes)
{
    static const char *const cases[][2] = {
        {"train/cat|train/dog|test/cat|test/dog|val/cat|val/dog", "train, val"},
        {"training_set/cat|training_set/dog|test_set/cat|test_set/dog", "training_set, test_set"},
        {"TrainData/a|TrainData/b|val2017/a|val2017/b", "TrainData, val2017"},
        {"seg_train/seg_train/a|seg_train/seg_train/b|seg_test/seg_test/a|seg_test/seg_test/b|seg_pred",
         "seg_train/seg_train, seg_test/seg_test"},
        {"train/cat|train/dog|test", "train, none"},
        {"train/cat|train/dog", "train, none"},
        {"train|test", "train, none"},
        {"lernen/katze:4|lernen/hund:4|pruefen/katze|pruefen/hund", "lernen, pruefen"},
        {"训练集/a|训练集/b|测试集/a|测试集/b", "训练集, 测试集"},
        {"Entraînement/a|Entraînement/b|Validación/a|Validación/b", "Entraînement, Validación"},
        {"Trainingsdaten/a|Trainingsdaten/b|Testdaten/a|Testdaten/b", "Trainingsdaten, Testdaten"},
        {"Train2017/a|Train2017/b|dev/a|dev/b|logos|maps|misc|samples", "Train2017, dev"},
        {"asl_train/a|asl_train/b|asl_test", "asl_train, none"},
        {"fold1/a:2|fold1/b|fold2/a|fold2/b", "fold1, fold2"},
        {"train/cat|train/dog|val/Cat|val/DOG", "train, val"},
        {"train/cat|train/dog|val/cats|val/dogs", "train, none"},
        {"train/cat|train/dog|samples", "ambiguous"},
        {"bus/red|bus/blue|train/red|train/blue", "ambiguous"},
        {"first/cat|first/dog|test/cat|test/dog", "ambiguous"},
        {"test_tube/glass|test_tube/plastic|training_shoe/red|training_shoe/blue", "ambiguous"},
        {"healthy/left:9|healthy/right:9|sick/left|sick/right", "classes"},
        {"train/steam:4|train/diesel:4|bus/city|bus/coach|car", "classes"},
        {"train/steam|train/diesel|bike|bus|car|ship", "classes"},
        {"test_tube|training_shoe", "classes"},
        {"test_passed/front|test_passed/back|test_failed/front|test_failed/back", "classes"},
        {"valid/front|valid/back|invalid/front|invalid/back", "classes"},
        {"cat|dog", "classes"},
        {"bus|car|train", "classes"},
        {"valid|invalid", "classes"},
        {"bus/red|bus/blue|trains/red|trains/blue", "classes"},
        {"cat/2023:4|cat/2024:4|dog/2023|dog/2024", "classes"},
        {"cat/train:4|cat/test:4|dog/train|dog/test", "classes"},
        {"contest|latest|training_shoe", "classes"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        PictureList list;
        Error error;
        const char *top = lay_out(label_printf("%d", k).text, cases[k][0]);
        cr_assert(list_pictures(test_arena(), top, NULL, false, &list, &error), "%s", error.message);
        PictureSplits splits = find_splits(test_arena(), &list);
        Label found = splits.kind == FOLDERS_ARE_SPLITS
                          ? label_printf("%s, %s", splits.train, splits.eval ? splits.eval : "none")
                          : label_printf("%s", splits.kind == FOLDERS_ARE_CLASSES ? "classes" : "ambiguous");
        cr_expect_str_eq(found.text, cases[k][1], "%s: %s", cases[k][0], found.text);
    }
}

Test(picture_folder, splits_are_refused_as_classes_unless_the_model_lists_them)
{
    DataSpec *spec = spec_of(SHAPE(3, 4, 4), 0, NULL);
    const char *top = lay_out("album", "train/cat|train/dog|val/cat|val/dog");
    spec->sources[SPLIT_TRAIN].kind = SOURCE_IMAGES;
    spec->sources[SPLIT_TRAIN].file.path = top;
    InputSpec *label = add_input(spec, "y", SCALAR_SHAPE, 1, NULL);
    label->class_origin = CLASSES_AUTO;
    Error error;
    cr_assert(infer_data_spec(test_arena(), spec, NULL, NULL, &error), "%s", error.message);
    const char *message = open_error(spec, STATUS_FILE);
    assert_contains(message, "are splits, not classes");
    assert_contains(message, "album/train");
    label->class_origin = CLASSES_LISTED;
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 1), "0; 0; 1; 1");
}
