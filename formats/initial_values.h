/* Drawing a tensor's first values. Users' seeds depend on these exact bits. */
#pragma once

#include "base/random.h"
#include "graph/net.h"

/* Element k is a pure function of `init`, `key` and k. Several threads may draw at once. */
void draw_initial_values(Init init, RandomKey key, int64_t count, float *destination);
