/* Pseudorandom permutations that take no memory: any position is computed by itself. */
#pragma once

#include "base/random.h"

/* For each key, a bijection from 0 … count-1 to itself. Users' seeds depend on these exact values. */
int64_t permuted_index(RandomKey key, int64_t index, int64_t count);
