#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sanitizer.h"
#include "base/temporary.h"
#include "base/text.h"

struct AtomicFile {
    Arena arena;
    const char *shown_path, *final_path;
    const char *temporary_path; /* NULL when writing directly */
    int descriptor, ticket;
};

static bool cannot(const char *verb, const char *path, Error *error)
{
    return fail(error, STATUS_FILE, "cannot %s %s: %s", verb, path, strerror(errno));
}

static bool too_large(const char *path, size_t limit, Error *error)
{
    return fail(error, STATUS_FILE, "%s is larger than the limit of %s", path,
                format_bytes((double)limit).text);
}

static bool read_stream(int descriptor, const char *path, size_t limit, FileContent *content, Error *error)
{
    Text text = {0};
    char piece[1 << 16];
    text_append(&text, "", 0);
    while (text.size <= limit) {
        ssize_t got = read(descriptor, piece, sizeof piece);
        if (got == 0)
            break;
        if (got > 0) {
            text_append(&text, piece, (size_t)got);
        } else if (errno != EINTR) {
            cannot("read", path, error);
            text_free(&text);
            return false;
        }
    }
    if (text.size > limit) {
        text_free(&text);
        return too_large(path, limit, error);
    }
    *content = (FileContent){.bytes = (const uint8_t *)text.bytes, .size = text.size};
    return true;
}

static size_t rest_of_page(size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (page - size % page) % page;
}

static bool read_open_file(int descriptor, const char *path, size_t limit, FileContent *content, Error *error)
{
    struct stat status;
    if (fstat(descriptor, &status))
        return cannot("read", path, error);
    if (!S_ISREG(status.st_mode) || !status.st_size)
        return read_stream(descriptor, path, limit, content, error);
    size_t size = (size_t)status.st_size;
    if (size > limit)
        return too_large(path, limit, error);
    Mapping *mapping = mapping_open(descriptor, path, &status);
    if (!mapping)
        return cannot("map", path, error);
    *content = (FileContent){mapping_bytes(mapping), size, mapping};
    forbid_memory(content->bytes + size, rest_of_page(size));
    return true;
}

bool file_read(const char *path, size_t limit, FileContent *content, Error *error)
{
    *content = (FileContent){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return cannot("read", path, error);
    bool ok = read_open_file(descriptor, path, limit, content, error);
    close(descriptor);
    return ok;
}

void file_release(FileContent *content)
{
    if (content->mapping) {
        permit_memory(content->bytes + content->size, rest_of_page(content->size));
        mapping_close(content->mapping);
    } else {
        free((void *)content->bytes);
    }
    *content = (FileContent){0};
}

bool file_check_unchanged(FileContent content, Error *error)
{
    return !content.mapping || mapping_check(content.mapping, error);
}

bool file_has_content(const char *path)
{
    struct stat status;
    return !stat(path, &status) && S_ISREG(status.st_mode) && status.st_size;
}

bool file_start_matches(const char *path, const char *pattern)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return false;
    char start[512];
    size_t size = fread(start, 1, sizeof start - 1, file);
    start[size] = '\0';
    fclose(file);
    return !fnmatch(pattern, start, FNM_EXTMATCH);
}

void inherit_mode(int descriptor, const char *path)
{
    struct stat old;
    if (stat(path, &old))
        return;
    /* Only root may give a file away. Under another group, the group's rights would go to other people. */
    bool has_group =
        !fchown(descriptor, old.st_uid, old.st_gid) || !fchown(descriptor, (uid_t)-1, old.st_gid);
    fchmod(descriptor, old.st_mode & (S_IRWXU | (has_group ? S_IRWXG : 0) | S_IRWXO));
}

bool write_all(int descriptor, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(descriptor, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += (size_t)max_i64(written, 0);
    }
    return true;
}

bool write_all_at(int descriptor, const void *bytes, size_t size, int64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(descriptor, (const char *)bytes + done, size - done, offset + (off_t)done);
        if (written < 0 && errno != EINTR)
            return false;
        done += (size_t)max_i64(written, 0);
    }
    return true;
}

bool read_all_at(int descriptor, void *bytes, size_t size, int64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, (char *)bytes + done, size - done, offset + (off_t)done);
        if (!got)
            errno = EIO;
        if (got <= 0 && errno != EINTR)
            return false;
        done += (size_t)max_i64(got, 0);
    }
    return true;
}

AtomicFile *atomic_open(const char *path, Error *error)
{
    AtomicFile *file = allocate(1, sizeof *file);
    file->shown_path = arena_string(&file->arena, path);
    /* Renaming onto a symbolic link would replace the link instead of its file. */
    char *resolved = realpath(path, NULL);
    file->final_path = arena_string(&file->arena, resolved ? resolved : path);
    free(resolved);

    struct stat status;
    bool exists = !stat(path, &status);
    file->ticket = NONE;
    if (!exists || S_ISREG(status.st_mode)) {
        file->temporary_path =
            arena_printf(&file->arena, "%s.%d" TEMPORARY_SUFFIX, file->final_path, (int)getpid());
        file->ticket = temporary_register(file->temporary_path);
    }
    file->descriptor = open(file->temporary_path ? file->temporary_path : path,
                            O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, exists ? 0600 : 0666);
    if (file->descriptor >= 0 && file->temporary_path)
        inherit_mode(file->descriptor, path);
    if (file->descriptor >= 0)
        return file;
    cannot("write", path, error);
    atomic_abandon(file);
    return NULL;
}

bool atomic_write(AtomicFile *file, const void *bytes, size_t size, Error *error)
{
    return write_all(file->descriptor, bytes, size) || cannot("write", file->shown_path, error);
}

void sync_folder(const char *path)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
}

bool atomic_commit(AtomicFile *file, Error *error)
{
    bool ok = true;
    if (file->temporary_path)
        ok = fsync(file->descriptor) == 0 && rename(file->temporary_path, file->final_path) == 0;
    if (!ok) {
        cannot("write", file->shown_path, error);
    } else if (file->temporary_path) {
        sync_folder(path_folder(&file->arena, file->final_path));
        file->temporary_path = NULL;
    }
    atomic_abandon(file);
    return ok;
}

void atomic_abandon(AtomicFile *file)
{
    if (!file)
        return;
    if (file->descriptor >= 0)
        close(file->descriptor);
    if (file->temporary_path)
        unlink(file->temporary_path);
    temporary_forget(file->ticket);
    arena_free(&file->arena);
    free(file);
}

bool file_write(const char *path, const void *bytes, size_t size, Error *error)
{
    AtomicFile *file = atomic_open(path, error);
    if (file && atomic_write(file, bytes, size, error))
        return atomic_commit(file, error);
    atomic_abandon(file);
    return false;
}

StringVec list_folder(Arena *arena, const char *path)
{
    StringVec names = {0};
    DIR *files = opendir(path);
    if (!files)
        return names;
    for (const struct dirent *entry; (entry = readdir(files));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            vec_push(arena, &names, arena_string(arena, entry->d_name));
    closedir(files);
    return names;
}

bool remove_file(const char *path, Error *error)
{
    return !unlink(path) || errno == ENOENT || cannot("remove", path, error);
}

bool path_exists(const char *path)
{
    return !access(path, F_OK);
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return !stat(path, &status) && S_ISDIR(status.st_mode);
}

bool paths_are_one_file(const char *a, const char *b)
{
    struct stat first, second;
    return !stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool path_lies_under(const char *path, const char *root)
{
    size_t length = strlen(root);
    return !strncmp(path, root, length) && (path[length] == '/' || !path[length] || root[length - 1] == '/');
}

bool make_folder(const char *path, Error *error)
{
    Arena arena = {0};
    char *parent = arena_string(&arena, path);
    for (char *slash = strchr(parent, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(parent, 0777); /* a parent that cannot be made shows in the last call */
        *slash = '/';
    }
    arena_free(&arena);
    /* Looks only afterwards, since another process may make the same folder at the same time. */
    int problem = mkdir(path, 0777) ? errno : 0;
    return !problem || path_is_folder(path) ||
           fail(error, STATUS_FILE, "cannot make the folder %s: %s", path, strerror(problem));
}

char *path_join(Arena *arena, const char *folder, const char *name)
{
    if (*name == '/' || !*folder)
        return arena_string(arena, name);
    return arena_printf(arena, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name);
}

char *path_folder(Arena *arena, const char *path)
{
    return dirname(arena_string(arena, path));
}

char *path_name(Arena *arena, const char *path)
{
    return basename(arena_string(arena, path));
}
