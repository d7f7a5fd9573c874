#include "data/gzip.h"

#include <libdeflate.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/machine.h"

enum { SMALLEST_BUFFER = 1 << 16, TRUSTED_RATIO = 64 };

typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
} Unpacked;

static bool starts_member(const uint8_t *bytes, size_t size)
{
    return size >= 2 && bytes[0] == 0x1F && bytes[1] == 0x8B;
}

/* The last four bytes hold the last member's size, modulo 2^32; in a file that is cut short, anything. */
static size_t likely_size(FileContent packed)
{
    uint32_t stated = 0;
    if (packed.size >= sizeof stated)
        memcpy(&stated, packed.bytes + packed.size - sizeof stated, sizeof stated);
    return max_i64(min_i64(stated, TRUSTED_RATIO * packed.size), packed.size + SMALLEST_BUFFER);
}

static bool grow(Unpacked *unpacked, size_t wanted, size_t limit, const char *path, Error *error)
{
    size_t capacity = min_i64(wanted, limit);
    uint8_t *bytes = capacity > unpacked->capacity ? realloc(unpacked->bytes, capacity) : NULL;
    if (!bytes)
        return fail(error, STATUS_DEVICE,
                    "%s does not fit in memory when unpacked; gunzip it, since plain files are read in place",
                    path);
    /* Shuffled rows each lie on another page. A refusal costs only speed. */
    size_t lead = -(uintptr_t)bytes % (size_t)getpagesize();
    if (capacity > lead)
        (void)madvise(bytes + lead, capacity - lead, MADV_HUGEPAGE);
    unpacked->bytes = bytes;
    unpacked->capacity = capacity;
    return true;
}

static bool unpack_members(struct libdeflate_decompressor *decompressor, FileContent packed, const char *path,
                           Unpacked *unpacked, Error *error)
{
    size_t limit = machine_free_memory(), at = 0;
    if (!grow(unpacked, likely_size(packed), limit, path, error))
        return false;
    while (at < packed.size) {
        size_t used, made;
        enum libdeflate_result result = libdeflate_gzip_decompress_ex(
            decompressor, packed.bytes + at, packed.size - at, unpacked->bytes + unpacked->size,
            unpacked->capacity - unpacked->size, &used, &made);
        if (result == LIBDEFLATE_INSUFFICIENT_SPACE) {
            if (!grow(unpacked, 2 * unpacked->capacity, limit, path, error))
                return false;
            continue;
        }
        if (result != LIBDEFLATE_SUCCESS)
            return fail(error, STATUS_FILE,
                        "%s is a gzip file that is cut short or damaged; download or copy it again", path);
        unpacked->size += made;
        at += used;
        /* As gzip does, allow the zeros that archivers pad with. */
        while (at < packed.size && !packed.bytes[at])
            at++;
    }
    return true;
}

bool file_read_unpacked(const char *path, FileContent *content, Error *error)
{
    if (!file_read(path, SIZE_MAX, content, error))
        return false;
    if (!starts_member(content->bytes, content->size))
        return true;

    Unpacked unpacked = {0};
    struct libdeflate_decompressor *decompressor = libdeflate_alloc_decompressor();
    bool ok = decompressor ? unpack_members(decompressor, *content, path, &unpacked, error)
                           : fail(error, STATUS_DEVICE, "no memory is left to unpack %s", path);
    libdeflate_free_decompressor(decompressor);
    ok = file_check_unchanged(*content, error) && ok;
    file_release(content);
    if (ok)
        *content = (FileContent){.bytes = unpacked.bytes, .size = unpacked.size};
    else
        free(unpacked.bytes);
    return ok;
}
