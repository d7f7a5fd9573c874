/* Rank 0's hold on a copy of tensors, whole, as F32 and end to end: in memory, or in a temporary file of the
 * run's folder. Positions count elements. All of these block, and every failure is STATUS_FILE. */
#pragma once

#include "formats/safetensors.h"

/* Zeroed: none. */
typedef struct {
    float *values; /* NULL unless it is in memory */
    /* Of a file: */
    char *path;
    bool has_name; /* which goes when the snapshot is closed */
    int descriptor, ticket;
    int64_t start; /* the bytes before the tensors, which are room for a header */
} Snapshot;

/* Its pages cost nothing until they are written. */
Snapshot snapshot_in_memory(int64_t elements);
/* Makes a file of the full size, which only this user can open. */
bool snapshot_create(Snapshot *snapshot, const char *path, int64_t start, int64_t elements, Error *error);
/* Makes an empty one, and gives the mode that new files get there. */
bool snapshot_create_probe(Snapshot *snapshot, const char *path, unsigned *new_mode, Error *error);
/* It stays open, and no crash can leave it behind. */
void snapshot_unlink(Snapshot *snapshot);
/* Leaves none. */
void snapshot_close(Snapshot *snapshot);

NamedTensor snapshot_tensor(const Snapshot *snapshot, const char *name, Shape shape, int64_t position);
bool snapshot_write(Snapshot *snapshot, int64_t position, const float *values, int64_t count, Error *error);
bool snapshot_copy_in(Snapshot *snapshot, int64_t position, NamedTensor tensor, Error *error);

/* Reads its first elements back, and fails unless they have this snapshot_digest. */
bool snapshot_verify(const Snapshot *snapshot, int64_t elements, uint64_t digest, Error *error);

/* Whether snapshot_install can take these. It cannot replace what a symbolic link leads to, for one. */
bool snapshot_can_become(const Snapshot *snapshot, Text header, const char *path);
/* Atomically makes it the safetensors file at `path`, without moving the tensors. It can still be read. It
 * gets the mode of the file that it replaces, or else `new_mode`. */
bool snapshot_install(Snapshot *snapshot, Text header, const char *path, unsigned new_mode, Error *error);
