/* The GGUF container, version 3: typed keys, a table of tensors, then their aligned bytes. */
#pragma once

#include "base/file.h"
#include "graph/shape.h"

#define GGUF_MAGIC "GGUF"

typedef enum {
    GGUF_U32 = 4,
    GGUF_I32 = 5,
    GGUF_F32 = 6,
    GGUF_BOOL = 7,
    GGUF_STRING = 8,
    GGUF_ARRAY = 9,
} GgufType;

/* A zeroed one is empty and ready. */
typedef struct {
    Text keys, tensors;
    uint64_t key_count, tensor_count, tensor_bytes;
} GgufHeader;

void gguf_put_count(GgufHeader *header, const char *key, int64_t count);
void gguf_put_float(GgufHeader *header, const char *key, double number);
void gguf_put_bool(GgufHeader *header, const char *key, bool truth);
void gguf_put_string(GgufHeader *header, const char *key, const char *text);
/* Of a type of four bytes. */
void gguf_put_numbers(GgufHeader *header, const char *key, GgufType type, const void *numbers, int64_t count);
/* A list, whose strings the next calls add. They may hold zeros. */
void gguf_begin_strings(GgufHeader *header, const char *key, int64_t count);
void gguf_add_string(GgufHeader *header, const char *bytes, size_t size);
/* `type` is F32 or F16, and the shape is PyTorch's. */
void gguf_put_tensor(GgufHeader *header, const char *name, Shape shape, ElementType type);

/* The header, and then each tensor in its order. */
bool gguf_write_header(AtomicFile *file, const GgufHeader *header, Error *error);
bool gguf_write_tensor(AtomicFile *file, const void *bytes, size_t size, Error *error);
void gguf_header_free(GgufHeader *header);
