/* Zip archives for tests and fuzz targets. */
#pragma once

#include <libdeflate.h>
#include <string.h>

#include "base/arena.h"
#include "base/text.h"

typedef struct {
    const char *name;
    const void *bytes;
    size_t size;
} ZipMember;

enum { ZIP_STORED = 0, ZIP_DEFLATED = 1, ZIP_64 = 2 };

/* Pairs of a size in bytes and a number. */
#define PUT_FIELDS(text, ...) put_fields(text, (uint64_t[]){__VA_ARGS__, 0})

static inline void put_fields(Text *text, const uint64_t *fields)
{
    for (; *fields; fields += 2)
        text_append(text, &fields[1], *fields);
}

static inline void put_member(Arena *arena, Text *file, Text *directory, ZipMember member, int flags)
{
    const void *packed = member.bytes;
    uint64_t size = member.size, offset = file->size, wide = flags & ZIP_64 ? UINT32_MAX : 0;
    if (flags & ZIP_DEFLATED) {
        struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(1);
        size = libdeflate_deflate_compress_bound(compressor, member.size);
        packed = arena_allocate(arena, size, 1);
        size = libdeflate_deflate_compress(compressor, member.bytes, member.size, (void *)packed, size);
        libdeflate_free_compressor(compressor);
    }
    PUT_FIELDS(file, 4, 0x04034B50);
    PUT_FIELDS(directory, 4, 0x02014B50, 2, 45);
    for (Text *text = file; text; text = text == file ? directory : NULL) {
        PUT_FIELDS(text, 2, 45, 2, 0, 2, flags & ZIP_DEFLATED ? 8 : 0, 4, 0, 4,
                   libdeflate_crc32(0, member.bytes, member.size), 4, size | wide, 4, member.size | wide, 2,
                   strlen(member.name), 2, wide ? 20 : 0);
        if (text == directory)
            PUT_FIELDS(text, 6, 0, 4, 0, 4, offset);
        text_printf(text, "%s", member.name);
        if (wide)
            PUT_FIELDS(text, 2, 1, 2, 16, 8, member.size, 8, size);
    }
    text_append(file, packed, size);
}

/* The archive, unnamed, in the arena. */
static inline ZipMember write_zip(Arena *arena, const ZipMember *members, int count, int flags)
{
    Text file = {0}, directory = {0};
    for (int k = 0; k < count; k++)
        put_member(arena, &file, &directory, members[k], flags);
    uint64_t start = file.size, end = start + directory.size, wide = flags & ZIP_64 ? UINT32_MAX : 0;
    text_append(&file, directory.bytes, directory.size);
    if (wide)
        PUT_FIELDS(&file, 4, 0x06064B50, 8, 44, 2, 45, 2, 45, 8, 0, 8, count, 8, count, 8, directory.size, 8,
                   start, 4, 0x07064B50, 4, 0, 8, end, 4, 1);
    PUT_FIELDS(&file, 4, 0x06054B50, 4, 0, 2, count, 2, count, 4, directory.size, 4, start | wide, 2, 0);
    ZipMember archive = {.bytes = arena_copy(arena, file.bytes, file.size), .size = file.size};
    text_free(&file);
    text_free(&directory);
    return archive;
}
