/* Scatter and gather over a transfer's parts. */
#include <string.h>

#include "rpc/link/state.h"

static size_t contiguous_size(const IovCursor *cursor, size_t wanted)
{
    size_t rest = cursor->part->size - cursor->offset;
    return rest < wanted ? rest : wanted;
}

static void *address_of(const IovCursor *cursor)
{
    return (char *)cursor->part->address + cursor->offset;
}

void cursor_advance(IovCursor *cursor, size_t size)
{
    cursor->left -= size;
    cursor->offset += size;
    while (cursor->part && cursor->left && cursor->offset >= cursor->part->size) {
        cursor->offset -= cursor->part->size;
        cursor->part++;
    }
}

IovCursor cursor_at(const Bytes *parts, size_t offset, size_t size)
{
    IovCursor cursor = {parts, 0, offset + size};
    cursor_advance(&cursor, offset);
    return cursor;
}

void cursor_read(IovCursor *cursor, void *destination, size_t size)
{
    for (size_t done = 0, step; done < size; done += step) {
        step = contiguous_size(cursor, size - done);
        memcpy((char *)destination + done, address_of(cursor), step);
        cursor_advance(cursor, step);
    }
}

void cursor_write(IovCursor *cursor, const void *source, size_t size)
{
    for (size_t done = 0, step; done < size; done += step) {
        step = contiguous_size(cursor, size - done);
        memcpy(address_of(cursor), (const char *)source + done, step);
        cursor_advance(cursor, step);
    }
}

size_t cursor_list(IovCursor cursor, nng_iov *iovs, unsigned *count, unsigned most)
{
    size_t wanted = cursor.left;
    while (cursor.left && *count < most) {
        size_t size = contiguous_size(&cursor, cursor.left);
        iovs[(*count)++] = (nng_iov){address_of(&cursor), size};
        cursor_advance(&cursor, size);
    }
    return wanted - cursor.left;
}
