/* `dfrun init images`: a convolutional net that is small enough to train on a CPU, or a new head on a
 * pretrained model. */
#include <math.h>

#include "cli/init/images/picture_dataset.h"
#include "data/pictures/picture.h"
#include "formats/huggingface/family_pictures.h"

enum { LARGEST_SIDE = 64, SMALLEST_SIDE = 8 };

static bool reads_a_table(const Scaffold *scaffold)
{
    if (!scaffold->data)
        return scaffold->target != NULL;
    return path_exists(scaffold->data) ? !path_is_folder(scaffold->data) && !is_picture(scaffold->data)
                                       : scaffold->target != NULL;
}

/* Looks at the pictures, and writes the heading. */
static bool begin_model(Scaffold *scaffold, PictureDataset *dataset, PictureSizes *sizes, Error *error)
{
    bool ok = reads_a_table(scaffold)
                  ? inspect_picture_table(scaffold, dataset, error)
                  : check_no_table_flags(scaffold, "give such a table as --data, or remove it", error) &&
                        inspect_class_folders(scaffold, dataset, error);
    if (!ok || !measure_pictures(dataset->files, sizes, error))
        return false;
    if (dataset->target.task == PREDICTS_NUMBERS && sizes->sizes_differ)
        add_note(
            scaffold->notes, NOTE_INFO,
            "the pictures differ in size, and the net sees all at one; if a target counts pixels, it learns "
            "a share of the picture's width or height better");
    write_heading(scaffold, dataset->purpose, "predict",
                  dataset->column ? "--data new.csv --to predictions.csv # or a folder of pictures, or one"
                                  : "--data photo.jpg");
    return true;
}

static void begin_inputs(Scaffold *scaffold, const PictureDataset *dataset, const char *comment)
{
    text_printf(&scaffold->text, "inputs:\n  image:%s\n", comment);
    if (dataset->column)
        text_printf(&scaffold->text,
                    "    column: %s\n    as: picture\n    missing: drop # rows that name none are left out\n",
                    yaml_text(scaffold, dataset->column));
}

static void write_target_and_data(Scaffold *scaffold, const PictureDataset *dataset)
{
    text_printf(&scaffold->text, "%s\ndata:\n%s\n", dataset->target.input, dataset->sources);
}

static const char advice_for_numbers[] =
    "    # Nothing is changed at random, since a shift or a flip would falsify a position, and colour jitter "
    "a\n"
    "    # shade. If the target stays true under them, add `augment: {crop_padding: 4, hflip: true}`.\n";

static int shorter_side(PictureSizes sizes)
{
    return (int)fmin(fmax(sizes.shorter_side, SMALLEST_SIDE), LARGEST_SIDE);
}

/* A class is seldom in doubt without the picture's edges. A label or a number may depend on any part. */
static void write_shape(Text *text, PictureTask task, PictureSizes sizes)
{
    double stretch = task == PREDICTS_CLASS ? 1 : fmin(fmax(sizes.width / sizes.height, 0.25), 4);
    text_printf(text,
                "    # [channels, height, width]. %s\n"
                "    # Twice the size shows finer detail, and takes four times as long.\n"
                "    shape: [3, %ld, %ld]\n%s",
                task == PREDICTS_CLASS ? "Each picture is scaled to cover this, and its centre is cut out."
                                       : "Each picture is scaled to this, and nothing is cut off.",
                lround(shorter_side(sizes) / fmin(stretch, 1)),
                lround(shorter_side(sizes) * fmax(stretch, 1)),
                task == PREDICTS_CLASS ? "" : "    squeeze: true\n");
}

static void write_inputs(Scaffold *scaffold, const PictureDataset *dataset, PictureSizes sizes)
{
    Text *text = &scaffold->text;
    PictureTask task = dataset->target.task;
    begin_inputs(scaffold, dataset, "");
    write_shape(text, task, sizes);
    text_printf(text, "%s", picture_scaling(sizes));
    if (task == PREDICTS_NUMBERS)
        text_printf(text, "%s", advice_for_numbers);
    else
        text_printf(
            text,
            "    # In training, pictures are shifted at random. Add `hflip: true` if a mirror image has the\n"
            "    # same %s, as a cat does and a letter does not.\n"
            "    augment: {crop_padding: %d}\n",
            task == PREDICTS_CLASS ? "class" : "labels", (int)divide_up(shorter_side(sizes), 16));
    write_target_and_data(scaffold, dataset);
}

static const char *output_count(Scaffold *scaffold, PictureTarget target)
{
    return target.task == PREDICTS_CLASS ? arena_printf(&scaffold->arena, "$%s.classes", target.name)
                                         : arena_printf(&scaffold->arena, "%d", (int)target.width);
}

static void write_loss_and_metrics(Text *text, PictureTarget target, const char *output)
{
    static const char *const scorers[][5] = {
        [PREDICTS_CLASS] = {"cross_entropy", "accuracy", "f1"},
        [PREDICTS_LABELS] = {"bce_with_logits", "f1", "auc"},
        [PREDICTS_NUMBERS] = {"mse_loss", "mae", "rmse", "r2"},
    };
    for (const char *const *op = scorers[target.task]; *op; op++)
        text_printf(text, "  - {op: %s, in: [%s, %s]}\n", *op, output, target.name);
    if (target.task == PREDICTS_CLASS)
        text_printf(text, "  - {op: auc, in: [%s, %s], if: $%s.classes == 2}\n", output, target.name,
                    target.name);
    text_printf(text, "\n");
}

static void write_trunk(Text *text, int stages)
{
    text_printf(
        text,
        "blocks:\n"
        "  filters:\n"
        "    args: {channels: null}\n"
        "    net:\n"
        "      - {op: conv2d, name: conv, out_channels: $channels, kernel_size: 3, padding: 1, bias: false}\n"
        "      - {op: batch_norm, name: norm}\n"
        "      - relu\n"
        "  halve:\n"
        "    args: {channels: null}\n"
        "    net:\n"
        "      - {op: filters, channels: $channels}\n"
        "      - {op: max_pool2d, kernel_size: 2}\n\n"
        "net:\n"
        "  # Each stage halves the picture and doubles the channels.\n"
        "  - {op: halve, name: stages, repeat: %d, channels: $width * 2 ** $i}\n"
        "  - {op: filters, name: last, channels: $last_width}\n",
        stages);
}

/* The features of the node `trunk`, for numbers. A mean alone would have to learn positions from the padding.
 */
static void write_amounts_and_places(Text *text, const char *trunk)
{
    text_printf(
        text,
        "  # The mean over the picture tells how much there is of a thing, and a small map tells where.\n"
        "  - {op: global_avg_pool, name: embedding}\n"
        "  - {op: conv2d, name: map, in: %s, out_channels: 8, kernel_size: 1}\n"
        "  - {op: flatten, name: places}\n"
        "  - {op: concat, in: [embedding, places]}\n",
        trunk);
}

static void write_output(Scaffold *scaffold, PictureTarget target, const char *name)
{
    text_printf(&scaffold->text, "  - {op: linear, name: %s, out_features: %s%s}\n", name,
                output_count(scaffold, target), target.task == PREDICTS_NUMBERS ? ", init: zeros" : "");
}

static void write_head(Scaffold *scaffold, PictureTarget target)
{
    Text *text = &scaffold->text;
    const char *output = target.task == PREDICTS_NUMBERS ? "prediction" : "logits";
    if (target.task == PREDICTS_NUMBERS)
        write_amounts_and_places(text, "last");
    else
        text_printf(text, "  - global_avg_pool\n");
    text_printf(text, "  - {op: dropout, p: $dropout}\n");
    write_output(scaffold, target, output);
    write_loss_and_metrics(text, target, output);
}

bool write_images_model(Scaffold *scaffold, Error *error)
{
    Text *text = &scaffold->text;
    PictureDataset dataset;
    PictureSizes sizes;
    if (!begin_model(scaffold, &dataset, &sizes, error))
        return false;
    int stages = shorter_side(sizes) > 40 ? 4 : shorter_side(sizes) >= 16 ? 3 : 2;
    int64_t rows = dataset.training_rows;
    int batch_size = batch_size_for(rows, rows < 5000 ? 32 : 64),
        epochs = epochs_for(3000, rows, batch_size, 5, 40);
    text_printf(text,
                "# To try another value: --set vars.lr=1e-3\n"
                "vars:\n"
                "  width: %d # channels of the first stage\n"
                "  last_width: 128\n"
                "  dropout: %s # raise it if the training loss falls far below the eval loss\n"
                "  lr: 2e-3\n\n",
                stages == 4 ? 16 : 32, dataset.target.task == PREDICTS_NUMBERS ? "0" : "0.2");
    write_inputs(scaffold, &dataset, sizes);
    write_trunk(text, stages);
    write_head(scaffold, dataset.target);
    text_printf(text,
                "train:\n"
                "  batch_size: %d\n"
                "  epochs: %d\n"
                "  optimizer: {type: adamw, lr: $lr, weight_decay: 0.05}\n"
                "  schedule: {type: cosine, warmup_steps: %d}\n",
                batch_size, epochs, warmup_steps(epochs, rows, batch_size));
    return true;
}

/* A few pictures train only the head, which is quick and cannot spoil the trunk. But a ViT's head sees only
 * the class token, which has learned to ignore sizes and positions, so for numbers its trunk learns sooner.
 */
static bool freezes_trunk(const Family *family, const PictureDataset *dataset)
{
    return dataset->training_rows < (family->block && dataset->target.task == PREDICTS_NUMBERS ? 200 : 2000);
}

static const char *tuning_rate(const Family *family, PictureTask task, bool is_frozen)
{
    if (family->block)
        return is_frozen ? "2e-3" : "5e-5";
    return !is_frozen ? "5e-4" : task == PREDICTS_NUMBERS ? "3e-3" : "1e-2";
}

static void write_tuning_recipe(Scaffold *scaffold, int64_t rows, PictureTask task, bool is_frozen)
{
    const Family *family = &scaffold->family;
    bool is_vit = family->block != NULL;
    int batch_size = batch_size_for(rows, is_frozen ? 16 : 32);
    int epochs = epochs_for(is_frozen ? 100 : 1000, rows, batch_size, 3, 15);
    text_printf(&scaffold->text,
                "train:\n"
                "  batch_size: %d\n"
                "  epochs: %d\n"
                "  optimizer: {type: adamw, lr: $lr, weight_decay: 0.01}\n"
                "  schedule: {type: cosine, warmup_steps: %d}\n",
                batch_size, epochs, warmup_steps(epochs, rows, batch_size));
    if (is_frozen) {
        text_printf(
            &scaffold->text,
            "  # Only the head learns. For pictures that are unlike photos, remove this and take lr: %s.\n"
            "  freeze: [%s]\n",
            tuning_rate(family, task, false), is_vit ? family->trunk : "conv1, bn1, \"layer*\"");
    } else if (is_vit) {
        int64_t side = (int64_t)(family_number(family, "size") / family_number(family, "patch"));
        text_printf(&scaffold->text, "  microbatches: %d # more of them need less memory\n",
                    (int)microbatches_for(family, batch_size, side * side + 1));
    }
}

bool write_images_tuning(Scaffold *scaffold, Error *error)
{
    const Family *family = &scaffold->family;
    Text *text = &scaffold->text;
    PictureDataset dataset;
    PictureSizes sizes;
    InputSpec image;
    if (!family_read_pictures(scaffold->pretrained, family, &image, error) ||
        !begin_model(scaffold, &dataset, &sizes, error))
        return false;
    PictureTask task = dataset.target.task;
    if (task != PREDICTS_CLASS) {
        image.squeezes = true;
        image.resize = 0;
    }
    bool is_frozen = freezes_trunk(family, &dataset), has_map = !family->block && task == PREDICTS_NUMBERS;
    write_pretrained(scaffold, label_printf("%s%s", has_map ? "map, " : "", family->logits).text,
                     label_printf("  lr: %s\n", tuning_rate(family, task, is_frozen)).text);
    begin_inputs(scaffold, &dataset, task == PREDICTS_CLASS ? " # as the model was trained" : "");
    write_picture_keys(&image, text);
    if (task == PREDICTS_NUMBERS)
        text_printf(text, "%s", advice_for_numbers);
    else
        text_printf(text, "    # Add `augment: {hflip: true}` if a mirror image has the same %s.\n",
                    task == PREDICTS_CLASS ? "class" : "labels");
    write_target_and_data(scaffold, &dataset);
    text_printf(text, "net:\n");
    family_write_trunk(family, text);
    if (has_map) {
        write_amounts_and_places(text, "layer4");
        write_output(scaffold, dataset.target, family->logits);
    } else {
        family_write_head(family, output_count(scaffold, dataset.target), text);
    }
    write_loss_and_metrics(text, dataset.target, family->logits);
    write_tuning_recipe(scaffold, dataset.training_rows, task, is_frozen);
    return true;
}
