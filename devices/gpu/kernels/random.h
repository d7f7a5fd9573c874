/* Dropout and uniform noise. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

/* `count` vectors: dropout of x, or else uniform numbers. */
typedef struct {
    int64_t count, first_index;
    int64_t row_size; /* 0, or else the step is followed by a number of rows to add to first_index */
    uint64_t key;
    double p, factor;
} RandomJob;

#ifdef ON_DEVICE

/* These three give the bits of base/random.h, which dropout masks must share on every device. */
HELPER uint64_t random_split(uint64_t key, uint64_t step)
{
    uint64_t bits = key + (step + 1) * 0x9E3779B97F4A7C15UL;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9UL;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBUL;
    return bits ^ (bits >> 31);
}

HELPER uint32_t mix32(uint32_t bits)
{
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6BU;
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U;
    return bits ^ (bits >> 16);
}

HELPER float random_uniform(uint64_t key, uint64_t index)
{
    uint32_t high = (uint32_t)(key >> 32) + (uint32_t)(index >> 32) * 0x9E3779B9U;
    uint32_t bits = mix32(mix32((uint32_t)index ^ (uint32_t)key) + high);
    return (float)(bits >> 8) * 0x1p-24F;
}

#ifdef KERNEL_random
KERNEL(random, RandomJob)
{
    enum { Y, STEP, X };
    uint64_t key = random_split(job.key, (uint64_t)*INTS(STEP));
    int64_t first_index = job.first_index + (job.row_size ? job.row_size * INTS(STEP)[1] : 0);
    FOR_EACH (k, job.count) {
        Vector y = HAS(X) ? load_vector(STORED(X), k * VECTOR) : splat(0);
        FOR_LANES (lane) {
            float u = random_uniform(key, (uint64_t)(first_index + k * VECTOR + lane));
            y.at[lane] = !HAS(X) ? u : u < (float)job.p ? 0 : y.at[lane] * (float)job.factor;
        }
        store_vector(STORED(Y), k * VECTOR, y);
    }
}
#endif

#endif
