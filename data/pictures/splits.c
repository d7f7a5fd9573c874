#include "data/pictures/splits.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "data/classes.h"
#include "data/unicode.h"

/* Beside splits, there may be this many folders whose names say nothing, such as "samples". */
enum { MOST_STRAYS = 3 };

/* In the order in which they are preferred for evaluation. */
typedef enum { ROLE_NONE, ROLE_OTHER, ROLE_TEST, ROLE_VALIDATION, ROLE_TRAINING } FolderRole;

/* A folder directly below the top. */
typedef struct {
    const char *name;
    const char *path; /* the name, or deeper where an archive has added a level, as in train/train */
    FolderRole role;
    bool is_compound; /* its name has other words too, as seg_train and test_tube do */
    int64_t pictures;
    bool has_loose_pictures; /* directly in `path` */
    StringVec inner;         /* the folders in `path` */
    Map index;               /* of their folded names */
    int shared;              /* how many of them the training folder has too */
} Subfolder;

#define FILLER "set?(s)|data?(set?(s))|image?(s)|img?(s)|daten|集|データ"

/* `word` is folded. Each role has its words in English, and in other languages. */
static FolderRole role_of_word(Arena *arena, const char *word)
{
    static const char *const patterns[][2] = {
        [ROLE_OTHER] = {"fold|split|extra|unlabel?(l)ed|pred?(ict|iction?(s))", ""},
        [ROLE_TEST] = {"test?(s|ing)|holdout|heldout",
                       "teste|prueba?(s)|pr@(ü|ue)f@(en|ung)|тест|测试|測試|テスト"},
        [ROLE_VALIDATION] = {"val?(id|idate|idation|idating)|eval?(uate|uation)|dev",
                             "valida@(ci@(ó|o)n|ção|cao|zione)|validierung?(s)|валидация|验证|驗證|検証"},
        [ROLE_TRAINING] =
            {"train?(ing?(s)|val)",
             "entra@(î|i)nement|apprentissage|entrenamiento|trein@(o|amento)|addestramento|lernen|"
             "обучение|训练|訓練|学習"},
    };
    for (FolderRole role = ROLE_OTHER; role <= ROLE_TRAINING; role++)
        for (int k = 0; k < 2 && *patterns[role][k]; k++)
            if (!fnmatch(arena_printf(arena, "@(%s)?(" FILLER ")", patterns[role][k]), word, FNM_EXTMATCH))
                return role;
    return ROLE_NONE;
}

/* Sets the role from the words of the name, such as "seg_train", "TrainData" or "val2017". */
static void classify_name(Arena *arena, Subfolder *subfolder)
{
    const char *name = subfolder->name;
    for (int length; *name; name += length ? length : 1) {
        const unsigned char *letters = (const unsigned char *)name;
        length = 0;
        while ((isalpha(letters[length]) || !isascii(letters[length])) &&
               !(length && isupper(letters[length]) && islower(letters[length - 1])))
            length++;
        if (!length)
            continue;
        const char *word = fold_name(arena, arena_copy(arena, name, length));
        FolderRole role = role_of_word(arena, word);
        subfolder->role = (FolderRole)max_i64(subfolder->role, role);
        subfolder->is_compound |= !role && fnmatch("@(" FILLER ")", word, FNM_EXTMATCH) != 0;
    }
}

static void find_inner_folders(Arena *arena, const PictureFile *files, Subfolder *subfolder)
{
    size_t start = strlen(subfolder->path) + 1;
    for (int64_t k = 0; k < subfolder->pictures; k++) {
        const char *name = files[k].name + start, *end = strchr(name, '/');
        subfolder->has_loose_pictures |= !end;
        if (end &&
            (!subfolder->inner.count || strncmp(files[k - 1].name + start, name, end - name + 1) != 0)) {
            vec_push(arena, &subfolder->inner, arena_copy(arena, name, end - name));
            map_put(arena, &subfolder->index, fold_name(arena, vec_last(subfolder->inner)), 0);
        }
    }
}

static Subfolder describe_subfolder(Arena *arena, const char *name, const PictureFile *files, int64_t count)
{
    Subfolder subfolder = {name, name, .pictures = count};
    find_inner_folders(arena, files, &subfolder);
    while (subfolder.inner.count == 1 && !subfolder.has_loose_pictures) {
        Subfolder deeper = {name, path_join(arena, subfolder.path, subfolder.inner.items[0]),
                            .pictures = count};
        find_inner_folders(arena, files, &deeper);
        if (deeper.inner.count < 2 && deeper.has_loose_pictures)
            break;
        subfolder = deeper;
    }
    classify_name(arena, &subfolder);
    return subfolder;
}

/* The files of a folder follow each other in the list. */
static Subfolder *describe_subfolders(Arena *arena, const PictureList *list)
{
    Subfolder *subfolders = arena_new(arena, Subfolder, list->folders.count);
    const PictureFile *files = list->files.items;
    for (int first = 0, end = 0; first < list->files.count; first = end) {
        int folder = files[first].folder;
        while (end < list->files.count && files[end].folder == folder)
            end++;
        if (folder != NONE)
            subfolders[folder] =
                describe_subfolder(arena, list->folders.items[folder], files + first, end - first);
    }
    return subfolders;
}

static bool is_held_out(const Subfolder *subfolder)
{
    return subfolder->role == ROLE_TEST || subfolder->role == ROLE_VALIDATION;
}

/* Its folders are its own, like those of a class that is divided into kinds. */
static bool has_own_folders(const Subfolder *subfolder)
{
    return subfolder->inner.count >= 2 && !subfolder->shared;
}

/* Sets `named` to a folder whose name suggests a split. */
static FolderKind classify_folders(const Subfolder *subfolders, int count, const Subfolder *training,
                                   const char **named)
{
    bool holds_classes = training->inner.count >= 2, is_for_training = training->role == ROLE_TRAINING;
    bool has_held_out = false, shares_classes = false, has_divided_class = false;
    int strays = 0;
    for (const Subfolder *subfolder = subfolders; subfolder < subfolders + count; subfolder++) {
        /* A compound name counts only around classes to train on: seg_train/sea, but not test_tube. */
        if (!subfolder->role ||
            (subfolder->is_compound && (!is_for_training || !holds_classes || has_own_folders(subfolder)))) {
            strays++;
            has_divided_class |= !subfolder->role && has_own_folders(subfolder);
            continue;
        }
        has_held_out |= is_held_out(subfolder);
        shares_classes |= is_held_out(subfolder) && subfolder->shared;
        /* Alone, "valid" is a class beside "invalid". */
        if (!*named && strcasecmp(subfolder->name, "valid") != 0)
            *named = subfolder->name;
    }
    if (is_for_training && has_held_out && (shares_classes || 2 * strays < count))
        return FOLDERS_ARE_SPLITS;
    if (!holds_classes || !*named || has_divided_class || strays > MOST_STRAYS)
        return FOLDERS_ARE_CLASSES;
    if (strays)
        return FOLDERS_ARE_AMBIGUOUS;
    return is_for_training || count > 1 ? FOLDERS_ARE_SPLITS : FOLDERS_ARE_CLASSES;
}

static int training_rank(const Subfolder *subfolder)
{
    if (subfolder->role != ROLE_TRAINING)
        return is_held_out(subfolder) ? 0 : 1;
    return strcasestr(subfolder->name, "val") ? 2 : 3; /* "trainval" holds the validation split too */
}

/* The largest of those whose names suit training best. */
static const Subfolder *find_training_folder(const Subfolder *subfolders, int count)
{
    const Subfolder *training = subfolders;
    for (const Subfolder *subfolder = subfolders; subfolder < subfolders + count; subfolder++) {
        int rank = training_rank(subfolder), best = training_rank(training);
        if (rank > best || (rank == best && subfolder->pictures > training->pictures))
            training = subfolder;
    }
    return training;
}

/* Or NULL. Another split for training may overlap the main one, as "train_augmented" does "train". */
static const Subfolder *find_eval_folder(const Subfolder *subfolders, int count, const Subfolder *training)
{
    const Subfolder *eval = NULL;
    for (const Subfolder *subfolder = subfolders; subfolder < subfolders + count; subfolder++) {
        if (subfolder == training || subfolder->role == ROLE_TRAINING || !subfolder->shared)
            continue;
        if (!eval || subfolder->role > eval->role ||
            (subfolder->role == eval->role && subfolder->pictures > eval->pictures))
            eval = subfolder;
    }
    return eval;
}

static const char *why_unused(Arena *arena, const Subfolder *subfolder, const Subfolder *training,
                              const Subfolder *eval)
{
    if (subfolder->role == ROLE_TRAINING)
        return arena_printf(arena, "it is for training too, and may overlap %s", training->name);
    if (subfolder->shared)
        return arena_printf(arena, "one split is evaluated, and that is %s", eval->name);
    if (!subfolder->inner.count)
        return "it has no folders of classes";
    return arena_printf(arena,
                        "its folders (%s) are not the classes of %s (%s); if they should be, rename them",
                        list_names(subfolder->inner).text, training->name, list_names(training->inner).text);
}

PictureSplits find_splits(Arena *arena, const PictureList *list)
{
    int count = list->folders.count;
    if (!count)
        return (PictureSplits){0};
    Subfolder *subfolders = describe_subfolders(arena, list);
    const Subfolder *training = find_training_folder(subfolders, count);
    bool are_mirrored = count >= 2 && count <= 1 + MOST_STRAYS;
    for (Subfolder *subfolder = subfolders; subfolder < subfolders + count; subfolder++) {
        vec_each (const char *, name, subfolder->inner)
            subfolder->shared += map_get(&training->index, fold_name(arena, *name)) != NONE;
        are_mirrored &= subfolder->shared >= 2;
    }
    PictureSplits splits = {.inner = training->inner};
    splits.kind = classify_folders(subfolders, count, training, &splits.named);
    if (splits.kind != FOLDERS_ARE_CLASSES || are_mirrored ||
        (training->role == ROLE_TRAINING && training->inner.count >= 2))
        splits.train = training->path;
    if (splits.kind != FOLDERS_ARE_SPLITS)
        return splits;
    const Subfolder *eval = find_eval_folder(subfolders, count, training);
    splits.eval = eval ? eval->path : NULL;
    for (const Subfolder *subfolder = subfolders; subfolder < subfolders + count; subfolder++)
        if (subfolder != training && subfolder != eval)
            vec_push(arena, &splits.unused,
                     (UnusedSplit){subfolder->name, why_unused(arena, subfolder, training, eval),
                                   is_held_out(subfolder) && has_own_folders(subfolder)});
    return splits;
}

bool check_folder_kind(const char *path, const PictureList *list, const PictureSplits *splits,
                       const Notes *notes, Error *error)
{
    if (!splits->train || splits->kind == FOLDERS_ARE_SPLITS)
        return true;
    Arena arena = {0};
    Label outer = list_names(list->folders);
    const char *other = arena_printf(&arena, "if they are the inner ones (%s), name %s as the data",
                                     list_names(splits->inner).text, path_join(&arena, path, splits->train));
    if (splits->kind == FOLDERS_ARE_CLASSES) {
        add_note(notes, NOTE_INFO, "the classes are the outer folders (%s); %s", outer.text, other);
    } else {
        error_set(error, STATUS_FILE, "the folders in %s may be classes or splits", path);
        error_add_line(
            error,
            "if the classes are the outer folders (%s), give %s a name that no split has, or list them "
            "under `classes` in a model",
            outer.text, splits->named);
        error_add_line(error, "%s", other);
    }
    arena_free(&arena);
    return splits->kind == FOLDERS_ARE_CLASSES;
}
