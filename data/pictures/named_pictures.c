#include "data/pictures/named_pictures.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/map.h"
#include "data/classes.h"
#include "data/pictures/picture.h"
#include "data/unicode.h"

enum { DEEPEST_FOLDER = 4, MOST_NAMED = 10, MOST_COMPARED = 4 };

/* A picture or a folder. The first entry is the top folder, and every other comes after its parent. */
typedef struct {
    const char *path;
    const char *name; /* folded */
    int parent;
} Entry;

/* An entry under one of its two keys: its name, with and without the ending. */
typedef struct {
    int entry;
    int next; /* with the same key, or NONE */
} Posting;

struct PictureSearch {
    Arena *arena;
    const char *table, *top, *root;
    bool is_top_given;
    /* Empty until a name is no path. */
    VEC(Entry) entries;
    VEC(Posting) postings;
    Map first_postings;
};

/* A picture that a name may mean. */
typedef struct {
    int row, entry;
    int home; /* the folder that the name then starts from */
} Candidate;

typedef VEC(Candidate) CandidateVec;

PictureSearch *picture_search_make(Arena *arena, const SourceSpec *table, const char *root)
{
    PictureSearch *search = arena_new(arena, PictureSearch, 1);
    const char *given = table->pictures.path;
    *search = (PictureSearch){arena, table->file.path, given ? given : path_folder(arena, table->file.path),
                              root, given != NULL};
    return search;
}

static const char *path_below(Arena *arena, const char *folder, const char *name)
{
    return strcmp(folder, ".") ? path_join(arena, folder, name) : arena_string(arena, name);
}

static char *with_slashes(Arena *arena, const char *name)
{
    char *path = arena_string(arena, name);
    for (char *at = path; (at = strchr(at, '\\'));)
        *at = '/';
    return path;
}

/* 0 for what does not exist, and alike for what lies outside the root. */
static mode_t kind_of_path(const PictureSearch *search, const char *path)
{
    struct stat status;
    Error ignored;
    return check_inside_root(path, search->root, &ignored) && !stat(path, &status) ? status.st_mode & S_IFMT
                                                                                   : 0;
}

/* NULL if the name is no path of a file. */
static const char *find_as_path(const PictureSearch *search, const char *name)
{
    const char *path = path_below(search->arena, search->top, name);
    if (strchr(name, '\\') && kind_of_path(search, path) != S_IFREG)
        path = path_below(search->arena, search->top, with_slashes(search->arena, name));
    return kind_of_path(search, path) == S_IFREG ? path : NULL;
}

static void add_posting(PictureSearch *search, const char *key, int entry)
{
    vec_push(search->arena, &search->postings, (Posting){entry, map_get(&search->first_postings, key)});
    map_put(search->arena, &search->first_postings, key, search->postings.count - 1);
}

static bool leads_back(const PictureSearch *search, const char *path, int folder)
{
    for (; folder != NONE; folder = search->entries.items[folder].parent)
        if (paths_are_one_file(path, search->entries.items[folder].path))
            return true;
    return false;
}

static void index_folder(PictureSearch *search, int folder, int depth)
{
    Arena *arena = search->arena, scratch = {0};
    const char *above = search->entries.items[folder].path;
    StringVec names = list_folder(&scratch, above);
    sort_names(&names);
    vec_each (const char *, name, names) {
        const char *path = path_below(&scratch, above, *name);
        bool is_picture_name = picture_type_of_name(*name) != PICTURE_NONE;
        if (**name == '.' ||
            (!is_picture_name && (depth == DEEPEST_FOLDER || kind_of_path(search, path) != S_IFDIR ||
                                  leads_back(search, path, folder))))
            continue;
        int entry = search->entries.count;
        const char *folded = fold_name(arena, *name);
        vec_push(arena, &search->entries, (Entry){arena_string(arena, path), folded, folder});
        if (!is_picture_name) {
            index_folder(search, entry, depth + 1);
            continue;
        }
        add_posting(search, folded, entry);
        if (picture_type_of_name(*name) != PICTURE_UNSUPPORTED)
            add_posting(search, arena_printf(arena, "%.*s", (int)(strrchr(folded, '.') - folded), folded),
                        entry);
    }
    arena_free(&scratch);
}

static void index_pictures(PictureSearch *search)
{
    if (search->entries.count)
        return;
    char *real = realpath(search->top, NULL);
    const char *name = fold_name(search->arena, path_name(search->arena, real ? real : search->top));
    free(real);
    vec_push(search->arena, &search->entries, (Entry){search->top, name, NONE});
    index_folder(search, 0, 0);
}

/* Of two paths, one must end with the other: val/1.jpg may lie in data/, and /old/val/1.jpg in val/, but
 * neither in train/. Gives the folder above all that they share, or NONE. */
static int home_of(const PictureSearch *search, int picture, StringVec parts)
{
    const Entry *entries = search->entries.items;
    int folder = entries[picture].parent, part = parts.count - 2;
    if (!folder && part >= 0 && !search->is_top_given && strcmp(entries->name, parts.items[part]) != 0)
        return NONE;
    for (; folder && part >= 0; folder = entries[folder].parent, part--)
        if (strcmp(entries[folder].name, parts.items[part]) != 0)
            return NONE;
    return folder;
}

/* A link gives a file a second path, but makes no second picture; the shorter stays. The row's candidates
 * start at `first`. */
static void add_candidate(PictureSearch *search, Candidate candidate, int first, CandidateVec *candidates)
{
    const char *path = search->entries.items[candidate.entry].path;
    for (int k = first; k < min_i64(candidates->count, first + MOST_COMPARED); k++) {
        const char *other = search->entries.items[candidates->items[k].entry].path;
        if (!paths_are_one_file(path, other))
            continue;
        if (strlen(other) <= strlen(path))
            return;
        memmove(&candidates->items[k], &candidates->items[k + 1],
                (--candidates->count - k) * sizeof candidate);
        break;
    }
    vec_push(search->arena, candidates, candidate);
}

static void add_candidates(PictureSearch *search, const char *name, int row, CandidateVec *candidates)
{
    Arena scratch = {0};
    StringVec parts = {0};
    char *state;
    for (char *part = strtok_r(with_slashes(&scratch, name), "/", &state); part;
         part = strtok_r(NULL, "/", &state))
        if (strcmp(part, ".") != 0)
            vec_push(&scratch, &parts, fold_name(&scratch, part));
    int first = candidates->count,
        at = parts.count ? map_get(&search->first_postings, vec_last(parts)) : NONE;
    for (; at != NONE; at = search->postings.items[at].next) {
        int entry = search->postings.items[at].entry, home = home_of(search, entry, parts);
        if (home != NONE && kind_of_path(search, search->entries.items[entry].path) == S_IFREG)
            add_candidate(search, (Candidate){row, entry, home}, first, candidates);
    }
    arena_free(&scratch);
}

int count_named_pictures(PictureSearch *search, PictureNameVec names)
{
    int count = 0;
    vec_each (const PictureName, name, names) {
        const char *path = find_as_path(search, name->text);
        count += path && is_picture(path);
    }
    if (2 * count > names.count)
        return count;
    index_pictures(search);
    count = 0;
    vec_each (const PictureName, name, names) {
        CandidateVec candidates = {0};
        add_candidates(search, name->text, 0, &candidates);
        count += candidates.count > 0;
    }
    return count;
}

static int common_folder(const PictureSearch *search, int a, int b)
{
    while (a != b) {
        int *later = a > b ? &a : &b;
        *later = search->entries.items[*later].parent;
    }
    return a;
}

/* For each entry: the outermost folder around it in which no name has two homes, or else itself. So part_1/
 * and part_2/ are one set of pictures, but train/ and test/ are two if each has a 1.jpg. */
static const int *find_sets(const PictureSearch *search, CandidateVec candidates)
{
    int count = search->entries.count, *sets = arena_new(search->arena, int, count);
    bool *is_mixed = arena_new(search->arena, bool, count);
    /* A row's candidates are in the order of a walk through the folders, so its neighbours show all. */
    for (const Candidate *one = candidates.items + 1; one < candidates.items + candidates.count; one++) {
        int folder = one->row == one[-1].row && one->home != one[-1].home
                         ? common_folder(search, one->home, one[-1].home)
                         : NONE;
        for (; folder != NONE; folder = search->entries.items[folder].parent)
            is_mixed[folder] = true;
    }
    for (int k = 1; k < count; k++) {
        int parent = search->entries.items[k].parent;
        sets[k] = is_mixed[parent] ? k : sets[parent];
    }
    return sets;
}

/* As train.csv and train_images/ are. */
static bool is_named_like_table(const PictureSearch *search, int folder)
{
    const char *table = fold_name(search->arena, path_name(search->arena, search->table));
    size_t length = strcspn(table, ".");
    for (; folder > 0; folder = search->entries.items[folder].parent)
        for (const char *at = search->entries.items[folder].name; *at; at += strspn(at, "_-. ")) {
            if (!strncmp(at, table, length) && strchr("_-. ", at[length]))
                return true;
            at += strcspn(at, "_-. ");
        }
    return false;
}

static void advise_on_folder(Error *error)
{
    error_add_line(error,
                   "name the pictures' folder with `pictures: FOLDER` beside `csv`; after --data TABLE, "
                   "add --data FOLDER");
}

/* A set that lacks a few of the files is still a rival, or one lost photo would make its mask the picture. */
static int choose_set(const PictureSearch *search, const char *column, CandidateVec candidates,
                      const int *sets, Error *error)
{
    int *counts = arena_new(search->arena, int, search->entries.count), most = 0;
    vec_each (const Candidate, candidate, candidates)
        most = (int)max_i64(most, ++counts[sets[candidate->home]]);
    StringVec rivals = {0};
    int chosen = NONE, namesake = NONE, namesakes = 0;
    for (int k = 0; k < search->entries.count; k++) {
        bool is_namesake = counts[k] && is_named_like_table(search, k);
        if (2 * (int64_t)counts[k] < most && !is_namesake)
            continue;
        vec_push(search->arena, &rivals, search->entries.items[k].path);
        chosen = k;
        namesake = is_namesake ? k : namesake;
        namesakes += is_namesake;
    }
    if (rivals.count == 1 || namesakes == 1)
        return namesakes ? namesake : chosen;
    error_set(error, STATUS_FILE,
              "%s: the names in column '%s' fit the pictures of %d folders (%s); say which", search->table,
              column, rivals.count, list_names(rivals).text);
    advise_on_folder(error);
    return NONE;
}

static bool refuse_twins(const PictureSearch *search, PictureName name, const char *one, const char *other,
                         Error *error)
{
    return fail(error, STATUS_FILE,
                "%s:%" PRId64 ": '%.200s' may be %s or %s; write its whole name, or remove one",
                search->table, name.line, name.text, other, one);
}

/* Leaves `found` as it is if no name fits any file. */
static bool search_folders(PictureSearch *search, const char *column, PictureNameVec names,
                           NamedPictures *found, Error *error)
{
    CandidateVec candidates = {0};
    index_pictures(search);
    for (int row = 0; row < names.count; row++)
        if (names.items[row].text)
            add_candidates(search, names.items[row].text, row, &candidates);
    if (!candidates.count)
        return true;
    const int *sets = find_sets(search, candidates);
    int chosen = choose_set(search, column, candidates, sets, error), folder = NONE;
    if (chosen == NONE)
        return false;
    memset(found->files.items, 0, names.count * sizeof *found->files.items);
    vec_each (const Candidate, candidate, candidates) {
        PictureFile *file = &found->files.items[candidate->row];
        const char *path = search->entries.items[candidate->entry].path;
        if (sets[candidate->home] != chosen)
            continue;
        if (file->path)
            return refuse_twins(search, names.items[candidate->row], file->path, path, error);
        *file = (PictureFile){path, path};
        folder = folder == NONE ? candidate->home : common_folder(search, folder, candidate->home);
    }
    found->folder = search->entries.items[folder].path;
    return true;
}

/* All at once, so that they need not be found one run at a time. */
static bool check_all_found(const PictureSearch *search, const char *column, PictureNameVec names,
                            NamedPictures found, Error *error)
{
    int missing = 0, named = 0;
    for (int row = 0; row < names.count; row++)
        named += names.items[row].text != NULL;
    for (int row = 0; row < names.count; row++)
        missing += names.items[row].text && !found.files.items[row].path;
    for (int row = 0, told = 0; row < names.count && told < (missing < named ? MOST_NAMED : 1); row++) {
        PictureName name = names.items[row];
        if (!name.text || found.files.items[row].path)
            continue;
        if (told++)
            error_add_line(error, "also line %" PRId64 ": '%.200s'", name.line, name.text);
        else
            error_set(error, STATUS_FILE,
                      "%s:%" PRId64 ": column '%s' names '%.200s', but there is no such picture in %s; %s",
                      search->table, name.line, column, name.text,
                      strcmp(found.folder, ".") ? found.folder : "this folder",
                      strstr(name.text, "://") ? "download it, and name the file"
                                               : "correct the name, or remove the row");
    }
    if (missing > 1 && missing == named)
        error_add_line(error, "none of the %s names is that of a picture", format_count(named).text);
    else if (missing > MOST_NAMED)
        error_add_line(error, "and %s more", format_count(missing - MOST_NAMED).text);
    if (missing && search->root)
        error_add_line(error, "this rank may read only what is within %s", search->root);
    else if (2 * (int64_t)missing > named)
        advise_on_folder(error);
    return !missing;
}

bool find_named_pictures(PictureSearch *search, const char *column, PictureNameVec names, const Notes *notes,
                         NamedPictures *found, Error *error)
{
    *found = (NamedPictures){{arena_new(search->arena, PictureFile, names.count), names.count, names.count},
                             search->top};
    int lead = 0; /* of the names that are paths, over the others */
    for (int row = 0; row < names.count; row++) {
        const char *name = names.items[row].text, *path = name ? find_as_path(search, name) : NULL;
        found->files.items[row] = (PictureFile){path, path};
        lead += path ? 1 : name ? -1 : 0;
    }
    if (lead >= 0)
        return check_all_found(search, column, names, *found, error);
    if (!search_folders(search, column, names, found, error) ||
        !check_all_found(search, column, names, *found, error))
        return false;
    int row = 0;
    while (!names.items[row].text)
        row++;
    if (!search->is_top_given)
        add_note(notes, NOTE_INFO,
                 "%s: the pictures of column '%s' were found by their names: '%.200s' is %s", search->table,
                 column, names.items[row].text, found->files.items[row].path);
    return true;
}

int first_named_picture(const DataSpec *spec)
{
    for (int k = 0; k < spec->inputs.count; k++)
        if (spec->inputs.items[k].cell_part == CELL_PICTURE)
            return k;
    return NONE;
}
