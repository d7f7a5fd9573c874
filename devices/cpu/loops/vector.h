/* The widest vector that the including file is compiled for. All that differs between instruction sets
 * is here. */
#pragma once

#include <math.h>
#include <string.h>

#include "devices/cpu/jobs.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define LANES 16L
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif defined(__AVX2__)
#define LANES 8L
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#else
#define LANES 4L
#define LANE_NUMBERS 0, 1, 2, 3
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

#define INLINE static inline __attribute__((always_inline))
/* Given a count, clang unrolls before it inlines and knows the bounds, and the sums then stay in memory. */
#if defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint8_t Bytes __attribute__((vector_size(LANES)));
/* Two registers wide, so it is never passed by value. */
typedef double Doubles __attribute__((vector_size(8 * LANES), aligned(8)));
typedef float UnalignedFloats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define TO_DOUBLES(floats) __builtin_convertvector(floats, Doubles)
#define TO_FLOATS(doubles) __builtin_convertvector(doubles, Floats)

/* The result of comparing vectors: each lane is 0 or -1. */
typedef Ints Mask;

INLINE Floats splat(float value)
{
    return value - (Floats){0};
}

INLINE Floats load(const float *from)
{
    return *(const UnalignedFloats *)from;
}

INLINE void store(float *to, Floats value)
{
    *(UnalignedFloats *)to = value;
}

/* Prefetches into L2. Any address will do. */
INLINE void prefetch(const void *address)
{
    __builtin_prefetch(address, 0, 2);
}

/* A load that also prefetches `ahead` floats further on. */
INLINE Floats load_ahead(const float *from, int64_t ahead)
{
    prefetch(from + ahead);
    return load(from);
}

INLINE Mask first_lanes(int64_t count)
{
    return (Ints){LANE_NUMBERS} < (int32_t)min_i64(count, LANES);
}

INLINE Floats choose(Mask mask, Floats yes, Floats no)
{
    return (Floats)(((Ints)yes & mask) | ((Ints)no & ~mask));
}

/* Zeroes the other lanes. */
INLINE Floats keep(Mask mask, Floats value)
{
    return (Floats)((Ints)value & mask);
}

/* These two touch at most `count` floats, which is at least 1. The other lanes load as 0. */
INLINE Floats load_some(const float *from, int64_t count)
{
    if (count >= LANES)
        return load(from);
#if defined(__AVX512F__)
    return _mm512_maskz_loadu_ps((1U << count) - 1, from);
#elif defined(__AVX2__)
    return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
#else
    return (Floats){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

INLINE void store_some(float *to, Floats value, int64_t count)
{
    if (count >= LANES) {
        store(to, value);
        return;
    }
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, (1U << count) - 1, value);
#elif defined(__AVX2__)
    _mm256_maskstore_ps(to, (__m256i)first_lanes(count), value);
#else
    memcpy(to, &value, (size_t)count * sizeof(float));
#endif
}

INLINE Floats load_strided(const float *from, int64_t stride, int64_t count)
{
    if (stride == 1)
        return load_some(from, count);
    if (stride == 0)
        return splat(*from);
    Floats value = {0};
    for (int lane = 0; lane < min_i64(count, LANES); lane++)
        value[lane] = from[lane * stride];
    return value;
}

INLINE void store_strided(float *to, int64_t stride, Floats value, int64_t count)
{
    if (stride == 1) {
        store_some(to, value, count);
        return;
    }
    for (int lane = 0; lane < min_i64(count, LANES); lane++)
        to[lane * stride] = value[lane];
}

/* The ReLU mask: the lanes that are above 0, or NaN, where a ReLU lets the gradient pass. */
INLINE LaneBits relu_mask_of(Floats value)
{
#if defined(__AVX512F__)
    return _mm512_cmp_ps_mask(value, splat(0), _CMP_NLE_UQ);
#elif defined(__AVX2__)
    return _mm256_movemask_ps((Floats) ~(value <= 0));
#else
    Ints bits = ~(value <= 0) & (Ints){1, 2, 4, 8};
    return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

INLINE Floats keep_lanes(LaneBits bits, Floats value)
{
#if defined(__AVX512F__)
    return _mm512_maskz_mov_ps(bits, value);
#else
    return keep((bits & (1 << (Ints){LANE_NUMBERS})) != 0, value);
#endif
}

/* The maximum of the two. A NaN in `value` stays. */
INLINE Floats at_least(Floats bound, Floats value)
{
#if defined(__AVX512F__)
    return _mm512_max_ps(bound, value);
#elif defined(__AVX2__)
    return _mm256_max_ps(bound, value);
#else
    return choose(bound > value, bound, value);
#endif
}

/* The minimum, likewise. */
INLINE Floats at_most(Floats bound, Floats value)
{
#if defined(__AVX512F__)
    return _mm512_min_ps(bound, value);
#elif defined(__AVX2__)
    return _mm256_min_ps(bound, value);
#else
    return choose(bound < value, bound, value);
#endif
}

/* Hides a product from the compiler, which could otherwise contract it with a sum. */
INLINE Floats rounded(Floats product)
{
#if defined(__x86_64__)
    __asm__("" : "+v"(product));
#elif defined(__aarch64__)
    __asm__("" : "+w"(product));
#else
    __asm__("" : "+m"(product));
#endif
    return product;
}

/* Adding this rounds a float to an integer, and leaves that in the low bits. */
#define ROUNDER 0x1.8p23F

/* value · 2^exponent, for a whole exponent of at most 250 either way. */
INLINE Floats times_power_of_two(Floats value, Floats exponent)
{
#if defined(__AVX512F__)
    return _mm512_scalef_ps(value, exponent);
#else
    /* In two steps, so that the result itself overflows or vanishes. */
    Words biased = (Words)(exponent + (ROUNDER + 2 * 127)), half = biased >> 1;
    return value * (Floats)(half << 23) * (Floats)((biased - half) << 23);
#endif
}

/* a / b, given 1 / b, which must not have vanished. AVX-512 divides slowly, so it corrects the product by its
 * remainder, after Markstein. That rounds as a division does. */
INLINE Floats quotient(Floats a, Floats b, Floats reciprocal)
{
#if defined(__AVX512F__)
    enum { NOT_FINITE_OR_ZERO = 0xBF };
    Floats product = a * reciprocal, rest = _mm512_fnmadd_ps(product, b, a);
    return _mm512_mask3_fmadd_ps(rest, reciprocal, product,
                                 ~_mm512_fpclass_ps_mask(rest, NOT_FINITE_OR_ZERO));
#else
    (void)reciprocal;
    return a / b;
#endif
}

INLINE bool any_lane(Mask mask)
{
    return relu_mask_of(keep(mask, splat(1))) != 0;
}

INLINE Floats round_down(Floats value)
{
#if defined(__AVX512F__)
    return _mm512_floor_ps(value);
#elif defined(__AVX2__)
    return _mm256_floor_ps(value);
#else
    Mask has_fraction = (value > -0x1p23F) & (value < 0x1p23F) & (value != 0);
    Floats cut = __builtin_convertvector(__builtin_convertvector(keep(has_fraction, value), Ints), Floats);
    return choose(has_fraction, cut - keep(cut > value, splat(1)), value);
#endif
}

INLINE Floats square_root(Floats value)
{
#if defined(__AVX512F__)
    return _mm512_sqrt_ps(value);
#elif defined(__AVX2__)
    return _mm256_sqrt_ps(value);
#else
    return (Floats){sqrtf(value[0]), sqrtf(value[1]), sqrtf(value[2]), sqrtf(value[3])};
#endif
}

INLINE Ints load_bytes(const uint8_t *from)
{
#if defined(__AVX512F__)
    return (Ints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from));
#elif defined(__AVX2__)
    return (Ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from));
#else
    return (Ints){from[0], from[1], from[2], from[3]};
#endif
}

INLINE void store_bytes(uint8_t *to, Ints value)
{
    Bytes bytes = __builtin_convertvector(value, Bytes);
    memcpy(to, &bytes, sizeof bytes);
}

INLINE double lane_sum(Floats value)
{
    double sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += value[lane];
    return sum;
}

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Ints){__VA_ARGS__})
#endif

#if LANES == 8
/* AVX2 is slow to cross between a vector's halves, so each half is zipped alone, and they cross only once. */
INLINE void transpose(Floats rows[LANES])
{
    UNROLLED
    for (int round = 0; round < 2; round++) {
        Floats zipped[LANES];
        UNROLLED
        for (int k = 0; k < LANES; k += 2) {
            int first = k / 4 * 4 + k / 2 % 2;
            zipped[k] = _mm256_unpacklo_ps(rows[first], rows[first + 2]);
            zipped[k + 1] = _mm256_unpackhi_ps(rows[first], rows[first + 2]);
        }
        UNROLLED
        for (int k = 0; k < LANES; k++)
            rows[k] = zipped[k];
    }
    UNROLLED
    for (int k = 0; k < 4; k++) {
        Floats low = _mm256_permute2f128_ps(rows[k], rows[k + 4], 0x20);
        rows[k + 4] = _mm256_permute2f128_ps(rows[k], rows[k + 4], 0x31);
        rows[k] = low;
    }
}
#else
/* Zipping the two halves of a square matrix log2(LANES) times transposes it. */
INLINE void transpose(Floats rows[LANES])
{
    UNROLLED
    for (int round = 0; round < __builtin_ctzl(LANES); round++) {
        Floats zipped[LANES];
        UNROLLED
        for (int64_t k = 0; k < LANES / 2; k++) {
            zipped[2 * k] = SHUFFLE(rows[k], rows[k + LANES / 2], ZIP_LOW);
            zipped[2 * k + 1] = SHUFFLE(rows[k], rows[k + LANES / 2], ZIP_HIGH);
        }
        UNROLLED
        for (int k = 0; k < LANES; k++)
            rows[k] = zipped[k];
    }
}
#endif

/* From LANES adjacent vectors, to vectors that are `stride` floats apart. */
INLINE void transpose_square(const float *from, float *to, int64_t stride)
{
    Floats square[LANES];
    UNROLLED
    for (int k = 0; k < LANES; k++)
        square[k] = load(from + k * LANES);
    transpose(square);
    UNROLLED
    for (int k = 0; k < LANES; k++)
        store(to + k * stride, square[k]);
}
