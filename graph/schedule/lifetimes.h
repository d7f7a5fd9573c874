/* Laying buffers out in one block of memory, so that those that are never alive together overlap. */
#pragma once

#include "base/vec.h"

typedef struct {
    size_t bytes;
    int first, last; /* the tasks, in order, from which and to which it is alive; first NONE: never */
    int donor;       /* NONE, or a lifetime whose place this one takes if that ends where this begins */
    size_t offset;   /* the answer, a multiple of 64 */
} Lifetime;

#define UNUSED_LIFETIME ((Lifetime){.first = NONE, .last = NONE, .donor = NONE})

/* Stretches the lifetime to include `task`. */
void lifetime_touch(Lifetime *lifetime, int task);

/* Returns the size of the block. */
size_t lay_out_lifetimes(Lifetime *lifetimes, int count);
