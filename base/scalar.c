#include "base/scalar.h"

#include <math.h>
#include <string.h>

static inline float float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Never goes through a subnormal float, which the calling thread may be set to flush to zero. */
static inline float float_of_half(uint32_t half)
{
    uint32_t magnitude = half & 0x7FFF;
    bool is_subnormal = magnitude < 0x400, is_finite = magnitude < 0x7C00;
    /* From one bias to the other, or from one all-ones exponent to the other. */
    uint32_t exponent_shift = is_finite ? 127 - 15 : 255 - 31;
    float value = is_subnormal ? (float)magnitude * 0x1p-24F
                               : float_of_bits((magnitude << 13) + (exponent_shift << 23));
    return half & 0x8000 ? -value : value;
}

#define DECODER(name, Stored, meaning)                                                                       \
    static void name(const uint8_t *restrict bytes, int64_t count, double *restrict values)                  \
    {                                                                                                        \
        VECTOR_LOOP(k, count, Stored stored; memcpy(&stored, bytes + k * sizeof stored, sizeof stored);      \
                    values[k] = (double)(meaning));                                                          \
    }

DECODER(decode_u8, uint8_t, stored)
DECODER(decode_u16, uint16_t, stored)
DECODER(decode_u32, uint32_t, stored)
DECODER(decode_u64, uint64_t, stored)
DECODER(decode_i8, int8_t, stored)
DECODER(decode_i16, int16_t, stored)
DECODER(decode_i32, int32_t, stored)
DECODER(decode_i64, int64_t, stored)
DECODER(decode_bool, uint8_t, stored != 0)
DECODER(decode_f16, uint16_t, float_of_half(stored))
DECODER(decode_bf16, uint16_t, float_of_bits((uint32_t)stored << 16))
DECODER(decode_f32, float, stored)
DECODER(decode_f64, double, stored)
DECODER(decode_long_double, long double, stored)

static const struct {
    size_t size;
    double lowest, highest;
    void (*decode)(const uint8_t *bytes, int64_t count, double *values);
} types[] = {
    [SCALAR_U8] = {1, 0, UINT8_MAX, decode_u8},
    [SCALAR_U16] = {2, 0, UINT16_MAX, decode_u16},
    [SCALAR_U32] = {4, 0, UINT32_MAX, decode_u32},
    [SCALAR_U64] = {8, 0, 0x1p64, decode_u64},
    [SCALAR_I8] = {1, INT8_MIN, INT8_MAX, decode_i8},
    [SCALAR_I16] = {2, INT16_MIN, INT16_MAX, decode_i16},
    [SCALAR_I32] = {4, INT32_MIN, INT32_MAX, decode_i32},
    [SCALAR_I64] = {8, -0x1p63, 0x1p63, decode_i64},
    [SCALAR_BOOL] = {1, 0, 1, decode_bool},
    [SCALAR_F16] = {2, -INFINITY, INFINITY, decode_f16},
    [SCALAR_BF16] = {2, -INFINITY, INFINITY, decode_bf16},
    [SCALAR_F32] = {4, -INFINITY, INFINITY, decode_f32},
    [SCALAR_F64] = {8, -INFINITY, INFINITY, decode_f64},
    [SCALAR_LONG_DOUBLE] = {sizeof(long double), -INFINITY, INFINITY, decode_long_double},
};

size_t scalar_size(ScalarType type)
{
    return types[type].size;
}

double scalar_lowest(ScalarType type)
{
    return types[type].lowest;
}

double scalar_highest(ScalarType type)
{
    return types[type].highest;
}

void scalars_to_doubles(Scalars scalars, int64_t first, int64_t count, double *destination)
{
    types[scalars.type].decode(scalars.bytes + first * scalar_size(scalars.type), count, destination);
}

static void widen_bf16(const uint8_t *restrict bytes, int64_t count, float *restrict values)
{
    VECTOR_LOOP(k, count, uint16_t stored; memcpy(&stored, bytes + k * sizeof stored, sizeof stored);
                values[k] = float_of_bits((uint32_t)stored << 16));
}

void scalars_to_floats(Scalars scalars, int64_t first, int64_t count, float *destination)
{
    if (scalars.type == SCALAR_F32) {
        memcpy(destination, scalars.bytes + first * sizeof(float), count * sizeof(float));
        return;
    }
    if (scalars.type == SCALAR_BF16) {
        widen_bf16(scalars.bytes + first * sizeof(uint16_t), count, destination);
        return;
    }
    for (int64_t done = 0; done < count; done += SCALAR_CHUNK) {
        double values[SCALAR_CHUNK];
        int64_t length = min_i64(count - done, SCALAR_CHUNK);
        scalars_to_doubles(scalars, first + done, length, values);
        VECTOR_LOOP(k, length, destination[done + k] = (float)values[k]);
    }
}

int64_t floats_find_not_finite(const float *values, int64_t count)
{
    /* A loop that may stop early does not vectorise, so whole blocks are first ruled out together. */
    int seen[LANES] = {0}, any = 0;
    int64_t first = 0;
    for (; first + LANES <= count; first += LANES)
        for (int k = 0; k < LANES; k++)
            seen[k] |= !isfinite(values[first + k]);
    for (int k = 0; k < LANES; k++)
        any |= seen[k];
    for (int64_t k = any ? 0 : first; k < count; k++)
        if (!isfinite(values[k]))
            return k;
    return NONE;
}

/* Whether any element has all the bits of `exponent`. */
#define EXPONENT_TEST(name, Bits)                                                                            \
    static bool name(const uint8_t *bytes, int64_t count, Bits exponent)                                     \
    {                                                                                                        \
        Bits seen[LANES] = {0}, any = 0;                                                                     \
        for (int64_t first = 0; first < count; first += LANES) {                                             \
            for (int k = 0; k < LANES; k++) {                                                                \
                Bits bits;                                                                                   \
                memcpy(&bits, bytes + (first + k) * sizeof bits, sizeof bits);                               \
                seen[k] |= (bits & exponent) == exponent;                                                    \
            }                                                                                                \
        }                                                                                                    \
        for (int k = 0; k < LANES; k++)                                                                      \
            any |= seen[k];                                                                                  \
        return any;                                                                                          \
    }

EXPONENT_TEST(any_16_bit_exponent, uint16_t)
EXPONENT_TEST(any_32_bit_exponent, uint32_t)

/* False if the bits alone show that all are finite. `count` is a multiple of LANES. */
static bool may_be_infinite(Scalars scalars, int64_t count)
{
    if (scalars.type == SCALAR_F16 || scalars.type == SCALAR_BF16)
        return any_16_bit_exponent(scalars.bytes, count, scalars.type == SCALAR_F16 ? 0x7C00 : 0x7F80);
    return scalars.type != SCALAR_F32 || any_32_bit_exponent(scalars.bytes, count, 0x7F800000);
}

int64_t scalars_find_not_finite(Scalars scalars, int64_t count)
{
    int64_t whole = count - count % LANES;
    for (int64_t first = may_be_infinite(scalars, whole) ? 0 : whole; first < count; first += SCALAR_CHUNK) {
        float values[SCALAR_CHUNK];
        int64_t length = min_i64(count - first, SCALAR_CHUNK);
        scalars_to_floats(scalars, first, length, values);
        int64_t wrong = floats_find_not_finite(values, length);
        if (wrong != NONE)
            return first + wrong;
    }
    return NONE;
}

void floats_transpose(const float *from, int64_t rows, int64_t columns, float *to)
{
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            to[column * rows + row] = from[row * columns + column];
}

uint16_t f16_from_float(float number)
{
    /* Beside 0.5, a float's last bit is worth what a subnormal float16's is, so the addition rounds. */
    bool is_subnormal = fabsf(number) < 0x1p-14F;
    float magnitude = fabsf(number) + (is_subnormal ? 0.5F : 0);
    uint32_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    bits = is_subnormal ? bits - 0x3F000000 : (bits - ((127U - 15) << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
    return (uint16_t)(bits | (signbit(number) ? 0x8000 : 0));
}
