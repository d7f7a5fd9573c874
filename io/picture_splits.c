#include "io/picture_splits.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "io/classes.h"

/* Training, validation, test and one more; only names can make more folders splits. */
enum { MOST_SPLITS = 4 };

/* In the order in which they are preferred for evaluation. */
typedef enum { ROLE_NONE, ROLE_OTHER, ROLE_TEST, ROLE_VALIDATION, ROLE_TRAINING } Role;

/* A folder directly below the top. */
typedef struct {
    const char *name;
    const char *path; /* the name, or deeper where an archive has added a level, as in train/train */
    Role role;
    int64_t pictures;
    bool has_loose_pictures; /* directly in `path` */
    StringVec inner;         /* the folders in `path` */
    IntVec counts;           /* of their pictures */
    Map index;               /* of their names */
} Part;

static Role role_of_word(const char *word)
{
    static const char *const patterns[] = {
        [ROLE_OTHER] = "@(fold|split|extra|unlabel?(l)ed|pred?(ict|iction))",
        [ROLE_TEST] = "@(test?(ing)|holdout|heldout)",
        [ROLE_VALIDATION] = "@(val?(id|idate|idation|idating)|eval?(uate|uation)|dev)",
        [ROLE_TRAINING] = "train?(ing|val)",
    };
    for (Role role = ROLE_OTHER; role <= ROLE_TRAINING; role++)
        if (!fnmatch(label_printf("%s?(set|data|images)?(s)", patterns[role]).text, word,
                     FNM_EXTMATCH | FNM_CASEFOLD))
            return role;
    return ROLE_NONE;
}

/* By its words, which "seg_train", "TrainData" and "val2017" each have. */
static Role role_of_name(const char *name)
{
    Role role = ROLE_NONE;
    for (int length; *name; name += length ? length : 1) {
        const unsigned char *letters = (const unsigned char *)name;
        length = 0;
        while (isalpha(letters[length]) &&
               !(length && isupper(letters[length]) && islower(letters[length - 1])))
            length++;
        if (length)
            role = (Role)max_i64(role, role_of_word(label_printf("%.*s", length, name).text));
    }
    return role;
}

static void count_inner_folders(Arena *arena, const PictureFile *files, Part *part)
{
    size_t start = strlen(part->path) + 1;
    for (int64_t k = 0; k < part->pictures; k++) {
        const char *name = files[k].name + start, *end = strchr(name, '/');
        part->has_loose_pictures |= !end;
        if (!end)
            continue;
        if (!part->inner.count || strncmp(files[k - 1].name + start, name, end - name + 1) != 0) {
            vec_push(arena, &part->inner, arena_copy(arena, name, end - name));
            map_put(arena, &part->index, vec_last(part->inner), part->counts.count);
            vec_push(arena, &part->counts, 0);
        }
        vec_last(part->counts)++;
    }
}

static Part describe_part(Arena *arena, const char *name, const PictureFile *files, int64_t count)
{
    Part part = {name, name, role_of_name(name), count};
    count_inner_folders(arena, files, &part);
    while (part.inner.count == 1 && !part.has_loose_pictures) {
        Part deeper = {name, path_join(arena, part.path, part.inner.items[0]), part.role, count};
        count_inner_folders(arena, files, &deeper);
        if (deeper.inner.count < 2 && deeper.has_loose_pictures)
            break;
        part = deeper;
    }
    return part;
}

/* The files of a folder follow each other in the list. */
static Part *describe_parts(Arena *arena, const PictureList *list)
{
    Part *parts = arena_new(arena, Part, list->folders.count);
    const PictureFile *files = list->files.items;
    for (int first = 0, end = 0; first < list->files.count; first = end) {
        int folder = files[first].folder;
        while (end < list->files.count && files[end].folder == folder)
            end++;
        if (folder != NONE)
            parts[folder] = describe_part(arena, list->folders.items[folder], files + first, end - first);
    }
    return parts;
}

static int count_shared_names(const Part *part, const Part *main)
{
    int count = 0;
    vec_each (const char *, name, part->inner)
        count += map_get(&main->index, *name) != NONE;
    return count;
}

/* Whether it holds just folders, mostly with the names of the main part's. */
static bool mirrors(const Part *part, const Part *main)
{
    int shared = count_shared_names(part, main);
    return !part->has_loose_pictures && shared >= 2 && 4 * shared >= 3 * part->inner.count;
}

/* A training split has at least twice the other's pictures of every class. Dates and serial numbers are more
 * likely batches of pictures than classes, and splits within classes are no classes either. */
static bool is_divided_like_splits(const Part *part, const Part *main)
{
    for (int k = 0; k < part->inner.count; k++) {
        const char *name = part->inner.items[k];
        int index = map_get(&main->index, name);
        if (strpbrk(name, "0123456789") || role_of_name(name) == ROLE_TEST ||
            role_of_name(name) == ROLE_VALIDATION ||
            (index != NONE && main->counts.items[index] < 2 * part->counts.items[k]))
            return false;
    }
    return true;
}

/* Classes are called "train" and "valid" too, beside "bus" and "invalid". */
static bool is_surely_split(const Part *part)
{
    return part->role && strcasecmp(part->name, "train") != 0 && strcasecmp(part->name, "valid") != 0;
}

static bool are_splits(const Part *parts, int count, const Part *main, bool are_mirrored)
{
    int named = 0;
    bool has_held_out = false, has_sure_name = false, is_dwarfed = true, is_divided = true;
    for (const Part *part = parts; part < parts + count; part++) {
        named += part->role != ROLE_NONE;
        has_sure_name |= is_surely_split(part);
        if (part == main)
            continue;
        has_held_out |= part->role == ROLE_TEST || part->role == ROLE_VALIDATION;
        is_dwarfed &= main->pictures >= 2 * part->pictures;
        is_divided &= is_divided_like_splits(part, main);
    }
    bool is_for_training = main->role == ROLE_TRAINING, holds_classes = main->inner.count >= 2;
    if (2 * named > count && ((is_for_training && has_held_out) || are_mirrored))
        return true;
    if (count > MOST_SPLITS || !holds_classes)
        return false;
    return (is_for_training && (has_held_out || is_dwarfed || named == count)) ||
           (are_mirrored && (has_sure_name || is_divided));
}

static int training_rank(const Part *part)
{
    if (part->role != ROLE_TRAINING)
        return part->role < ROLE_TEST;
    return strcasestr(part->name, "val") ? 2 : 3; /* "trainval" holds the validation split too */
}

/* The largest of those whose names suit training best. */
static const Part *find_main_part(const Part *parts, int count)
{
    const Part *main = parts;
    for (const Part *part = parts; part < parts + count; part++) {
        int rank = training_rank(part), best = training_rank(main);
        if (rank > best || (rank == best && part->pictures > main->pictures))
            main = part;
    }
    return main;
}

/* Or NULL. Another split for training may overlap the main one, as "train_augmented" does "train". */
static const Part *find_eval_part(const Part *parts, int count, const Part *main)
{
    const Part *eval = NULL;
    for (const Part *part = parts; part < parts + count; part++) {
        if (part == main || part->role == ROLE_TRAINING || !count_shared_names(part, main))
            continue;
        if (!eval || part->role > eval->role || (part->role == eval->role && part->pictures > eval->pictures))
            eval = part;
    }
    return eval;
}

PictureSplits find_splits(Arena *arena, const PictureList *list)
{
    int count = list->folders.count;
    if (!count)
        return (PictureSplits){0};
    const Part *parts = describe_parts(arena, list), *main = find_main_part(parts, count);
    bool are_mirrored = count >= 2;
    for (const Part *part = parts; part < parts + count; part++)
        are_mirrored &= mirrors(part, main);
    if (!are_splits(parts, count, main, are_mirrored))
        return (PictureSplits){.shared_names =
                                   are_mirrored && count <= MOST_SPLITS ? main->inner : (StringVec){0}};
    const Part *eval = find_eval_part(parts, count, main);
    PictureSplits splits = {main->path, eval ? eval->path : NULL};
    for (const Part *part = parts; part < parts + count; part++)
        if (part != main && part != eval)
            vec_push(arena, &splits.unused, part->name);
    return splits;
}

void report_doubtful_classes(const PictureList *list, const PictureSplits *splits, const Notes *notes)
{
    if (splits->shared_names.count)
        add_note(notes, NOTE_INFO,
                 "the classes are the outer folders (%s); if they are the inner ones (%s), name one outer "
                 "folder as the data",
                 list_names(list->folders).text, list_names(splits->shared_names).text);
}
