/* Bin packing: which texts share a window. */
#pragma once

#include "base/common.h"

/* Best-fit decreasing, in O(n log n); it never needs more than 11/9 of the fewest windows, plus one. Each
 * length is from 1 to `window`. Gives each text's window, and returns how many there are. Windows are
 * numbered in the order of their first texts. */
int64_t pack_texts(const int32_t *lengths, int64_t count, int64_t window, int64_t *window_of);
