/* `images`: a folder for each class. */
#include <stdlib.h>

#include "data/classes.h"
#include "data/pictures/named_pictures.h"
#include "data/pictures/splits.h"
#include "data/source.h"

typedef struct {
    RowSource source;
    Arena arena;
    int picture_input;
    PictureList list;
    int32_t *labels; /* for each folder */
} Images;

static Scalars read_images(const RowSource *source, int input, int64_t row, void *scratch)
{
    const Images *images = (const Images *)source;
    if (source->pictures[input])
        return picture_files_read(source->pictures[input], row, NULL, scratch);
    return (Scalars){SCALAR_I32, (const uint8_t *)&images->labels[images->list.files.items[row].folder]};
}

static const char *path_of_row(const RowSource *source, int64_t row, int tag)
{
    (void)tag;
    return ((const Images *)source)->list.files.items[row].path;
}

static void close_images(RowSource *source)
{
    Images *images = (Images *)source;
    if (images->picture_input != NONE)
        picture_files_close(source->pictures[images->picture_input]);
    arena_free(&images->arena);
    free(images);
}

static bool check_inputs(const SourceRequest *request, int picture_input, int label_input, Error *error)
{
    for (int k = 0; k < request->spec->inputs.count; k++) {
        const InputSpec *input = &request->spec->inputs.items[k];
        Shape shape = input->shape;
        if (!request->needed[k])
            continue;
        if (k != picture_input && k != label_input)
            return fail_at(
                error, input->span,
                "`images` feeds one float input and one with classes, so '%s' gets nothing; remove it",
                input->name);
        if (k == picture_input && !check_picture_shape(input, error))
            return false;
        if (k == label_input && shape_elements(shape) != 1)
            return fail_at(error, input->span,
                           "a picture has one class, but input '%s' has the shape %s; remove that",
                           input->name, format_shape(shape).text);
    }
    return true;
}

static void leave_out_loose_pictures(PictureList *list, const Notes *notes)
{
    int kept = 0;
    const char *first = NULL;
    vec_each (const PictureFile, file, list->files) {
        if (file->folder != NONE)
            list->files.items[kept++] = *file;
        else if (!first)
            first = file->path;
    }
    if (first)
        add_note(notes, NOTE_WARNING, "skipped %s picture%s in no class's folder, such as %s",
                 format_count(list->files.count - kept).text, plural(list->files.count - kept), first);
    list->files.count = kept;
}

static bool label_folders(Images *images, const InputSpec *input, const char *path, Error *error)
{
    vec_each (const PictureFile, file, images->list.files)
        if (file->folder == NONE)
            return fail(
                error, STATUS_FILE,
                "%s has no class for input '%s'; put the pictures of each class in a folder within %s",
                file->path, input->name, path);
    ClassIndex index = class_index_make(&images->arena, input);
    images->labels = arena_new(&images->arena, int32_t, images->list.folders.count);
    for (int k = 0; k < images->list.folders.count; k++)
        if (!class_index_number(&index, images->list.class_names.items[k], &images->labels[k], error))
            return fail(error, STATUS_FILE, "%s: the folder %s", path, error->message);
    return true;
}

/* The folders are classes if one is a class that the model lists, or that the training split has. */
static bool check_holds_no_splits(const PictureList *list, const InputSpec *input,
                                  const SourceRequest *request, Error *error)
{
    Arena arena = {0};
    ClassIndex index = class_index_make(&arena, input);
    bool is_settled = input->class_origin == CLASSES_LISTED ||
                      (request->split == SPLIT_EVAL && request->spec->sources[SPLIT_TRAIN].kind);
    bool has_known_class = false;
    vec_each (const char *, name, list->class_names)
        has_known_class |= class_index_find(&index, *name) != NONE;
    PictureSplits splits = is_settled && has_known_class ? (PictureSplits){0} : find_splits(&arena, list);
    const char *path = request->spec->sources[request->split].file.path;
    bool ok = check_folder_kind(path, list, &splits, request->options->notes, error);
    if (splits.kind == FOLDERS_ARE_SPLITS) {
        ok = false;
        error_set(error, STATUS_FILE,
                  "the folders in %s (%s) are splits, not classes; name one of them, such as %s", path,
                  list_names(list->folders).text,
                  path_join(&arena, path,
                            request->split == SPLIT_EVAL && splits.eval ? splits.eval : splits.train));
        error_add_line(error, "if they are classes, list them in the `classes` of input '%s'", input->name);
    }
    arena_free(&arena);
    return ok;
}

static bool find_rows(Images *images, const SourceRequest *request, Error *error)
{
    const SourceSpec *named = &request->spec->sources[request->split];
    const DatasetOptions *options = request->options;
    PictureList *list = &images->list;
    int label_input = first_input_of_type(request->spec, TYPE_I32);
    if (!check_inputs(request, images->picture_input, label_input, error) ||
        !list_pictures(&images->arena, named->file.path, options->root, named->has_format1_rows, list, error))
        return false;
    report_skipped_files(list, options->notes);
    if (label_input != NONE && list->folders.count && !named->keeps_every_row)
        leave_out_loose_pictures(list, options->notes);
    images->source.rows = list->files.count;
    if (label_input != NONE && request->needed[label_input]) {
        const InputSpec *label = &request->spec->inputs.items[label_input];
        if ((!named->has_format1_rows && !check_holds_no_splits(list, label, request, error)) ||
            !label_folders(images, label, named->file.path, error))
            return false;
    }
    int input = images->picture_input;
    if (input == NONE)
        return true;
    images->source.pictures[input] = picture_files_open(list->files, options, input);
    return !request->needed[input] ||
           picture_files_check(images->source.pictures[input], options->picture_check, error);
}

RowSource *open_images(const SourceRequest *request, Error *error)
{
    Images *images = allocate(1, sizeof *images);
    Arena *arena = &images->arena;
    images->source = (RowSource){.read = read_images,
                                 .pictures = arena_new(arena, PictureFiles *, request->spec->inputs.count),
                                 .tag = path_of_row,
                                 .close = close_images};
    vec_push(arena, &images->source.tag_names, "file");
    images->picture_input = first_named_picture(request->spec);
    if (images->picture_input == NONE)
        images->picture_input = first_input_of_type(request->spec, TYPE_F32);
    if (find_rows(images, request, error))
        return &images->source;
    close_images(&images->source);
    return NULL;
}
