/* `dfrun init images --masks`: a U-Net that is small enough to train on a CPU. */
#include <math.h>
#include <strings.h>

#include "cli/init/images/picture_dataset.h"
#include "data/classes.h"
#include "data/masks/survey.h"

/* The net halves each side three times. */
enum { SIDE_STEP = 8, SMALLEST_SIDE = 16, LARGEST_AREA = 80 * 80, STEPS = 600 };

typedef struct {
    SourceSpec train, eval; /* the second has no paths for a holdout */
    int64_t pictures;       /* in `train` */
    InputSpec mask;
    bool has_void, drops;
    PictureSizes sizes;
} Segmentation;

static SourceSpec folders_below(Scaffold *scaffold, const char *name)
{
    return (SourceSpec){SOURCE_IMAGES, .file = {.path = path_join(&scaffold->arena, scaffold->data, name)},
                        .masks = {.path = path_join(&scaffold->arena, scaffold->flags->masks, name)}};
}

/* The first of the folders that has one of these names, in the names' order; or NULL. */
static const char *find_folder(StringVec folders, const char *const *names)
{
    for (; *names; names++)
        vec_each (const char *, folder, folders)
            if (!strcasecmp(*folder, *names))
                return *folder;
    return NULL;
}

/* Only where the masks are divided alike. */
static void adopt_splits(Scaffold *scaffold, Segmentation *task)
{
    StringVec both = {0}, names = list_folder(&scaffold->arena, scaffold->data);
    sort_names(&names);
    vec_each (const char *, name, names) {
        SourceSpec split = folders_below(scaffold, *name);
        if (**name != '.' && path_is_folder(split.file.path) && path_is_folder(split.masks.path))
            vec_push(&scaffold->arena, &both, *name);
    }
    const char *train = find_folder(both, (const char *const[]){"train", "training", NULL});
    const char *eval = find_folder(
        both, (const char *const[]){"val", "valid", "validation", "dev", "test", "testing", NULL});
    if (!train || !eval)
        return;
    task->train = folders_below(scaffold, train);
    task->eval = folders_below(scaffold, eval);
    add_note(scaffold->notes, NOTE_INFO,
             "the folders in %s are splits: %s is for training, and %s for evaluation%s", scaffold->data,
             train, eval, both.count > 2 ? "; the model uses no other" : "");
}

/* A side of the pictures, scaled down to what a CPU gets through. */
static int scale_side(PictureSizes sizes, double side)
{
    double steps = fmin(sqrt(LARGEST_AREA / (sizes.height * sizes.width)), 1) / SIDE_STEP;
    return (int)max_i64(llround(side * steps) * SIDE_STEP, SMALLEST_SIDE);
}

static bool inspect_masks(Scaffold *scaffold, Segmentation *task, Error *error)
{
    MaskPairs pairs;
    if (!path_is_folder(scaffold->data))
        return fail(error, path_exists(scaffold->data) ? STATUS_USAGE : STATUS_FILE,
                    "%s is no folder; with --masks, give --data the folder of the pictures", scaffold->data);
    adopt_splits(scaffold, task);
    if (!pair_masks(&scaffold->arena, &task->train, &(PairOptions){.drops = true, .notes = scaffold->notes},
                    &pairs, error))
        return false;
    task->pictures = pairs.pictures.count;
    task->drops = pairs.dropped > 0;
    if (task->pictures < FEWEST_PICTURES)
        return fail(error, STATUS_FILE, "%s has %s picture%s with a mask; give at least %d",
                    task->train.file.path, format_count(task->pictures).text, plural(task->pictures),
                    FEWEST_PICTURES);
    if (!measure_pictures(pairs.pictures, &task->sizes, error) ||
        !learn_mask_classes(&scaffold->arena, pairs.masks, task->train.masks.path, &task->mask,
                            scaffold->notes, error))
        return false;
    task->has_void = last_class_seems_void(&task->mask);
    task->mask.class_names.count -= task->has_void;
    add_note(scaffold->notes, NOTE_INFO, "the masks have %d classes: %s", task->mask.class_names.count,
             list_names(task->mask.class_names).text);
    if (task->has_void)
        add_note(
            scaffold->notes, NOTE_INFO,
            "255 is taken to mark pixels without a class; if it is a class, remove `void` from the model");
    return true;
}

static void write_inputs(Scaffold *scaffold, const Segmentation *task)
{
    int height = scale_side(task->sizes, task->sizes.height),
        width = scale_side(task->sizes, task->sizes.width);
    text_printf(
        &scaffold->text,
        "vars:\n"
        "  # What each picture is scaled to: multiples of 8. Larger shows finer detail, and takes longer.\n"
        "  lines: %d\n"
        "  columns: %d\n"
        "  width: 8 # channels at that size; each level down doubles them\n"
        "  dropout: 0\n"
        "  lr: 1e-2\n\n"
        "inputs:\n"
        "  image:\n"
        "    shape: [3, $lines, $columns]\n"
        "    squeeze: true # the whole picture, whatever its proportions\n"
        "%s"
        "    # In training, each picture and its mask are turned and shifted together, at random. Add\n"
        "    # `hflip: true` unless classes tell left from right.\n"
        "    augment: {rotation: 10, crop_padding: %d}\n"
        "  mask:\n"
        "    shape: [$lines, $columns]\n"
        "    classes: auto # the masks' values: %s\n"
        "%s%s\n",
        height, width, picture_scaling(task->sizes), (int)divide_up(min_i64(height, width), 16),
        list_names(task->mask.class_names).text,
        task->has_void ? "    void: 255 # such pixels count in no loss and no metric\n" : "",
        task->drops ? "    missing: drop # pictures without a mask are left out\n" : "");
}

static void write_data(Scaffold *scaffold, const Segmentation *task)
{
    Text *text = &scaffold->text;
    text_printf(text, "data:\n  train: {images: %s, masks: %s}\n", yaml_path(scaffold, task->train.file.path),
                yaml_path(scaffold, task->train.masks.path));
    if (task->eval.kind)
        text_printf(text, "  eval: {images: %s, masks: %s}\n\n", yaml_path(scaffold, task->eval.file.path),
                    yaml_path(scaffold, task->eval.masks.path));
    else
        text_printf(
            text,
            "  eval: {holdout: %g} # pictures set aside to judge by; or {images: FOLDER, masks: FOLDER}\n\n",
            picture_holdout(task->pictures));
}

static const char net[] =
    "include: dice_loss\n\n"
    "blocks:\n"
    "  filters:\n"
    "    args: {width: null}\n"
    "    net:\n"
    "      - {op: conv2d, name: conv, out_channels: $width, kernel_size: 3, padding: 1, bias: false}\n"
    "      - {op: batch_norm, name: norm}\n"
    "      - relu\n"
    "  down:\n"
    "    args: {width: null}\n"
    "    net:\n"
    "      - {op: max_pool2d, kernel_size: 2}\n"
    "      - {op: filters, name: filters, repeat: 2, width: $width}\n"
    "  up:\n"
    "    args: {width: null}\n"
    "    inputs: [x, skip]\n"
    "    net:\n"
    "      - {op: upsample, name: doubled, scale_factor: 2}\n"
    "      - {op: concat, in: [skip, doubled]}\n"
    "      - {op: filters, name: filters, width: $width}\n\n"
    "net:\n"
    "  # A U-Net. The way down sees what things are, and the skip connections keep where their edges lie.\n"
    "  - {op: filters, name: stem, in: image, width: $width}\n"
    "  - {op: down, name: down1, width: 2 * $width}\n"
    "  - {op: down, name: down2, width: 4 * $width}\n"
    "  - {op: down, name: down3, width: 8 * $width}\n"
    "  - {op: dropout, name: bottom, p: $dropout}\n"
    "  - {op: up, name: up2, in: [bottom, down2], width: 4 * $width}\n"
    "  - {op: up, name: up1, in: [up2, down1], width: 2 * $width}\n"
    "  - {op: up, name: up0, in: [up1, stem], width: $width}\n"
    "  - {op: conv2d, name: logits, out_channels: $mask.classes, kernel_size: 1}\n"
    "  # Cross-entropy counts pixels. Dice counts classes, so that small things are not overlooked.\n"
    "  - {op: dice_loss, name: dice, in: [logits, mask], dim: 1, cross_entropy: 1}\n"
    "  - {op: iou, in: [logits, mask], dim: 1}\n\n";

static void write_recipe(Scaffold *scaffold, const Segmentation *task)
{
    int64_t rows = task->pictures;
    if (!task->eval.kind)
        rows -= llround((double)rows * picture_holdout(rows));
    int batch_size = batch_size_for(rows, rows < 5000 ? 8 : 16);
    int epochs = epochs_for(STEPS, rows, batch_size, 2, 100);
    text_printf(&scaffold->text,
                "train:\n"
                "  batch_size: %d\n"
                "  epochs: %d # real scenes need several times as many\n"
                "  optimizer: {type: adamw, lr: $lr, weight_decay: 0.01}\n"
                "  schedule: {type: cosine, warmup_steps: %d}\n",
                batch_size, epochs, warmup_steps(epochs, rows, batch_size));
}

bool write_segmentation_model(Scaffold *scaffold, Error *error)
{
    static const char *examples[] = {"0", "255"};
    if (!check_no_table_flags(scaffold, "with --masks the data is two folders, so remove it", error))
        return false;
    Segmentation task = {.train = {SOURCE_IMAGES,
                                   .file = {.path = scaffold->data ? scaffold->data : "pictures"},
                                   .masks = {.path = scaffold->flags->masks}},
                         .pictures = 1000,
                         .mask = {"mask", .classes = 1, .class_origin = CLASSES_AUTO},
                         .sizes = {64, 64}};
    if (!scaffold->data)
        task.mask.class_names = (StringVec){examples, COUNT_OF(examples), 0};
    else if (!inspect_masks(scaffold, &task, error))
        return false;
    write_heading(scaffold,
                  arena_printf(&scaffold->arena,
                               "Finds the class of each pixel of the pictures in %s, as %s has it.",
                               task.train.file.path, task.train.masks.path),
                  "predict", "--data FOLDER --to found/");
    write_inputs(scaffold, &task);
    write_data(scaffold, &task);
    text_printf(&scaffold->text, "%s", net);
    write_recipe(scaffold, &task);
    return true;
}
