/* The safetensors format: a JSON header, then the tensors' bytes. Every failure is STATUS_FILE and names
 * the file. An open file is only read, so threads may share it. */
#pragma once

#include "base/json.h"
#include "base/vec.h"
#include "graph/sharding/piece.h"

#define METADATA_KEY "__metadata__"

typedef struct Safetensors Safetensors;

/* Borrowed from its file. */
typedef struct {
    const char *name;
    const char *dtype; /* as the file spells it: "F32", "I64" */
    Shape shape;
    const uint8_t *bytes; /* not aligned */
    size_t size;
    bool is_mapped;
} StoredTensor;

/* Maps the file, and checks every offset and size in its header. */
Safetensors *safetensors_open(const char *path, Error *error);
/* Several files as one, without metadata. No name may be in two of them. */
Safetensors *safetensors_open_shards(StringVec paths, Error *error);
/* Takes NULL. */
void safetensors_close(Safetensors *file);

/* Fails if the file has been written to since it was opened. Takes NULL. */
bool safetensors_check_unchanged(const Safetensors *file, Error *error);

/* Its own, or those of its shards. Borrowed. */
StringVec safetensors_paths(const Safetensors *file);
int safetensors_count(const Safetensors *file);
const StoredTensor *safetensors_tensor(const Safetensors *file, int index);
/* Both give NULL for what is absent. */
const StoredTensor *safetensors_find(const Safetensors *file, const char *name);
const char *safetensors_metadata(const Safetensors *file, const char *key);

/* In bytes; 0 for a type that is not known. */
int64_t dtype_size(const char *name);

/* F32, F64, F16 or BF16: what the next functions take. They release the pages that they have read, so a
 * mapped file never adds up to a second copy of the weights. */
bool stored_is_float(const StoredTensor *tensor);
/* Whether it is such a tensor of this shape, but for leading sizes of 1. Those move no element, and PyTorch's
 * modules add them to broadcast over the batch. */
bool stored_fits(const StoredTensor *tensor, Shape shape);
/* Writes F32, or the file's own type if `keeps_type`. */
void stored_read_piece(const StoredTensor *tensor, Piece piece, bool keeps_type, void *destination);

/* These three take any type, and release pages likewise. This one writes the `size` bytes as they are. */
void stored_copy(const StoredTensor *tensor, void *destination);
/* Goes on with a CRC-32, over the bytes. */
uint32_t stored_crc32(const StoredTensor *tensor, uint32_t crc);
/* Gives the first element that is not finite as F32, or NONE. `digest`, which may be NULL, gets a hash of the
 * name, the type and the bytes. Runs record those, so it must never change. */
int64_t stored_scan(const StoredTensor *tensor, uint64_t *digest);

typedef struct {
    const char *name;
    Shape shape;
    const float *values;
    const char *dtype; /* NULL: F32 */
    struct {
        const char *path;
        int descriptor;
        int64_t offset;
    } file; /* where the values lie, if `values` is NULL */
} NamedTensor;

enum { TENSOR_CHUNK = 1 << 18 }; /* in elements */

/* Reads an F32 tensor, wherever it lies, in little memory. Start with the first two members. */
typedef struct {
    const NamedTensor *tensor;
    Error *error;
    const float *values; /* elements first … first+count-1, until the next call */
    int64_t first, count;
    float *buffer;
    bool has_failed;
} ChunkReader;

/* False at the end, and after a failure. */
bool chunk_next(ChunkReader *reader);
/* Frees its memory. False after a failure. */
bool chunks_end(ChunkReader *reader);

/* Blocks; atomic. The tensors are F32. `metadata` is borrowed: an object or NULL. A member that is no string
 * is stored as its JSON text, with exact digits, and "format": "pt" is added. */
bool safetensors_write(const char *path, const NamedTensor *tensors, int count, const Json *metadata,
                       Error *error);
bool safetensors_write_with_header(const char *path, Text header, const NamedTensor *tensors, int count,
                                   Error *error);
/* What that starts a file with, for a caller that makes the tensors one by one. The caller frees it. */
Text safetensors_header(const NamedTensor *tensors, int count, const Json *metadata);
/* Such a caller must check this too. */
bool safetensors_check_names(const char *path, const NamedTensor *tensors, int count, Error *error);
