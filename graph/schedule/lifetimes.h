/* Static memory planning: gives buffers offsets in one block, so that those that are never live together may
 * overlap. It replays the program against a best-fit allocator that coalesces free gaps. */
#pragma once

#include "base/vec.h"

typedef struct {
    size_t bytes;
    int first, last; /* the tasks, in order, from which and to which it is alive; first NONE: never */
    int donor;       /* for in-place reuse: NONE, or one whose memory it takes if that ends where it begins */
    size_t offset;   /* the answer, a multiple of 64 */
    /* 0, or a number that it shares with one other of its size. The two get one offset, and between them only
     * others of that size use it. */
    int pair;
} Lifetime;

#define UNUSED_LIFETIME ((Lifetime){.first = NONE, .last = NONE, .donor = NONE})

/* Stretches the lifetime to include `task`. */
void lifetime_touch(Lifetime *lifetime, int task);

/* Returns the size of the block. */
size_t lay_out_lifetimes(Lifetime *lifetimes, int count);

typedef struct {
    size_t most_bytes; /* of a block: a multiple of the alignment, and no less than any buffer */
    size_t alignment;  /* of all but small buffers: a multiple of 64 */
} BlockLimits;

#define ONE_BLOCK ((BlockLimits){(size_t)1 << 62, 64})

/* The same for several blocks, of which number k starts at offset k * most_bytes. No buffer straddles two. */
size_t lay_out_in_blocks(Lifetime *lifetimes, int count, BlockLimits limits);
