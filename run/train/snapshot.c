#include "run/train/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/temporary.h"
#include "formats/piece_writer.h"

enum { PRIVATE_MODE = S_IRUSR | S_IWUSR };

static bool cannot_write(const char *path, Error *error)
{
    return fail(error, STATUS_FILE, "cannot write %s: %s", path, strerror(errno));
}

static int64_t byte_at(const Snapshot *snapshot, int64_t position)
{
    return snapshot->start + position * (int64_t)sizeof(float);
}

Snapshot snapshot_in_memory(int64_t elements)
{
    return (Snapshot){.values = allocate((size_t)elements + 1, sizeof(float))};
}

/* A full disk shows here, before any rank writes, unless the file system cannot set room aside. */
static bool reserve(int descriptor, int64_t bytes)
{
    if (!fallocate(descriptor, 0, 0, bytes))
        return true;
    return errno != ENOSPC && errno != EDQUOT && !ftruncate(descriptor, bytes);
}

static bool create(Snapshot *snapshot, const char *path, mode_t mode, int64_t start, int64_t elements,
                   Error *error)
{
    *snapshot =
        (Snapshot){.path = allocate(strlen(path) + 1, 1), .ticket = temporary_register(path), .start = start};
    memcpy(snapshot->path, path, strlen(path) + 1);
    snapshot->descriptor = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    snapshot->has_name = snapshot->descriptor >= 0;
    if (snapshot->has_name && reserve(snapshot->descriptor, byte_at(snapshot, elements)))
        return true;
    cannot_write(path, error);
    snapshot_close(snapshot);
    return false;
}

bool snapshot_create(Snapshot *snapshot, const char *path, int64_t start, int64_t elements, Error *error)
{
    return create(snapshot, path, PRIVATE_MODE, start, elements, error);
}

bool snapshot_create_probe(Snapshot *snapshot, const char *path, unsigned *new_mode, Error *error)
{
    if (!create(snapshot, path, DEFFILEMODE, 0, 0, error))
        return false;
    struct stat status;
    *new_mode = fstat(snapshot->descriptor, &status) ? PRIVATE_MODE : status.st_mode & ALLPERMS;
    fchmod(snapshot->descriptor, PRIVATE_MODE); /* some file systems have no modes */
    return true;
}

void snapshot_unlink(Snapshot *snapshot)
{
    if (snapshot->has_name)
        unlink(snapshot->path);
    snapshot->has_name = false;
}

void snapshot_close(Snapshot *snapshot)
{
    if (snapshot->path) {
        if (snapshot->descriptor >= 0)
            close(snapshot->descriptor);
        snapshot_unlink(snapshot);
        temporary_forget(snapshot->ticket);
    }
    free(snapshot->path);
    free(snapshot->values);
    *snapshot = (Snapshot){0};
}

NamedTensor snapshot_tensor(const Snapshot *snapshot, const char *name, Shape shape, int64_t position)
{
    if (snapshot->values)
        return (NamedTensor){name, shape, .values = snapshot->values + position};
    return (NamedTensor){name, shape,
                         .file = {snapshot->path, snapshot->descriptor, byte_at(snapshot, position)}};
}

bool snapshot_write(Snapshot *snapshot, int64_t position, const float *values, int64_t count, Error *error)
{
    size_t bytes = (size_t)count * sizeof *values;
    if (!snapshot->values)
        return write_all_at(snapshot->descriptor, values, bytes, byte_at(snapshot, position)) ||
               cannot_write(snapshot->path, error);
    memcpy(snapshot->values + position, values, bytes);
    return true;
}

bool snapshot_copy_in(Snapshot *snapshot, int64_t position, NamedTensor tensor, Error *error)
{
    ChunkReader reader = {&tensor, .error = error};
    bool ok = true;
    while (ok && chunk_next(&reader))
        ok = snapshot_write(snapshot, position + reader.first, reader.values, reader.count, error);
    return chunks_end(&reader) && ok;
}

bool snapshot_verify(const Snapshot *snapshot, int64_t elements, uint64_t digest, Error *error)
{
    NamedTensor all = snapshot_tensor(snapshot, "", SHAPE(elements), 0);
    ChunkReader reader = {&all, .error = error};
    while (chunk_next(&reader))
        digest -= snapshot_digest(reader.first, reader.values, reader.count);
    return chunks_end(&reader) &&
           (!digest ||
            fail(error, STATUS_FILE,
                 "%s lacks some of what the ranks wrote to it; if its file system cannot take several "
                 "writers, set DFRUN_SHARED_FOLDER=0",
                 snapshot->path));
}

bool snapshot_can_become(const Snapshot *snapshot, Text header, const char *path)
{
    struct stat status;
    return snapshot->has_name && (int64_t)header.size <= snapshot->start &&
           (lstat(path, &status) != 0 || S_ISREG(status.st_mode));
}

bool snapshot_install(Snapshot *snapshot, Text header, const char *path, unsigned new_mode, Error *error)
{
    Arena arena = {0};
    char *padded = memset(arena_new(&arena, char, snapshot->start), ' ', (size_t)snapshot->start);
    uint64_t length = (uint64_t)snapshot->start - sizeof length;
    memcpy(padded, header.bytes, header.size);
    memcpy(padded, &length, sizeof length);
    if (path_exists(path))
        inherit_mode(snapshot->descriptor, path);
    else
        fchmod(snapshot->descriptor, new_mode);
    bool ok = (write_all_at(snapshot->descriptor, padded, (size_t)snapshot->start, 0) &&
               !fsync(snapshot->descriptor) && !rename(snapshot->path, path)) ||
              cannot_write(path, error);
    if (ok) {
        snapshot->has_name = false;
        sync_folder(path_folder(&arena, path));
    }
    arena_free(&arena);
    return ok;
}
