#include "tests/fuzz/guarded_buffer.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sanitizer.h"
#include "tests/fuzz/targets.h"

enum { GAP_BYTE = 0xA5 };

bool uses_guard_pages;

static size_t page_size(void)
{
    return (size_t)getpagesize();
}

/* A page on either side, and the pages between, in which the buffer lies as late as it can. */
static size_t block_size(size_t bytes)
{
    return (size_t)round_up((int64_t)bytes, (int64_t)page_size()) + 2 * page_size();
}

static uint8_t *block_of(GuardedBuffer guarded)
{
    return cpu_backend.host_address((Region){guarded.region.memory, 0});
}

static size_t guard_size(void)
{
    return uses_guard_pages ? page_size() : 0;
}

GuardedBuffer guarded_buffer_open(Context *context, size_t bytes)
{
    Error error;
    size_t size = block_size(bytes), guard = guard_size();
    size_t start = size - page_size() - (size_t)round_up((int64_t)bytes, BUFFER_ALIGNMENT);
    GuardedBuffer guarded = {{cpu_backend.allocate(context, size, &error), start}, bytes};
    REQUIRE(guarded.region.memory, &error);
    uint8_t *block = block_of(guarded);
    memset(block + guard, GAP_BYTE, start - guard);
    memset(block + start + bytes, GAP_BYTE, size - guard - start - bytes);
    forbid_memory(block, size);
    permit_memory(block + start, bytes);
    REQUIRE(!mprotect(block, guard, PROT_NONE) && !mprotect(block + size - guard, guard, PROT_NONE), NULL);
    return guarded;
}

static bool is_untouched(const uint8_t *gap, size_t size)
{
    return !size || (*gap == GAP_BYTE && !memcmp(gap, gap + 1, size - 1));
}

void guarded_buffer_close(GuardedBuffer guarded)
{
    uint8_t *block = block_of(guarded);
    size_t size = block_size(guarded.bytes), guard = guard_size(),
           end = guarded.region.offset + guarded.bytes;
    permit_memory(block, size);
    REQUIRE(is_untouched(block + guard, guarded.region.offset - guard), NULL);
    REQUIRE(is_untouched(block + end, size - guard - end), NULL);
    cpu_backend.release(NULL, guarded.region.memory);
}
