/* The data of `dfrun init images --data FOLDER`. */
#include <fnmatch.h>

#include "cli/init/images/picture_dataset.h"
#include "data/classes.h"
#include "data/pictures/splits.h"

typedef struct {
    const char *train, *eval; /* the second may be NULL */
} SplitPaths;

static void adopt_splits(Scaffold *scaffold, const char *top, PictureSplits splits, SplitPaths *paths)
{
    paths->train = path_join(&scaffold->arena, top, splits.train);
    paths->eval = splits.eval ? path_join(&scaffold->arena, top, splits.eval) : NULL;
    add_note(scaffold->notes, NOTE_INFO,
             "the folders in %s are splits: %s is for training, and %s for evaluation", top, splits.train,
             splits.eval ? splits.eval : "a part of it");
    vec_each (const UnusedSplit, unused, splits.unused)
        add_note(scaffold->notes, unused->is_misnamed ? NOTE_WARNING : NOTE_INFO,
                 "the model does not use %s: %s", unused->name, unused->reason);
}

/* Leaves the training pictures in `list`. An archive may have put the splits into more folders, which may
 * themselves be named like splits, so the innermost splits count. */
static bool find_folders(Scaffold *scaffold, SplitPaths *paths, PictureList *list, Error *error)
{
    Arena *arena = &scaffold->arena;
    const char *top = paths->train = scaffold->data;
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
    adopt_splits(scaffold, top, splits, paths);
    return list_pictures(arena, paths->train, NULL, false, list, error);
}

static bool check_enough_pictures(const char *path, const PictureList *list, int pictures, Error *error)
{
    if (!list->folders.count)
        return fail(
            error, STATUS_FILE,
            "the pictures in %s have no classes; put those of each class in a folder within it, or give "
            "--data a table that names them",
            path);
    return (list->folders.count >= 2 && pictures >= FEWEST_PICTURES) ||
           fail(error, STATUS_FILE,
                "%s has %s picture%s in %d folder%s; give a folder that holds one for each of two or more "
                "classes, with at least %d pictures in all",
                path, format_count(pictures).text, plural(pictures), list->folders.count,
                plural(list->folders.count), FEWEST_PICTURES);
}

static const char *find_folder(StringVec folders, const char *pattern)
{
    vec_each (const char *, folder, folders)
        if (!fnmatch(pattern, *folder, FNM_CASEFOLD | FNM_EXTMATCH))
            return *folder;
    return NULL;
}

/* Only beside a folder of plain pictures, since `mask` and `no_mask` are classes. */
static void warn_of_masks(Scaffold *scaffold, const char *path, StringVec folders)
{
    const char *pictures = find_folder(folders, "*@(image|img|photo|picture)?(s)");
    const char *masks = find_folder(folders, "*@(mask?(s)|label?(s)|annotation?(s)|segmentation*|trimaps)");
    if (pictures && masks && pictures != masks)
        add_note(
            scaffold->notes, NOTE_WARNING,
            "the model tells the pictures in %s from those in %s; if those are their masks, give --data %s "
            "--masks %s",
            pictures, masks, path_join(&scaffold->arena, path, pictures),
            path_join(&scaffold->arena, path, masks));
}

bool inspect_class_folders(Scaffold *scaffold, PictureDataset *dataset, Error *error)
{
    enum { EXAMPLE_PICTURES = 1000 };
    static const char *examples[] = {"cat", "dog"};
    Arena *arena = &scaffold->arena;
    SplitPaths paths = {"pictures"};
    PictureList list = {.folders = {examples, COUNT_OF(examples), 0}};
    *dataset = (PictureDataset){0};
    if (scaffold->data && !find_folders(scaffold, &paths, &list, error))
        return false;
    vec_each (const PictureFile, file, list.files)
        if (file->folder != NONE)
            vec_push(arena, &dataset->files, *file);
    report_skipped_files(&list, scaffold->notes);
    if (scaffold->data && !check_enough_pictures(paths.train, &list, dataset->files.count, error))
        return false;
    warn_of_masks(scaffold, paths.train, list.folders);
    int64_t pictures = scaffold->data ? dataset->files.count : EXAMPLE_PICTURES;
    const char *eval =
        paths.eval
            ? arena_printf(arena, "{images: %s}", yaml_path(scaffold, paths.eval))
            : arena_printf(arena, "{holdout: %g} # pictures set aside to judge by; or {images: FOLDER}",
                           picture_holdout(pictures));
    dataset->purpose = arena_printf(
        arena, "Tells apart the classes of the pictures in %s, which has a folder for each.", paths.train);
    dataset->sources =
        arena_printf(arena, "  train: {images: %s}\n  eval: %s\n", yaml_path(scaffold, paths.train), eval);
    dataset->training_rows = paths.eval ? pictures : pictures * 4 / 5;
    dataset->target =
        (PictureTarget){PREDICTS_CLASS, 1, "label",
                        arena_printf(arena, "  label: {classes: auto} # the folders' names: %s\n",
                                     yaml_comment(scaffold, list_names(list.folders).text))};
    return true;
}
