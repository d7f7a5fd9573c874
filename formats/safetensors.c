/* Eight bytes give the header's length. The header maps each name to {dtype, shape, data_offsets}, with
 * offsets that count from its own end, and "__metadata__" to strings. */
#include "formats/safetensors.h"

#include <libdeflate.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "base/random.h"
#include "base/scalar.h"

enum {
    LENGTH_SIZE = sizeof(uint64_t),
    LARGEST_HEADER = 100000000,
    CHUNK_BYTES = 1 << 21,
};

struct Safetensors {
    Arena arena;
    FileContent content;
    Json *header;
    VEC(StoredTensor) tensors;
    Map index;
    StringVec paths;
    VEC(Safetensors *) shards; /* if it has any, it has no content or header of its own */
};

typedef struct {
    const char *name;
    int64_t size;
    bool is_float; /* and one that can be decoded, as `type` */
    ScalarType type;
} Dtype;

static const Dtype dtypes[] = {
    {"F32", 4, true, SCALAR_F32},
    {"F64", 8, true, SCALAR_F64},
    {"F16", 2, true, SCALAR_F16},
    {"BF16", 2, true, SCALAR_BF16},
    {"I64", .size = 8},
    {"U64", .size = 8},
    {"I32", .size = 4},
    {"U32", .size = 4},
    {"I16", .size = 2},
    {"U16", .size = 2},
    {"I8", .size = 1},
    {"U8", .size = 1},
    {"BOOL", .size = 1},
    {"F8_E4M3", .size = 1},
    {"F8_E5M2", .size = 1},
};

/* A type that the format gained later has size 0: such a tensor can be passed over, but not read. */
static Dtype find_dtype(const char *name)
{
    for (int k = 0; k < COUNT_OF(dtypes); k++)
        if (!strcmp(name, dtypes[k].name))
            return dtypes[k];
    return (Dtype){.name = name};
}

/* Bytes of the data that one tensor takes. */
typedef struct {
    int64_t begin, end;
    const char *name;
} ByteRange;

static bool parse_shape(const Json *list, Shape *shape)
{
    shape->rank = json_length(list);
    if (shape->rank < 0 || shape->rank > MAX_RANK)
        return false;
    for (int k = 0; k < shape->rank; k++)
        if (!json_as_int(json_item(list, k), &shape->dims[k]) || shape->dims[k] < 0)
            return false;
    return shape_elements(*shape) <= MAX_ELEMENTS;
}

static bool parse_range(const Json *pair, ByteRange *range)
{
    return json_length(pair) == 2 && json_as_int(json_item(pair, 0), &range->begin) &&
           json_as_int(json_item(pair, 1), &range->end) && range->begin >= 0 && range->begin <= range->end;
}

static bool add_tensor(Safetensors *file, const char *path, size_t data_start, ByteRange *range, Error *error)
{
    const Json *entry = json_member(file->header, range->name);
    StoredTensor tensor = {.name = range->name, .dtype = json_as_text(json_member(entry, "dtype"))};
    const char *wrong = NULL;
    if (!tensor.dtype)
        wrong = "dtype";
    else if (!parse_shape(json_member(entry, "shape"), &tensor.shape))
        wrong = "shape";
    else if (!parse_range(json_member(entry, "data_offsets"), range))
        wrong = "data_offsets";
    if (wrong)
        return fail(error, STATUS_FILE, "%s is damaged: tensor '%s' has no valid %s", path, tensor.name,
                    wrong);
    if ((uint64_t)range->end > file->content.size - data_start)
        return fail(error, STATUS_FILE, "%s is cut short in tensor '%s'; download or copy it again", path,
                    tensor.name);
    int64_t size = find_dtype(tensor.dtype).size, bytes = range->end - range->begin;
    if (size && size * shape_elements(tensor.shape) != bytes)
        return fail(error, STATUS_FILE, "%s is damaged: tensor '%s' is %s %s, but has %s bytes", path,
                    tensor.name, tensor.dtype, format_shape(tensor.shape).text, format_count(bytes).text);
    tensor.bytes = file->content.bytes + data_start + range->begin;
    tensor.size = (size_t)bytes;
    tensor.is_mapped = file->content.mapping != NULL;
    map_put(&file->arena, &file->index, tensor.name, file->tensors.count);
    vec_push(&file->arena, &file->tensors, tensor);
    return true;
}

static int compare_ranges(const void *a, const void *b)
{
    const ByteRange *left = a, *right = b;
    return (left->begin > right->begin) - (left->begin < right->begin);
}

static bool add_tensors(Safetensors *file, const char *path, size_t data_start, Error *error)
{
    VEC(ByteRange) ranges = {0};
    for (const char *key = json_next_key(file->header, NULL); key; key = json_next_key(file->header, key)) {
        ByteRange range = {.name = key};
        if (strcmp(key, METADATA_KEY) != 0 && !add_tensor(file, path, data_start, &range, error))
            return false;
        if (range.begin < range.end)
            vec_push(&file->arena, &ranges, range);
    }
    if (ranges.count)
        qsort(ranges.items, ranges.count, sizeof(ByteRange), compare_ranges);
    for (int k = 1; k < ranges.count; k++)
        if (ranges.items[k].begin < ranges.items[k - 1].end)
            return fail(error, STATUS_FILE, "%s is damaged: tensors '%s' and '%s' overlap", path,
                        ranges.items[k - 1].name, ranges.items[k].name);
    return true;
}

static const char *advise_on_format(FileContent content)
{
    static const char pointer[] = "version https://git-lfs";
    if (content.size >= 4 && (!memcmp(content.bytes, "PK\x03\x04", 4) || content.bytes[0] == 0x80))
        return "it looks like a PyTorch pickle: load it in Python and use safetensors.torch.save_file";
    if (content.size >= sizeof pointer && !memcmp(content.bytes, pointer, strlen(pointer)))
        return "it is a Git LFS pointer: fetch the real file with `git lfs pull`";
    return "give a run's folder, or a file that the safetensors library wrote";
}

static bool parse(Safetensors *file, const char *path, Error *error)
{
    FileContent content = file->content;
    uint64_t length;
    if (content.size <= LENGTH_SIZE || content.bytes[LENGTH_SIZE] != '{')
        return fail(error, STATUS_FILE, "%s is not a safetensors file; %s", path, advise_on_format(content));
    memcpy(&length, content.bytes, LENGTH_SIZE);
    if (length > LARGEST_HEADER)
        return fail(error, STATUS_FILE, "%s is damaged: it claims a header of %s, past the limit of %s", path,
                    format_bytes((double)length).text, format_bytes(LARGEST_HEADER).text);
    if (length > content.size - LENGTH_SIZE)
        return fail(error, STATUS_FILE, "%s is cut short inside its header; download or copy it again", path);
    file->header = json_parse((const char *)content.bytes + LENGTH_SIZE, length,
                              arena_printf(&file->arena, "the header of %s", path), error);
    return file->header && add_tensors(file, path, LENGTH_SIZE + length, error);
}

Safetensors *safetensors_open(const char *path, Error *error)
{
    Safetensors *file = allocate(1, sizeof *file);
    vec_push(&file->arena, &file->paths, arena_string(&file->arena, path));
    if (file_read(path, SIZE_MAX, &file->content, error) && parse(file, path, error))
        return file;
    safetensors_close(file);
    return NULL;
}

static bool add_shard(Safetensors *whole, const char *path, Error *error)
{
    Safetensors *shard = safetensors_open(path, error);
    if (!shard)
        return false;
    vec_push(&whole->arena, &whole->shards, shard);
    vec_push(&whole->arena, &whole->paths, shard->paths.items[0]);
    vec_each (const StoredTensor, tensor, shard->tensors) {
        if (safetensors_find(whole, tensor->name))
            return fail(error, STATUS_FILE,
                        "%s has '%s', and so has an earlier shard; download or copy the model again", path,
                        tensor->name);
        map_put(&whole->arena, &whole->index, tensor->name, whole->tensors.count);
        vec_push(&whole->arena, &whole->tensors, *tensor);
    }
    return true;
}

Safetensors *safetensors_open_shards(StringVec paths, Error *error)
{
    Safetensors *whole = allocate(1, sizeof *whole);
    vec_each (const char *, path, paths) {
        if (!add_shard(whole, *path, error)) {
            safetensors_close(whole);
            return NULL;
        }
    }
    return whole;
}

void safetensors_close(Safetensors *file)
{
    if (!file)
        return;
    vec_each (Safetensors *, shard, file->shards)
        safetensors_close(*shard);
    json_free(file->header);
    file_release(&file->content);
    arena_free(&file->arena);
    free(file);
}

bool safetensors_check_unchanged(const Safetensors *file, Error *error)
{
    for (int k = 0; file && k < file->shards.count; k++)
        if (!safetensors_check_unchanged(file->shards.items[k], error))
            return false;
    return !file || file_check_unchanged(file->content, error);
}

StringVec safetensors_paths(const Safetensors *file)
{
    return file->paths;
}

int safetensors_count(const Safetensors *file)
{
    return file->tensors.count;
}

const StoredTensor *safetensors_tensor(const Safetensors *file, int index)
{
    return &file->tensors.items[index];
}

const StoredTensor *safetensors_find(const Safetensors *file, const char *name)
{
    int index = map_get(&file->index, name);
    return index == NONE ? NULL : &file->tensors.items[index];
}

const char *safetensors_metadata(const Safetensors *file, const char *key)
{
    return json_as_text(json_member(json_member(file->header, METADATA_KEY), key));
}

int64_t dtype_size(const char *name)
{
    return find_dtype(name).size;
}

bool stored_is_float(const StoredTensor *tensor)
{
    return find_dtype(tensor->dtype).is_float;
}

bool stored_fits(const StoredTensor *tensor, Shape shape)
{
    return stored_is_float(tensor) &&
           shape_equal(shape_padded(tensor->shape, MAX_RANK), shape_padded(shape, MAX_RANK));
}

/* A fault maps the pages around its own too, and so some that were released before. */
static void release_bytes(const StoredTensor *tensor, size_t begin, size_t end)
{
    if (tensor->is_mapped)
        mapping_release_pages(tensor->bytes + (begin > CHUNK_BYTES ? begin - CHUNK_BYTES : 0),
                              tensor->bytes + end);
}

void stored_read_piece(const StoredTensor *tensor, Piece piece, bool keeps_type, void *destination)
{
    Dtype dtype = find_dtype(tensor->dtype);
    int64_t released = NONE, end = 0;
    for (PieceRun run = {0}; piece_next_run(&piece, &run);) {
        released = released == NONE ? run.in_tensor : released;
        run.count = min_i64(run.count, TENSOR_CHUNK);
        end = run.in_tensor + run.count;
        if (keeps_type)
            memcpy((uint8_t *)destination + run.in_piece * dtype.size,
                   tensor->bytes + run.in_tensor * dtype.size, (size_t)(run.count * dtype.size));
        else
            scalars_to_floats((Scalars){dtype.type, tensor->bytes}, run.in_tensor, run.count,
                              (float *)destination + run.in_piece);
        if (end - released >= TENSOR_CHUNK) {
            release_bytes(tensor, released * dtype.size, end * dtype.size);
            released = end;
        }
    }
    if (released != NONE)
        release_bytes(tensor, released * dtype.size, end * dtype.size);
}

uint32_t stored_crc32(const StoredTensor *tensor, uint32_t crc)
{
    for (size_t at = 0, end; at < tensor->size; at = end) {
        end = (size_t)min_i64((int64_t)at + CHUNK_BYTES, (int64_t)tensor->size);
        crc = libdeflate_crc32(crc, tensor->bytes + at, end - at);
        release_bytes(tensor, at, end);
    }
    return crc;
}

void stored_copy(const StoredTensor *tensor, void *destination)
{
    for (size_t at = 0, end; at < tensor->size; at = end) {
        end = (size_t)min_i64((int64_t)at + CHUNK_BYTES, (int64_t)tensor->size);
        memcpy((uint8_t *)destination + at, tensor->bytes + at, end - at);
        release_bytes(tensor, at, end);
    }
}

int64_t stored_scan(const StoredTensor *tensor, uint64_t *digest)
{
    Dtype dtype = find_dtype(tensor->dtype);
    uint32_t crc = libdeflate_crc32(0, dtype.name, strlen(dtype.name));
    int64_t found = NONE;
    for (size_t at = 0, end; at < tensor->size; at = end) {
        end = (size_t)min_i64((int64_t)at + CHUNK_BYTES, (int64_t)tensor->size);
        if (digest)
            crc = libdeflate_crc32(crc, tensor->bytes + at, end - at);
        if (dtype.is_float && found == NONE) {
            Scalars chunk = {dtype.type, tensor->bytes + at};
            int64_t wrong = scalars_find_not_finite(chunk, (int64_t)(end - at) / dtype.size);
            found = wrong == NONE ? NONE : (int64_t)at / dtype.size + wrong;
        }
        release_bytes(tensor, at, end);
    }
    if (digest)
        *digest = random_key(crc, tensor->name);
    return found;
}
