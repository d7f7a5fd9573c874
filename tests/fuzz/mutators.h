/* Changes that leave an input well-formed, which few changes of bytes do. Both work in place, and return the
 * new size: 0 if the input has nothing for them to change, or the result would not fit. */
#pragma once

#include "tests/fuzz/targets.h"

/* One number in a text, in one place or wherever it stands. */
size_t mutate_number(uint8_t *bytes, size_t size, size_t capacity, uint64_t seed);

/* A size, attribute, op or index in a packed assignment. */
size_t mutate_assignment(uint8_t *bytes, size_t size, size_t capacity, uint64_t seed);
