/* bf16, for isa_avx512_bf16.c, which includes this first. Loading and storing follow the pointer's type, so
 * the loops over images compile unchanged, and still do all their arithmetic in floats. */
#pragma once

#include "devices/cpu/loops/vector.h"

INLINE Floats widen_pixels(__m256i bits)
{
    return (Floats)_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits), 16);
}

INLINE __mmask16 pixel_mask(int64_t count)
{
    return count >= LANES ? 0xFFFF : (1U << count) - 1;
}

INLINE Floats load_pixels(const Pixel *from)
{
    return widen_pixels(_mm256_loadu_si256((const __m256i *)from));
}

INLINE void store_pixels(Pixel *to, Floats value)
{
    _mm256_storeu_si256((__m256i *)to, (__m256i)_mm512_cvtneps_pbh(value));
}

INLINE Floats load_some_pixels(const Pixel *from, int64_t count)
{
    return widen_pixels(_mm256_maskz_loadu_epi16(pixel_mask(count), from));
}

INLINE void store_some_pixels(Pixel *to, Floats value, int64_t count)
{
    _mm256_mask_storeu_epi16(to, pixel_mask(count), (__m256i)_mm512_cvtneps_pbh(value));
}

INLINE Floats load_pixels_ahead(const Pixel *from, int64_t ahead)
{
    prefetch(from + ahead);
    return load_pixels(from);
}

#define BY_TYPE(pointer, bf16, fp32) _Generic(*(pointer), Pixel : (bf16), default : (fp32))
#define load(from) BY_TYPE(from, load_pixels, load)(from)
#define load_ahead(from, ahead) BY_TYPE(from, load_pixels_ahead, load_ahead)(from, ahead)
#define load_some(from, count) BY_TYPE(from, load_some_pixels, load_some)(from, count)
#define store(to, value) BY_TYPE(to, store_pixels, store)(to, value)
#define store_some(to, value, count) BY_TYPE(to, store_some_pixels, store_some)(to, value, count)
