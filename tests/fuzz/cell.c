#include "tests/fuzz/cell.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sanitizer.h"
#include "tests/fuzz/targets.h"

enum { GAP_BYTE = 0xA5 };

bool cells_have_walls;

static size_t page_size(void)
{
    return (size_t)getpagesize();
}

/* A page on either side, and the pages between, in which the buffer lies as late as it can. */
static size_t block_size(size_t bytes)
{
    return (size_t)round_up((int64_t)bytes, (int64_t)page_size()) + 2 * page_size();
}

static uint8_t *block_of(Cell cell)
{
    return cpu_backend.host_address((Region){cell.region.memory, 0});
}

static size_t wall_size(void)
{
    return cells_have_walls ? page_size() : 0;
}

Cell cell_open(Context *context, size_t bytes)
{
    Error error;
    size_t size = block_size(bytes), wall = wall_size();
    size_t start = size - page_size() - (size_t)round_up((int64_t)bytes, BUFFER_ALIGNMENT);
    Cell cell = {{cpu_backend.allocate(context, size, &error), start}, bytes};
    REQUIRE(cell.region.memory, &error);
    uint8_t *block = block_of(cell);
    memset(block + wall, GAP_BYTE, start - wall);
    memset(block + start + bytes, GAP_BYTE, size - wall - start - bytes);
    forbid_memory(block, size);
    permit_memory(block + start, bytes);
    REQUIRE(!mprotect(block, wall, PROT_NONE) && !mprotect(block + size - wall, wall, PROT_NONE), NULL);
    return cell;
}

static bool is_untouched(const uint8_t *gap, size_t size)
{
    return !size || (*gap == GAP_BYTE && !memcmp(gap, gap + 1, size - 1));
}

void cell_close(Cell cell)
{
    uint8_t *block = block_of(cell);
    size_t size = block_size(cell.bytes), wall = wall_size(), end = cell.region.offset + cell.bytes;
    permit_memory(block, size);
    REQUIRE(is_untouched(block + wall, cell.region.offset - wall), NULL);
    REQUIRE(is_untouched(block + end, size - wall - end), NULL);
    cpu_backend.release(NULL, cell.region.memory);
}
