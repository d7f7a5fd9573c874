/* `dfrun init images`: a convolutional net that is small enough to train on a CPU, or a new head on a
 * pretrained model. */
#include "cli/init/init.h"
#include "data/classes.h"
#include "data/pictures/picture.h"
#include "data/pictures/splits.h"
#include "formats/huggingface/family_pictures.h"

enum { SAMPLED_PICTURES = 32, LARGEST_SIDE = 64, SMALLEST_SIDE = 8, FEWEST_PICTURES = 5 };

typedef struct {
    const char *train, *eval; /* the second may be NULL */
    int64_t pictures;
    StringVec classes;
    int64_t side;
    bool is_deep;
} PictureDataset;

/* The side is the mean of the shorter ones, among evenly spaced pictures. */
static bool measure_pictures(const PictureList *list, PictureDataset *dataset, Error *error)
{
    int64_t sum = 0, count = 0, step = divide_up(list->files.count, SAMPLED_PICTURES);
    for (int64_t k = 0; k < list->files.count; k += step) {
        const char *path = list->files.items[k].path;
        FileContent file;
        PictureHeader header;
        if (list->files.items[k].folder == NONE)
            continue;
        if (!file_read(path, MOST_PICTURE_BYTES, &file, error))
            return false;
        bool ok = picture_read_header(file, &header, error);
        file_release(&file);
        if (!ok)
            return fail(error, error->status, "%s: %s", path, error->message);
        sum += min_i64(header.width, header.height);
        count++;
        dataset->is_deep |= header.is_deep;
    }
    dataset->side = min_i64(max_i64(sum / max_i64(count, 1), SMALLEST_SIDE), LARGEST_SIDE);
    return true;
}

static void adopt_splits(Scaffold *scaffold, const char *top, PictureSplits splits, PictureDataset *dataset)
{
    dataset->train = path_join(&scaffold->arena, top, splits.train);
    dataset->eval = splits.eval ? path_join(&scaffold->arena, top, splits.eval) : NULL;
    add_note(scaffold->notes, NOTE_INFO,
             "the folders in %s are splits: %s is for training, and %s for evaluation", top, splits.train,
             splits.eval ? splits.eval : "a part of it");
    vec_each (const UnusedSplit, unused, splits.unused)
        add_note(scaffold->notes, unused->is_misnamed ? NOTE_WARNING : NOTE_INFO,
                 "the model does not use %s: %s", unused->name, unused->reason);
}

/* Leaves the training pictures in `list`. An archive may have put the splits into more folders, which may
 * themselves be named like splits, so the innermost splits count. */
static bool find_folders(Scaffold *scaffold, PictureDataset *dataset, PictureList *list, Error *error)
{
    Arena *arena = &scaffold->arena;
    const char *top = dataset->train = scaffold->data;
    if (!list_pictures(arena, top, NULL, false, list, error))
        return false;
    PictureSplits splits = find_splits(arena, list);
    if (!check_folder_kind(top, list, &splits, scaffold->notes, error))
        return false;
    const char *path = top;
    for (PictureList inner = *list; inner.folders.count == 1;) {
        path = path_join(arena, path, inner.folders.items[0]);
        if (!list_pictures(arena, path, NULL, false, &inner, error))
            return false;
        PictureSplits deeper = find_splits(arena, &inner);
        if (!check_folder_kind(path, &inner, &deeper, NULL, error))
            return false;
        if (deeper.kind == FOLDERS_ARE_SPLITS) {
            splits = deeper;
            top = path;
        }
    }
    if (splits.kind != FOLDERS_ARE_SPLITS)
        return true;
    adopt_splits(scaffold, top, splits, dataset);
    return list_pictures(arena, dataset->train, NULL, false, list, error);
}

static bool inspect_dataset(Scaffold *scaffold, PictureDataset *dataset, Error *error)
{
    PictureList list;
    *dataset = (PictureDataset){0};
    if (!find_folders(scaffold, dataset, &list, error))
        return false;
    dataset->classes = list.folders;
    vec_each (const PictureFile, file, list.files)
        dataset->pictures += file->folder != NONE;
    report_skipped_files(&list, scaffold->notes);
    if (list.folders.count >= 2 && dataset->pictures >= FEWEST_PICTURES)
        return measure_pictures(&list, dataset, error);
    if (!list.folders.count)
        return fail(error, STATUS_FILE,
                    "the pictures in %s have no classes; put those of each class in a folder within it",
                    dataset->train);
    return fail(error, STATUS_FILE,
                "%s has %s picture%s in %d folder%s; give a folder that holds one for each of two or more "
                "classes, with at least %d pictures in all",
                dataset->train, format_count(dataset->pictures).text, plural(dataset->pictures),
                list.folders.count, plural(list.folders.count), FEWEST_PICTURES);
}

static void write_label_and_data(Scaffold *scaffold, const PictureDataset *dataset)
{
    text_printf(&scaffold->text,
                "  label: {classes: auto} # the folders' names: %s\n\n"
                "data:\n"
                "  train: {images: %s}\n",
                yaml_comment(scaffold, list_names(dataset->classes).text),
                yaml_path(scaffold, dataset->train));
    if (dataset->eval)
        text_printf(&scaffold->text, "  eval: {images: %s}\n\n", yaml_path(scaffold, dataset->eval));
    else
        text_printf(&scaffold->text,
                    "  eval: {holdout: %g} # pictures set aside to judge by; or {images: FOLDER}\n\n",
                    dataset->pictures < 5000 ? 0.2 : 0.1);
}

static void write_inputs(Scaffold *scaffold, const PictureDataset *dataset)
{
    int side = (int)dataset->side;
    const char *scaling =
        dataset->is_deep
            ? "    standardize: true # pictures of more than 8 bits often use a small part of their range\n"
            : "    scale: 1/255\n    mean: 0.5\n    std: 0.25\n";
    text_printf(
        &scaffold->text,
        "inputs:\n"
        "  image:\n"
        "    # [channels, height, width]. Each picture is scaled to cover this, and its centre is cut out.\n"
        "    # Twice the size shows finer detail, and takes four times as long.\n"
        "    shape: [3, %d, %d]\n"
        "%s"
        "    # In training, pictures are shifted at random. Add `hflip: true` if a mirror image has the\n"
        "    # same class, as a cat does and a letter does not.\n"
        "    augment: {crop_padding: %d}\n",
        side, side, scaling, (int)divide_up(side, 16));
    write_label_and_data(scaffold, dataset);
}

/* Looks at the pictures, and writes the heading. */
static bool begin_model(Scaffold *scaffold, PictureDataset *dataset, Error *error)
{
    static const char *examples[] = {"cat", "dog"};
    *dataset = (PictureDataset){"pictures", NULL, 1000, {examples, 2, 0}, LARGEST_SIDE};
    if (scaffold->data && !inspect_dataset(scaffold, dataset, error))
        return false;
    write_heading(scaffold,
                  arena_printf(&scaffold->arena,
                               "Tells apart the classes of the pictures in %s, which has a folder for each.",
                               dataset->train),
                  "predict", "--data photo.jpg");
    return true;
}

static int64_t training_rows(const PictureDataset *dataset)
{
    return dataset->eval ? dataset->pictures : dataset->pictures * 4 / 5;
}

bool write_images_model(Scaffold *scaffold, Error *error)
{
    PictureDataset dataset;
    if (!begin_model(scaffold, &dataset, error))
        return false;
    int stages = dataset.side > 40 ? 4 : dataset.side >= 16 ? 3 : 2;
    int64_t rows = training_rows(&dataset);
    int batch_size = batch_size_for(rows, rows < 5000 ? 32 : 64),
        epochs = epochs_for(3000, rows, batch_size, 5, 40);
    write_inputs(scaffold, &dataset);
    text_printf(
        &scaffold->text,
        "blocks:\n"
        "  filters:\n"
        "    args: {width: null}\n"
        "    net:\n"
        "      - {op: conv2d, name: conv, out_channels: $width, kernel_size: 3, padding: 1, bias: false}\n"
        "      - {op: batch_norm, name: norm}\n"
        "      - relu\n"
        "  halve:\n"
        "    args: {width: null}\n"
        "    net:\n"
        "      - {op: filters, width: $width}\n"
        "      - {op: max_pool2d, kernel_size: 2}\n\n"
        "net:\n"
        "  # Each stage halves the picture and doubles the channels.\n"
        "  - {op: halve, name: stages, repeat: %d, width: %d * 2 ** $i}\n"
        "  - {op: filters, name: last, width: 128}\n"
        "  - global_avg_pool\n"
        "  - {op: dropout, p: 0.2}\n"
        "  - {op: linear, name: logits, out_features: $label.classes}\n"
        "  - {op: cross_entropy, in: [logits, label]}\n"
        "  - {op: accuracy, in: [logits, label]}\n\n"
        "train:\n"
        "  batch_size: %d\n"
        "  epochs: %d\n"
        "  optimizer: {type: adamw, lr: 2e-3, weight_decay: 0.05}\n"
        "  schedule: {type: cosine, warmup_steps: %d}\n",
        stages, stages == 4 ? 16 : 32, batch_size, epochs,
        (int)min_i64(epochs * (rows / batch_size) / 20, 200));
    return true;
}

/* A few pictures train only the head, which is quick and cannot spoil the trunk. */
static void write_tuning_recipe(Scaffold *scaffold, int64_t rows)
{
    enum { FEWEST_FOR_TRUNK = 2000 };
    const Family *family = &scaffold->family;
    bool is_vit = family->block != NULL, is_frozen = rows < FEWEST_FOR_TRUNK;
    const char *trunk_rate = is_vit ? "5e-5" : "5e-4", *head_rate = is_vit ? "2e-3" : "1e-2";
    int batch_size = batch_size_for(rows, is_frozen ? 16 : 32);
    int epochs = epochs_for(is_frozen ? 100 : 1000, rows, batch_size, 3, 15);
    text_printf(&scaffold->text,
                "train:\n"
                "  batch_size: %d\n"
                "  epochs: %d\n"
                "  optimizer: {type: adamw, lr: %s, weight_decay: 0.01}\n"
                "  schedule: {type: cosine, warmup_steps: %d}\n",
                batch_size, epochs, is_frozen ? head_rate : trunk_rate,
                (int)min_i64(epochs * (rows / batch_size) / 20, 200));
    if (is_frozen) {
        text_printf(
            &scaffold->text,
            "  # Only the head learns. For pictures that are unlike photos, remove this and take lr: %s.\n"
            "  freeze: [%s]\n",
            trunk_rate, is_vit ? family->trunk : "conv1, bn1, \"layer*\"");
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
    InputSpec image;
    if (!family_read_pictures(scaffold->pretrained, family, &image, error) ||
        !begin_model(scaffold, &dataset, error))
        return false;
    write_pretrained(scaffold, family->logits, "");
    text_printf(text, "inputs:\n  image: # as the model was trained\n");
    write_picture_keys(&image, text);
    text_printf(text, "    # Add `augment: {hflip: true}` if a mirror image has the same class.\n");
    write_label_and_data(scaffold, &dataset);
    text_printf(text, "net:\n");
    family_write_trunk(family, text);
    family_write_head(family, "$label.classes", text);
    text_printf(text, "  - {op: cross_entropy, in: [%s, label]}\n  - {op: accuracy, in: [%s, label]}\n\n",
                family->logits, family->logits);
    write_tuning_recipe(scaffold, training_rows(&dataset));
    return true;
}
