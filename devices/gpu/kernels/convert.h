/* Conversions between types and layouts. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

/* `count` vectors of the result. Its dimensions are in the order of its layout, and the strides are the
 * source's. */
typedef struct {
    int64_t count, sizes[4], padded[4], strides[4];
} ConvertJob;

#ifdef KERNEL_convert_flat
KERNEL(convert_flat, ConvertJob)
{
    enum { TO, FROM };
    FOR_EACH (k, job.count)
        store_vector(STORED(TO), k * VECTOR, load_vector(STORED(FROM), k * VECTOR));
}
#endif

/* No other kernel knows f16. It is copied as it is under KEEPS_BITS. */
#ifdef KERNEL_convert_f16
KERNEL(convert_f16, ConvertJob)
{
    enum { TO, FROM };
    FOR_EACH (k, job.count) {
        uint32_t bits = OPERAND(const uint16_t, FROM)[k], magnitude = bits & 0x7FFFU;
        /* From one bias to the other, or from one all-ones exponent to the other. */
        uint32_t exponent_shift = magnitude < 0x7C00U ? 127 - 15 : 255 - 31;
        float value = magnitude < 0x400U ? (float)magnitude * (1.0F / (1 << 24))
                                         : FLOAT_FROM_BITS((magnitude << 13) + (exponent_shift << 23));
        if (KEEPS_BITS)
            OPERAND(uint16_t, TO)[k] = (uint16_t)bits;
        else
            store(STORED(TO), k, FLOAT_FROM_BITS(BITS_OF_FLOAT(value) | (bits & 0x8000U) << 16));
    }
}
#endif

#ifdef KERNEL_convert_layout
KERNEL(convert_layout, ConvertJob)
{
    enum { TO, FROM };
    FOR_EACH (k, job.count) {
        Index rest = k * VECTOR, first = divmod(&rest, (Index)job.padded[3]), start = 0;
        bool is_inside = true;
        UNROLL
        for (int dim = 2; dim >= 0; dim--) {
            Index position = dim ? divmod(&rest, (Index)job.padded[dim]) : rest;
            is_inside &= position < job.sizes[dim];
            start += position * (Index)job.strides[dim];
        }
        Vector result;
        FOR_LANES (lane)
            result.at[lane] = is_inside && first + lane < job.sizes[3]
                                  ? load(STORED(FROM), start + (first + lane) * (Index)job.strides[3])
                                  : 0;
        store_vector(STORED(TO), k * VECTOR, result);
    }
}
#endif
