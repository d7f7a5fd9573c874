/* Counter-based random numbers: a value is a pure function of a key and an index, so it is the same
 * whichever device or thread asks, and in whatever order. Users' seeds depend on these exact bits. */
#pragma once

#include "base/common.h"

typedef uint64_t RandomKey;

/* The SplitMix64 finaliser. */
static inline uint64_t mix64(uint64_t bits)
{
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
}

/* The MurmurHash3 finaliser. */
static inline uint32_t mix32(uint32_t bits)
{
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6BU;
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U;
    return bits ^ (bits >> 16);
}

/* An independent stream for each `counter`: a step, an epoch, a sample. */
static inline RandomKey random_split(RandomKey key, uint64_t counter)
{
    return mix64(key + (counter + 1) * 0x9E3779B97F4A7C15U);
}

/* In 32-bit arithmetic, so that loops over it vectorise and GPUs are fast at it. */
static inline uint32_t random_bits(RandomKey key, uint64_t index)
{
    uint32_t high = (uint32_t)(key >> 32) + (uint32_t)(index >> 32) * 0x9E3779B9U;
    return mix32(mix32((uint32_t)index ^ (uint32_t)key) + high);
}

/* In [0, 1), in steps of 2^-24. */
static inline float random_uniform(RandomKey key, uint64_t index)
{
    return (float)(int32_t)(random_bits(key, index) >> 8) * 0x1p-24F;
}

/* The stream for one purpose, such as a parameter's name, under a seed. */
RandomKey random_key(uint64_t seed, const char *purpose);

/* In [0, bound), for bound > 0. */
uint64_t random_below(RandomKey key, uint64_t index, uint64_t bound);

/* Mean 0, deviation 1. */
float random_normal(RandomKey key, uint64_t index);

/* Not cryptographic. */
uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size);
