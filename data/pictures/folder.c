#include "data/pictures/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "data/classes.h"
#include "data/pictures/picture.h"
#include "data/unicode.h"

/* A file and the folders above it, by which cycles of symbolic links are found. */
typedef struct PathEntry {
    struct stat status;
    const struct PathEntry *parent;
} PathEntry;

typedef struct {
    Arena *arena;
    const char *root;
    PictureList *list;
    Error *error;
    bool only_jpeg_and_png;
} FolderWalk;

bool check_inside_root(const char *path, const char *root, Error *error)
{
    if (!root)
        return true;
    char *real = realpath(path, NULL), *real_root = realpath(root, NULL);
    size_t length = real_root && real_root[1] ? strlen(real_root) : 0;
    bool is_inside =
        real && real_root && !strncmp(real, real_root, length) && (!real[length] || real[length] == '/');
    free(real);
    free(real_root);
    return is_inside ||
           fail(error, STATUS_FILE, "%s is not within %s, the folder that this rank may read; copy it there",
                path, root);
}

static PictureType type_of_content(const char *path)
{
    uint8_t start[PICTURE_SIGNATURE_SIZE];
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return PICTURE_NONE;
    ssize_t size = read(descriptor, start, sizeof start);
    close(descriptor);
    return size > 0 ? picture_type(start, size) : PICTURE_NONE;
}

bool is_picture(const char *path)
{
    return picture_type_of_name(path) != PICTURE_NONE || type_of_content(path) != PICTURE_NONE;
}

/* As converters and cameras leave them: a.jpg or a.heic.jpg beside a.heic. */
static bool has_converted_copy(const char *path)
{
    static const char *const endings[] = {"jpg", "JPG", "jpeg", "JPEG", "png", "PNG", "tif", "tiff", "webp"};
    const char *dot = strrchr(path, '.');
    int stem = (int)(dot && !strchr(dot, '/') ? (size_t)(dot - path) : strlen(path));
    Arena arena = {0};
    bool is_found = false;
    for (int k = 0; k < COUNT_OF(endings) && !is_found; k++)
        is_found = path_exists(arena_printf(&arena, "%.*s.%s", stem, path, endings[k])) ||
                   path_exists(arena_printf(&arena, "%s.%s", path, endings[k]));
    arena_free(&arena);
    return is_found;
}

static bool is_jpeg_or_png(PictureType type)
{
    return type == PICTURE_JPEG || type == PICTURE_PNG;
}

static bool is_listed(const FolderWalk *walk, const char *path)
{
    PictureType named = picture_type_of_name(path);
    if (walk->only_jpeg_and_png)
        return is_jpeg_or_png(named) || is_jpeg_or_png(type_of_content(path));
    if (named != PICTURE_NONE && named != PICTURE_UNSUPPORTED)
        return true;
    PictureType found = type_of_content(path);
    /* Most cameras' raw files start like a TIFF. */
    if (found == PICTURE_UNSUPPORTED || (named == PICTURE_UNSUPPORTED && !is_jpeg_or_png(found)))
        return !has_converted_copy(path);
    return found != PICTURE_NONE;
}

/* Besides dot files, what Windows and network drives leave in folders of photos. */
static bool is_hidden(const char *name)
{
    return *name == '.' || !strcasecmp(name, "Thumbs.db") || !strcasecmp(name, "desktop.ini") ||
           !strcmp(name, "@eaDir");
}

static bool read_names(Arena *arena, const char *path, StringVec *names, Error *error)
{
    DIR *folder = opendir(path);
    if (!folder)
        return fail(error, STATUS_FILE, "cannot read %s: %s", path, strerror(errno));
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (!is_hidden(entry->d_name))
            vec_push(arena, names, arena_string(arena, entry->d_name));
    closedir(folder);
    sort_names(names);
    return true;
}

static bool walk_folder(const FolderWalk *walk, const char *path, size_t top_length, const PathEntry *entry);

static bool visit(const FolderWalk *walk, const char *path, size_t top_length, const PathEntry *parent)
{
    PictureList *list = walk->list;
    PathEntry here = {.parent = parent};
    if (lstat(path, &here.status))
        return fail(walk->error, STATUS_FILE, "cannot read %s: %s", path, strerror(errno));
    bool is_link = S_ISLNK(here.status.st_mode);
    if ((is_link || !parent) && !check_inside_root(path, walk->root, walk->error))
        return false;
    if (is_link && stat(path, &here.status))
        return fail(walk->error, STATUS_FILE, "the link %s leads nowhere; mend it, or remove it", path);
    if (S_ISDIR(here.status.st_mode))
        return walk_folder(walk, path, top_length, &here);
    int folder = parent && parent->parent ? list->folders.count : NONE;
    if (S_ISREG(here.status.st_mode) && (!parent || is_listed(walk, path)))
        vec_push(walk->arena, &list->files,
                 (PictureFile){path, path + top_length, here.status.st_size, folder});
    else if (!list->skipped++)
        list->first_skipped = path;
    return true;
}

static bool walk_folder(const FolderWalk *walk, const char *path, size_t top_length, const PathEntry *entry)
{
    for (const PathEntry *parent = entry->parent; parent; parent = parent->parent)
        if (parent->status.st_dev == entry->status.st_dev && parent->status.st_ino == entry->status.st_ino)
            return fail(walk->error, STATUS_FILE, "the link %s leads to a folder that holds it; remove it",
                        path);
    Arena scratch = {0};
    StringVec names = {0};
    PictureList *list = walk->list;
    bool ok = read_names(&scratch, path, &names, walk->error);
    for (int k = 0; ok && k < names.count; k++) {
        const char *inner = path_join(walk->arena, path, names.items[k]);
        size_t prefix = entry->parent ? top_length : strlen(inner) - strlen(names.items[k]);
        int before = list->files.count;
        int64_t skipped = list->skipped;
        ok = visit(walk, inner, prefix, entry);
        if (!entry->parent && list->files.count > before && vec_last(list->files).folder != NONE)
            vec_push(walk->arena, &list->folders, inner + prefix);
        else if (!entry->parent && list->skipped > skipped && path_is_folder(inner))
            vec_push(walk->arena, &list->unreadable_folders, inner + prefix);
    }
    arena_free(&scratch);
    return ok;
}

static bool name_classes(Arena *arena, PictureList *list, Error *error)
{
    vec_each (const char *, folder, list->folders) {
        Text name = {0};
        if (!append_file_name(&name, *folder, strlen(*folder), error))
            return false;
        vec_push(arena, &list->class_names, arena_string(arena, text_string(&name)));
        text_free(&name);
    }
    return true;
}

bool list_pictures(Arena *arena, const char *path, const char *root, bool only_jpeg_and_png,
                   PictureList *list, Error *error)
{
    *list = (PictureList){0};
    if (!visit(&(FolderWalk){arena, root, list, error, only_jpeg_and_png}, arena_string(arena, path), 0,
               NULL))
        return false;
    if (list->files.count)
        return name_classes(arena, list, error);
    error_set(error, STATUS_FILE, "%s holds no %s file; put the pictures of each class in a folder within it",
              path, only_jpeg_and_png ? "JPEG or PNG" : PICTURE_FORMAT_NAMES);
    if (list->skipped)
        error_add_line(error, "files of other kinds, such as %s, have to be converted", list->first_skipped);
    return false;
}

void report_skipped_files(const PictureList *list, const Notes *notes)
{
    if (list->skipped)
        add_note(notes, NOTE_INFO, "skipped %s file%s of another kind, such as %s",
                 format_count(list->skipped).text, plural(list->skipped), list->first_skipped);
    if (list->unreadable_folders.count)
        add_note(notes, NOTE_WARNING, "a folder whose files are no pictures is no class (%s)",
                 list_names(list->unreadable_folders).text);
}
