/* `dfrun init images`: a convolutional net that is small enough to train on a CPU. */
#include "cli/init.h"
#include "io/classes.h"
#include "io/picture.h"
#include "io/picture_folder.h"

enum { SAMPLED_PICTURES = 32, LARGEST_SIDE = 64, SMALLEST_SIDE = 8, FEWEST_PICTURES = 5 };

typedef struct {
    const char *train, *eval; /* the second may be NULL */
    int64_t pictures;
    StringVec classes;
    int64_t side;
} Album;

static const char *find_folder(Starter *starter, const char *const *names)
{
    for (; *names; names++) {
        const char *path = path_join(&starter->arena, starter->data, *names);
        if (path_is_folder(path))
            return path;
    }
    return NULL;
}

/* The mean of the shorter sides, among evenly spaced pictures. */
static bool measure_side(const PictureList *list, int64_t *side, Error *error)
{
    int64_t sum = 0, count = 0, step = divide_up(list->files.count, SAMPLED_PICTURES);
    for (int64_t k = 0; k < list->files.count; k += step, count++) {
        const char *path = list->files.items[k].path;
        FileContent file;
        PictureHeader header;
        if (!file_read(path, MOST_PICTURE_BYTES, &file, error))
            return false;
        bool ok = picture_read_header(file, &header, error);
        file_release(&file);
        if (!ok)
            return fail(error, STATUS_FILE, "%s: %s", path, error->message);
        sum += min_i64(header.width, header.height);
    }
    *side = min_i64(max_i64(sum / max_i64(count, 1), SMALLEST_SIDE), LARGEST_SIDE);
    return true;
}

static bool look_at_album(Starter *starter, Album *album, Error *error)
{
    const char *train =
        find_folder(starter, (const char *[]){"train", "Train", "training", "Training", NULL});
    const char *eval = find_folder(starter, (const char *[]){"val", "valid", "validation", "Validation",
                                                             "eval", "test", "Test", "testing", NULL});
    PictureList list, held;
    /* A folder called "train" is a split if it holds folders, and else a class, beside "bus" and "car". */
    bool is_split =
        train && list_pictures(&starter->arena, train, NULL, &list, error) && list.folders.count > 1;
    if (!is_split && !list_pictures(&starter->arena, starter->data, NULL, &list, error))
        return false;
    report_skipped_files(&list, starter->notes);
    bool has_eval =
        is_split && eval && list_pictures(&starter->arena, eval, NULL, &held, error) && held.folders.count;
    *album = (Album){is_split ? train : starter->data, has_eval ? eval : NULL, .classes = list.folders};
    vec_each (const PictureFile, file, list.files)
        album->pictures += file->folder != NONE;
    if (list.folders.count < 2 || album->pictures < FEWEST_PICTURES)
        return fail(error, STATUS_FILE,
                    "%s has %s picture%s in %d folder%s; give a folder that holds one for each of two or "
                    "more classes, "
                    "with at least %d pictures in all",
                    album->train, format_count(album->pictures).text, plural(album->pictures),
                    list.folders.count, plural(list.folders.count), FEWEST_PICTURES);
    return measure_side(&list, &album->side, error);
}

static void write_inputs(Starter *starter, const Album *album)
{
    int side = (int)album->side;
    text_printf(
        &starter->text,
        "inputs:\n"
        "  image:\n"
        "    # [channels, height, width]. Each picture is scaled to cover this, and its centre is cut out.\n"
        "    # Twice the size shows finer detail, and takes four times as long.\n"
        "    shape: [3, %d, %d]\n"
        "    scale: 1/255\n"
        "    mean: 0.5\n"
        "    std: 0.25\n"
        "    # In training, pictures are shifted at random. Add `hflip: true` if a mirror image has the\n"
        "    # same class, as a cat does and a letter does not.\n"
        "    augment: {crop_padding: %d}\n"
        "  label: {classes: auto} # the folders' names: %s\n\n"
        "data:\n"
        "  train: {images: %s}\n",
        side, side, (int)divide_up(side, 16), yaml_comment(starter, list_names(album->classes).text),
        yaml_path(starter, album->train));
    if (album->eval)
        text_printf(&starter->text, "  eval: {images: %s}\n\n", yaml_path(starter, album->eval));
    else
        text_printf(&starter->text,
                    "  eval: {holdout: %g} # pictures set aside to judge by; or {images: FOLDER}\n\n",
                    album->pictures < 5000 ? 0.2 : 0.1);
}

bool write_images_model(Starter *starter, Error *error)
{
    static const char *examples[] = {"cat", "dog"};
    Album album = {"pictures", NULL, 1000, {examples, 2, 0}, LARGEST_SIDE};
    if (starter->data && !look_at_album(starter, &album, error))
        return false;
    int stages = album.side > 40 ? 4 : album.side >= 16 ? 3 : 2;
    int64_t rows = album.eval ? album.pictures : album.pictures * 4 / 5;
    int batch_size = batch_size_for(rows, rows < 5000 ? 32 : 64),
        epochs = epochs_for(3000, rows, batch_size, 5, 40);
    write_heading(starter,
                  arena_printf(&starter->arena,
                               "Tells apart the classes of the pictures in %s, which has a folder for each.",
                               album.train),
                  "predict", "--data photo.jpg");
    write_inputs(starter, &album);
    text_printf(
        &starter->text,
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
