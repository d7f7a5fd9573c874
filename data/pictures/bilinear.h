/* Bilinear interpolation, an axis at a time. */
#pragma once

#include <math.h>

#include "base/common.h"

/* The two source pixels that an output pixel lies between, and the second one's weight. */
typedef struct {
    int32_t before, after;
    float weight;
} Tap;

/* Pixels are squares whose centres are matched, as with align_corners=False. */
static inline Tap tap_at(int64_t index, int64_t from_size, int64_t to_size)
{
    double position = fmax(((double)index + 0.5) * (double)from_size / (double)to_size - 0.5, 0);
    int32_t before = (int32_t)position;
    return (Tap){before, (int32_t)min_i64(before + 1, from_size - 1), (float)(position - before)};
}

static inline float blend(float before, float after, float weight)
{
    return before * (1 - weight) + after * weight;
}
