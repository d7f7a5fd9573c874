#include "formats/gguf/file.h"

#include <string.h>

enum { VERSION = 3, ALIGNMENT = 32, TENSOR_F32 = 0, TENSOR_F16 = 1 };

static void append_u32(Text *text, uint32_t number)
{
    text_append(text, &number, sizeof number);
}

static void append_u64(Text *text, uint64_t number)
{
    text_append(text, &number, sizeof number);
}

static void append_string(Text *text, const char *string)
{
    append_u64(text, strlen(string));
    text_append(text, string, strlen(string));
}

/* Returns where its value goes. */
static Text *put_key(GgufHeader *header, const char *key, GgufType type)
{
    header->key_count++;
    append_string(&header->keys, key);
    append_u32(&header->keys, type);
    return &header->keys;
}

static Text *put_array(GgufHeader *header, const char *key, GgufType type, int64_t count)
{
    append_u32(put_key(header, key, GGUF_ARRAY), type);
    append_u64(&header->keys, (uint64_t)count);
    return &header->keys;
}

void gguf_put_count(GgufHeader *header, const char *key, int64_t count)
{
    append_u32(put_key(header, key, GGUF_U32), (uint32_t)count);
}

void gguf_put_float(GgufHeader *header, const char *key, double number)
{
    text_append(put_key(header, key, GGUF_F32), &(float){(float)number}, sizeof(float));
}

void gguf_put_bool(GgufHeader *header, const char *key, bool truth)
{
    text_append(put_key(header, key, GGUF_BOOL), &(uint8_t){truth}, 1);
}

void gguf_put_string(GgufHeader *header, const char *key, const char *text)
{
    append_string(put_key(header, key, GGUF_STRING), text);
}

void gguf_put_numbers(GgufHeader *header, const char *key, GgufType type, const void *numbers, int64_t count)
{
    text_append(put_array(header, key, type, count), numbers, (size_t)count * sizeof(uint32_t));
}

void gguf_begin_strings(GgufHeader *header, const char *key, int64_t count)
{
    put_array(header, key, GGUF_STRING, count);
}

void gguf_add_string(GgufHeader *header, const char *bytes, size_t size)
{
    append_u64(&header->keys, size);
    text_append(&header->keys, bytes, size);
}

void gguf_put_tensor(GgufHeader *header, const char *name, Shape shape, ElementType type)
{
    header->tensor_count++;
    append_string(&header->tensors, name);
    append_u32(&header->tensors, (uint32_t)shape.rank);
    for (int dim = shape.rank - 1; dim >= 0; dim--)
        append_u64(&header->tensors, (uint64_t)shape.dims[dim]);
    append_u32(&header->tensors, type == TYPE_F16 ? TENSOR_F16 : TENSOR_F32);
    append_u64(&header->tensors, header->tensor_bytes);
    header->tensor_bytes += (uint64_t)round_up(shape_elements(shape) * (int64_t)type_size(type), ALIGNMENT);
}

bool gguf_write_tensor(AtomicFile *file, const void *bytes, size_t size, Error *error)
{
    static const uint8_t zeros[ALIGNMENT];
    return atomic_write(file, bytes, size, error) &&
           atomic_write(file, zeros, (size_t)round_up((int64_t)size, ALIGNMENT) - size, error);
}

bool gguf_write_header(AtomicFile *file, const GgufHeader *header, Error *error)
{
    Text all = {0};
    text_append(&all, GGUF_MAGIC, strlen(GGUF_MAGIC));
    append_u32(&all, VERSION);
    append_u64(&all, header->tensor_count);
    append_u64(&all, header->key_count);
    text_append(&all, header->keys.bytes, header->keys.size);
    text_append(&all, header->tensors.bytes, header->tensors.size);
    bool ok = gguf_write_tensor(file, all.bytes, all.size, error); /* it is padded as they are */
    text_free(&all);
    return ok;
}

void gguf_header_free(GgufHeader *header)
{
    text_free(&header->keys);
    text_free(&header->tensors);
}
