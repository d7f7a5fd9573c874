/* Reading a weight in the type that it is stored in: f32, bf16 or f16. Widening is exact. A loop that is
 * inlined with a constant type has no branch on it. */
#pragma once

#include "devices/cpu/loops/vector.h"

typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));

INLINE const void *element_at(const void *elements, ElementType type, int64_t index)
{
    return (const char *)elements + index * (type == TYPE_F32 ? 4 : 2);
}

INLINE Floats widen_bf16(Halves bits)
{
#if defined(__AVX512F__)
    return (Floats)((Words)_mm512_cvtepu16_epi32((__m256i)bits) << 16);
#elif defined(__AVX2__)
    return (Floats)((Words)_mm256_cvtepu16_epi32((__m128i)bits) << 16);
#else
    return (Floats)(__builtin_convertvector(bits, Words) << 16);
#endif
}

INLINE Floats widen_f16(Halves bits)
{
#if defined(__AVX512F__)
    return _mm512_cvtph_ps((__m256i)bits);
#elif defined(__AVX2__)
    return _mm256_cvtph_ps((__m128i)bits);
#else
    /* Never goes through a subnormal float, which the thread flushes to zero. */
    Ints half = __builtin_convertvector(bits, Ints), magnitude = half & 0x7FFF;
    Ints exponent_shift = (127 - 15) + ((magnitude >= 0x7C00) & (127 - 15));
    Floats value = choose(magnitude < 0x400, __builtin_convertvector(magnitude, Floats) * 0x1p-24F,
                          (Floats)((magnitude << 13) + (exponent_shift << 23)));
    return (Floats)((Words)value | (Words)(half & 0x8000) << 16);
#endif
}

/* As load_some, from element `index` on. */
INLINE Floats load_stored(const void *elements, ElementType type, int64_t index, int64_t count)
{
    const void *from = element_at(elements, type, index);
    if (type == TYPE_F32)
        return load_some(from, count);
    Halves bits = {0};
    if (count >= LANES) {
        memcpy(&bits, from, sizeof bits);
    } else {
#if defined(__AVX512F__)
        bits = (Halves)_mm256_maskz_loadu_epi16((1U << count) - 1, from);
#else
        for (int lane = 0; lane < count; lane++)
            bits[lane] = ((const uint16_t *)from)[lane];
#endif
    }
    return type == TYPE_BF16 ? widen_bf16(bits) : widen_f16(bits);
}

/* Calls `function` with the type as a constant, before its other arguments. */
#define WITH_STORED_TYPE(function, type, ...)                                                                \
    ((type) == TYPE_F32    ? function(TYPE_F32, __VA_ARGS__)                                                 \
     : (type) == TYPE_BF16 ? function(TYPE_BF16, __VA_ARGS__)                                                \
                           : function(TYPE_F16, __VA_ARGS__))

INLINE void widen_elements(ElementType type, float *to, const void *from, int64_t count)
{
    for (int64_t at = 0; at < count; at += LANES)
        store_some(to + at, load_stored(from, type, at, count - at), count - at);
}

INLINE void widen(ElementType type, float *to, const void *from, int64_t count)
{
    WITH_STORED_TYPE(widen_elements, type, to, from, count);
}
