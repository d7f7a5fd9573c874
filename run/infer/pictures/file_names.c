#include "run/infer/pictures/file_names.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "data/pictures/picture.h"
#include "data/pictures/png_writer.h"
#include "data/source.h"
#include "data/unicode.h"

static bool names_folder(const char *destination)
{
    return !fnmatch("*/", destination, 0) || path_is_folder(destination);
}

bool destination_takes_pictures(const char *destination)
{
    return destination && (names_folder(destination) || picture_type_of_name(destination) != PICTURE_NONE);
}

/* A folder's pictures have names below it. Those that a table names have only their paths; this is the length
 * of the folders that all of these start with. */
static size_t shared_folders(const Dataset *dataset, int input)
{
    const char *first = NULL;
    size_t length = 0;
    for (int64_t row = 0; row < dataset_rows(dataset); row++) {
        const PictureFile *file = dataset_picture(dataset, input, row);
        if (!file || !file->path || file->name != file->path)
            continue;
        if (!first)
            length = strlen(first = file->path);
        while (length && (first[length - 1] != '/' || strncmp(first, file->path, length) != 0))
            length--;
    }
    return length;
}

/* Of a path that would lead out of the destination, only the file's own name is kept. */
static const char *name_below(Arena *arena, const PictureFile *file, size_t shared, int64_t row, int64_t rows)
{
    if (!file || !file->path)
        return arena_printf(arena, "%0*" PRId64, (int)strlen(label_printf("%" PRId64, rows - 1).text), row);
    const char *name = file->name + shared;
    return *name == '/' || !fnmatch("?(*/)../*", name, FNM_EXTMATCH) ? path_name(arena, name) : name;
}

static const char *without_ending(Arena *arena, const char *name)
{
    return picture_type_of_name(name) == PICTURE_NONE
               ? name
               : arena_copy(arena, name, (size_t)(strrchr(name, '.') - name));
}

/* For each row, another that has the same name, or NONE. */
static const int *find_twins(Arena *arena, const char **names, int rows)
{
    int *twins = arena_indices(arena, rows);
    Map first = {0};
    for (int row = 0; row < rows; row++) {
        const char *folded = fold_name(arena, names[row]);
        twins[row] = map_get(&first, folded);
        if (twins[row] == NONE)
            map_put(arena, &first, folded, row);
        else
            twins[twins[row]] = row;
    }
    return twins;
}

/* a.jpg gives a.png; but beside a.tif, they give a.jpg.png and a.tif.png. */
static bool name_rows(Setup *setup, int input, const char *folder, const char **paths, Error *error)
{
    Arena scratch = {0};
    const Dataset *dataset = setup->data[SPLIT_EVAL];
    int rows = (int)dataset_rows(dataset);
    const char **whole = arena_new(&scratch, const char *, rows),
               **names = arena_new(&scratch, const char *, rows);
    size_t shared = shared_folders(dataset, input);
    for (int row = 0; row < rows; row++) {
        whole[row] = name_below(&scratch, dataset_picture(dataset, input, row), shared, row, rows);
        names[row] = without_ending(&scratch, whole[row]);
    }
    const int *twins = find_twins(&scratch, names, rows);
    for (int row = 0; row < rows; row++)
        names[row] = twins[row] == NONE ? names[row] : whole[row];
    twins = find_twins(&scratch, names, rows);
    bool ok = true;
    for (int row = 0; ok && row < rows; row++) {
        paths[row] = path_join(&setup->arena, folder, arena_printf(&scratch, "%s.png", names[row]));
        if (twins[row] != NONE)
            ok = fail(error, STATUS_USAGE,
                      "the results of %s and of %s would both be %s; rename or remove one", whole[row],
                      whole[twins[row]], paths[row]);
    }
    arena_free(&scratch);
    return ok;
}

typedef struct {
    uint64_t numbers[2];
} FileIdentity;

static FileIdentity identify(const char *path)
{
    struct stat status;
    return !path || stat(path, &status) ? (FileIdentity){0} : (FileIdentity){{status.st_dev, status.st_ino}};
}

static void add_file(Arena *arena, Map *files, const char *path)
{
    FileIdentity identity = identify(path);
    if (identity.numbers[1])
        map_put_bytes(arena, files, &identity, sizeof identity, 0);
}

static bool has_file(const Map *files, const char *path)
{
    FileIdentity identity = identify(path);
    return map_get_bytes(files, &identity, sizeof identity) != NONE;
}

/* Of the nearest thing on the way up that exists. NULL if a .. lies on that way, since it leads somewhere
 * only once the folders are made. */
static const char *real_path(Arena *arena, const char *path)
{
    for (; !path_exists(path) && strcmp(path, path_folder(arena, path)) != 0; path = path_folder(arena, path))
        if (!strcmp(path_name(arena, path), ".."))
            return NULL;
    char *real = realpath(path, NULL);
    path = real ? arena_string(arena, real) : path;
    free(real);
    return path;
}

/* A new file there would be taken for a sample, or for its mask. */
static bool check_outside_data(Arena *arena, const Setup *setup, const Map *picture_folders, const char *path,
                               Error *error)
{
    const char *folder = path_folder(arena, path), *real = real_path(arena, folder);
    if (!real)
        return fail(error, STATUS_USAGE,
                    "--to %s has .. after a folder that does not exist; name the folder without it", folder);
    const char *data = has_file(picture_folders, folder) ? folder : NULL;
    vec_each (const char *, read, setup->files_read)
        if (path_is_folder(*read) && path_lies_under(real, real_path(arena, *read)))
            data = *read;
    return !data || fail(error, STATUS_USAGE,
                         "--to would write %s among the data in %s; name a folder outside that", path, data);
}

/* Each of them, since the pictures' subfolders may lead from a harmless destination into the data. A lone
 * picture may have its result beside it. */
static bool check_folders(const Setup *setup, int input, const char **paths, Error *error)
{
    Arena scratch = {0};
    const Dataset *dataset = setup->data[SPLIT_EVAL];
    int64_t rows = dataset_rows(dataset);
    Map picture_folders = {0}, checked = {0};
    for (int64_t row = 0; rows > 1 && row < rows; row++) {
        const PictureFile *file = dataset_picture(dataset, input, row);
        if (file && file->path)
            add_file(&scratch, &picture_folders, path_folder(&scratch, file->path));
    }
    bool ok = true;
    for (int64_t row = 0; ok && row < rows; row++) {
        const char *folder = path_folder(&scratch, paths[row]);
        if (map_get(&checked, folder) == NONE)
            ok = check_outside_data(&scratch, setup, &picture_folders, paths[row], error);
        map_put(&scratch, &checked, folder, 0);
    }
    arena_free(&scratch);
    return ok;
}

/* Links may lead from the data to an earlier prediction, which is then data itself. */
static Map list_data_files(Arena *arena, const Setup *setup, int input)
{
    Map files = {0};
    const Dataset *dataset = setup->data[SPLIT_EVAL];
    for (int64_t row = 0; row < dataset_rows(dataset) && dataset_picture(dataset, input, row); row++)
        add_file(arena, &files, dataset_picture(dataset, input, row)->path);
    vec_each (const char *, path, setup->files_read) {
        PictureList list;
        Error ignored; /* what it has listed until then counts */
        list_pictures(arena, *path, NULL, false, &list, &ignored);
        vec_each (const PictureFile, file, list.files)
            add_file(arena, &files, file->path);
    }
    return files;
}

static bool check_replaced(const Setup *setup, int input, const char **paths, Error *error)
{
    Arena scratch = {0};
    Map data = {0};
    bool ok = true, is_listed = false;
    for (int64_t row = 0; ok && row < dataset_rows(setup->data[SPLIT_EVAL]); row++) {
        if (!paths[row] || !file_has_content(paths[row]))
            continue;
        if (!is_listed)
            data = list_data_files(&scratch, setup, input);
        is_listed = true;
        bool is_data = has_file(&data, paths[row]);
        if (is_data || !png_is_written_here(paths[row]))
            ok = fail(error, STATUS_USAGE, "--to would replace %s, which is %s; name a new folder or file",
                      paths[row], is_data ? "part of the data" : "no earlier prediction");
    }
    arena_free(&scratch);
    return ok;
}

const char **name_picture_files(Setup *setup, int input, const char *destination, Error *error)
{
    const Dataset *dataset = setup->data[SPLIT_EVAL];
    int64_t rows = dataset_rows(dataset);
    bool is_folder = names_folder(destination);
    if (!is_folder && picture_type_of_name(destination) != PICTURE_PNG) {
        error_set(error, STATUS_USAGE, "--to %s: pictures are written as PNG; end the name in .png",
                  destination);
        return NULL;
    }
    if (!is_folder && rows > 1) {
        error_set(error, STATUS_USAGE,
                  "%s holds one picture, but there are %s samples; name a folder, with a slash at its end",
                  destination, format_count(rows).text);
        return NULL;
    }
    const char **paths = arena_new(&setup->arena, const char *, rows);
    paths[0] = destination;
    if ((is_folder && !name_rows(setup, input, destination, paths, error)) ||
        !check_folders(setup, input, paths, error))
        return NULL;
    for (int64_t row = 0; row < rows; row++)
        paths[row] = dataset_row_has_gap(dataset, row) ? NULL : paths[row];
    return check_replaced(setup, input, paths, error) ? paths : NULL;
}
