/* Reading whole files, and writing them so that a crash never leaves half of one.
 * Every failure is STATUS_FILE and names the path. All of these block. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef struct {
    const uint8_t *bytes;
    size_t size;
    bool is_mapped;
} FileContent;

/* Maps a regular file; reads a pipe to its end. Refuses more than `limit` bytes. */
bool file_read(const char *path, size_t limit, FileContent *content, Error *error);
void file_release(FileContent *content);

/* Written beside its final name; readers see the old file or the whole new one. A destination that is
 * no regular file, such as /dev/null or a pipe, is written directly. */
typedef struct AtomicFile AtomicFile;

AtomicFile *atomic_open(const char *path, Error *error);
bool atomic_write(AtomicFile *file, const void *bytes, size_t size, Error *error);
/* Syncs and renames. This or atomic_abandon frees the file, whatever the outcome. */
bool atomic_commit(AtomicFile *file, Error *error);
void atomic_abandon(AtomicFile *file);

bool file_write(const char *path, const void *bytes, size_t size, Error *error);

/* Removes the temporary files that killed writers left in a folder, to which no one else may be writing. */
void remove_abandoned_files(const char *folder);

/* Loops over short writes. False leaves the reason in errno. */
bool write_all(int descriptor, const void *bytes, size_t size);

bool path_exists(const char *path);
bool path_is_folder(const char *path);
bool paths_are_one_file(const char *a, const char *b);
/* With its parents; fine if it is there. */
bool make_folder(const char *path, Error *error);
/* `name` itself if it is absolute. */
char *path_join(Arena *arena, const char *folder, const char *name);
