/* Reading whole files, and writing them so that a crash never leaves half of one.
 * Every failure is STATUS_FILE and names the path. All of these block. */
#pragma once

#include "base/arena.h"
#include "base/mapping.h"
#include "base/vec.h"

typedef struct {
    const uint8_t *bytes;
    size_t size;
    Mapping *mapping; /* NULL if the bytes are on the heap */
} FileContent;

/* Maps a regular file; reads a pipe to its end. Refuses more than `limit` bytes. */
bool file_read(const char *path, size_t limit, FileContent *content, Error *error);
void file_release(FileContent *content);
/* Fails if what has been read of it may be wrong, because the file has changed under its mapping. */
bool file_check_unchanged(FileContent content, Error *error);
/* Whether it is a regular file, and not empty. */
bool file_has_content(const char *path);
/* Whether its first 511 bytes, up to any zero, match an extended pattern of fnmatch(3). False if it cannot be
 * read. */
bool file_start_matches(const char *path, const char *pattern);

/* Written beside its final name; readers see the old file or the whole new one, with the old one's mode. A
 * destination that is no regular file, such as /dev/null or a pipe, is written directly. */
typedef struct AtomicFile AtomicFile;

AtomicFile *atomic_open(const char *path, Error *error);
bool atomic_write(AtomicFile *file, const void *bytes, size_t size, Error *error);
/* Syncs and renames. This or atomic_abandon frees the file, whatever the outcome. */
bool atomic_commit(AtomicFile *file, Error *error);
void atomic_abandon(AtomicFile *file);

bool file_write(const char *path, const void *bytes, size_t size, Error *error);

/* Gives an open file the permissions, owner and group of `path`, if that exists. */
void inherit_mode(int descriptor, const char *path);
/* Makes the renames in a folder survive a power cut, where the file system can. */
void sync_folder(const char *path);

/* Loops over short writes. False leaves the reason in errno. */
bool write_all(int descriptor, const void *bytes, size_t size);
/* The same at an offset, and for reads, where the file's end is EIO. */
bool write_all_at(int descriptor, const void *bytes, size_t size, int64_t offset);
bool read_all_at(int descriptor, void *bytes, size_t size, int64_t offset);

/* Fine if it is not there. */
bool remove_file(const char *path, Error *error);

bool path_exists(const char *path);
bool path_is_folder(const char *path);
bool paths_are_one_file(const char *a, const char *b);
/* Both are real paths. A folder lies under itself. */
bool path_lies_under(const char *path, const char *root);
/* The names in it, in no order; none if it cannot be read. */
StringVec list_folder(Arena *arena, const char *path);
/* With its parents; fine if it is there. */
bool make_folder(const char *path, Error *error);
/* `name` itself if it is absolute. */
char *path_join(Arena *arena, const char *folder, const char *name);
/* As dirname(1) and basename(1) give them. */
char *path_folder(Arena *arena, const char *path);
char *path_name(Arena *arena, const char *path);
