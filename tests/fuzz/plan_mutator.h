/* Changes to a packed assignment that leave it well-formed, which few changes of bytes do. */
#pragma once

#include "tests/fuzz/targets.h"

/* In place. Returns the new size, or 0 if the bytes are no assignment or the result would not fit. */
size_t mutate_assignment(uint8_t *bytes, size_t size, size_t capacity, uint64_t seed);
