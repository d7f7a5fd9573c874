/* The writing half of formats/safetensors.h. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "formats/safetensors.h"

enum { LENGTH_SIZE = sizeof(uint64_t), HEADER_ALIGNMENT = 8 };

static Json *describe_metadata(const Json *metadata)
{
    Json *strings = json_new_object();
    json_put(strings, "format", json_new_text("pt"));
    for (const char *key = json_next_key(metadata, NULL); key; key = json_next_key(metadata, key)) {
        const Json *value = json_member(metadata, key);
        Text text = {0};
        if (!json_as_text(value))
            json_write(&text, value, JSON_EXACT_DIGITS);
        json_put(strings, key, json_new_text(text.size ? text.bytes : json_as_text(value)));
        text_free(&text);
    }
    return strings;
}

static Json *list_of(const int64_t *numbers, int count)
{
    Json *list = json_new_array();
    for (int k = 0; k < count; k++)
        json_push(list, json_new_int(numbers[k]));
    return list;
}

static const char *dtype_of(const NamedTensor *tensor)
{
    return tensor->dtype ? tensor->dtype : "F32";
}

static int64_t bytes_of(const NamedTensor *tensor)
{
    return shape_elements(tensor->shape) * dtype_size(dtype_of(tensor));
}

/* With its length before it, and padded so that the tensors are aligned for those who map them. */
Text safetensors_header(const NamedTensor *tensors, int count, const Json *metadata)
{
    Json *header = json_new_object();
    json_put(header, METADATA_KEY, describe_metadata(metadata));
    int64_t offset = 0;
    for (int k = 0; k < count; k++) {
        Json *entry = json_put(header, tensors[k].name, json_new_object());
        json_put(entry, "dtype", json_new_text(dtype_of(&tensors[k])));
        json_put(entry, "shape", list_of(tensors[k].shape.dims, tensors[k].shape.rank));
        json_put(entry, "data_offsets", list_of((int64_t[]){offset, offset + bytes_of(&tensors[k])}, 2));
        offset += bytes_of(&tensors[k]);
    }
    Text text = {0};
    uint64_t length = 0;
    text_append(&text, &length, LENGTH_SIZE);
    json_write(&text, header, JSON_EXACT_DIGITS);
    json_free(header);
    while (text.size % HEADER_ALIGNMENT)
        text_append(&text, " ", 1);
    length = text.size - LENGTH_SIZE;
    memcpy(text.bytes, &length, LENGTH_SIZE);
    return text;
}

bool safetensors_check_names(const char *path, const NamedTensor *tensors, int count, Error *error)
{
    for (int k = 0; k < count; k++)
        if (!strcmp(tensors[k].name, METADATA_KEY))
            return fail(error, STATUS_FILE,
                        "cannot write %s: the format reserves the name '%s'; rename the node", path,
                        METADATA_KEY);
    return true;
}

bool chunk_next(ChunkReader *reader)
{
    const NamedTensor *tensor = reader->tensor;
    reader->first += reader->count;
    reader->count = shape_elements(tensor->shape) - reader->first;
    if (!reader->count || reader->has_failed)
        return false;
    if (tensor->values) {
        reader->values = tensor->values;
        return true;
    }
    reader->count = min_i64(reader->count, TENSOR_CHUNK);
    if (!reader->buffer)
        reader->values = reader->buffer = allocate((size_t)reader->count, sizeof(float));
    reader->has_failed =
        !read_all_at(tensor->file.descriptor, reader->buffer, (size_t)reader->count * sizeof(float),
                     tensor->file.offset + reader->first * (int64_t)sizeof(float));
    return !reader->has_failed ||
           fail(reader->error, STATUS_FILE, "cannot read %s: %s", tensor->file.path, strerror(errno));
}

bool chunks_end(ChunkReader *reader)
{
    free(reader->buffer);
    reader->buffer = NULL;
    return !reader->has_failed;
}

static bool write_tensor(AtomicFile *file, const NamedTensor *tensor, Error *error)
{
    ChunkReader reader = {tensor, .error = error};
    bool ok = true;
    while (ok && chunk_next(&reader))
        ok = atomic_write(file, reader.values, (size_t)reader.count * sizeof(float), error);
    return chunks_end(&reader) && ok;
}

bool safetensors_write_with_header(const char *path, Text header, const NamedTensor *tensors, int count,
                                   Error *error)
{
    if (!safetensors_check_names(path, tensors, count, error))
        return false;
    AtomicFile *file = atomic_open(path, error);
    bool ok = file && atomic_write(file, header.bytes, header.size, error);
    for (int k = 0; ok && k < count; k++)
        ok = write_tensor(file, &tensors[k], error);
    if (ok)
        return atomic_commit(file, error);
    atomic_abandon(file);
    return false;
}

bool safetensors_write(const char *path, const NamedTensor *tensors, int count, const Json *metadata,
                       Error *error)
{
    Text header = safetensors_header(tensors, count, metadata);
    bool ok = safetensors_write_with_header(path, header, tensors, count, error);
    text_free(&header);
    return ok;
}
