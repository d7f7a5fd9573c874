/* Kernels that treat each element alone: activations, the terms of regression losses, and dropout. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

#define GELU_LINEAR 1.5957691216F /* the approximate GELU is x · logistic(x · (LINEAR + CUBIC · x²)) */
#define GELU_CUBIC 0.0713548163F
#define SQRT_HALF 0.7071067812F
#define NORMAL_PEAK 0.3989422804F

HELPER float logistic(float x)
{
    return 1 / (1 + exp(-x));
}

/* The derivative of x · logistic(u), given u's own. */
HELPER float gated_derivative(float x, float u, float u_derivative)
{
    float gate = logistic(u);
    return gate + gate * (1 - gate) * x * u_derivative;
}

#define BOTH_CASES(op, y, dx)                                                                                \
    case MAP_##op: return y;                                                                                 \
    case MAP_##op##_grad: return dx;

/* `which` is a MAP_* of jobs.h. The activations call a and b by the names x, dy and saved. */
HELPER float formula(int64_t which, float a, float b, float factor, float offset)
{
    float x = a, dy = a, saved = b;
    switch (which) {
        EVERY_ACTIVATION(BOTH_CASES)
    case MAP_SCALE: return a * factor + offset;
    case MAP_GELU_TANH: return a * logistic(a * (GELU_LINEAR + GELU_CUBIC * a * a));
    case MAP_GELU_TANH_GRAD:
        return a * gated_derivative(b, b * (GELU_LINEAR + GELU_CUBIC * b * b),
                                    GELU_LINEAR + 3 * GELU_CUBIC * b * b);
    case MAP_MSE: return (a - b) * (a - b);
    case MAP_L1: return fabs(a - b);
    case MAP_BCE: return (a < 0 ? 0 : a) - a * b + log1p(exp(-fabs(a)));
    case MAP_MSE_GRAD: return factor * 2 * (a - b);
    case MAP_L1_GRAD: return a > b ? factor : a < b ? -factor : 0;
    case MAP_BCE_GRAD: return factor * (logistic(a) - b);
    default: return 0;
    }
}

KERNEL(map, MapJob)
{
    enum { OUT, FIRST, SECOND };
    FOR_EACH (k, job.count) {
        float first = HAS(FIRST) ? FLOATS(FIRST)[k] : 0;
        float second = 0;
        if (HAS(SECOND))
            second = job.has_integer_second ? (float)INTS(SECOND)[k] : FLOATS(SECOND)[k];
        FLOATS(OUT)[k] = formula(job.formula, first, second, (float)job.factor, (float)job.offset);
    }
}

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

KERNEL(dropout, DropoutJob)
{
    enum { Y, X, STEP };
    uint64_t key = random_split(job.key, (uint64_t)*INTS(STEP));
    FOR_EACH (k, job.count) {
        bool is_dropped = random_uniform(key, (uint64_t)(job.first_index + k)) < (float)job.p;
        FLOATS(Y)[k] = is_dropped ? 0 : FLOATS(X)[k] * (float)job.factor;
    }
}
