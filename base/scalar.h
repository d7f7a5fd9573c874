/* The types that numbers are stored in, and loops that decode them. Bytes need no alignment. */
#pragma once

#include "base/common.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "files are read and written as little-endian memory");

typedef enum {
    SCALAR_U8,
    SCALAR_U16,
    SCALAR_U32,
    SCALAR_U64,
    SCALAR_I8,
    SCALAR_I16,
    SCALAR_I32,
    SCALAR_I64,
    SCALAR_BOOL,
    SCALAR_F16,
    SCALAR_BF16,
    SCALAR_F32,
    SCALAR_F64,
    SCALAR_LONG_DOUBLE,
} ScalarType;

enum {
    LARGEST_SCALAR_SIZE = sizeof(long double),
    SCALAR_CHUNK = 256, /* how many doubles to decode at a time, on the stack */
    LANES = 16,
};

/* Runs the statements for each `index` below `count`. At -O2, gcc vectorises only loops whose length is a
 * known multiple of the vector's: hence whole blocks first, then the rest. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define VECTOR_LOOP(index, count, ...)                                                                       \
    do {                                                                                                     \
        int64_t loop_start = 0, loop_end = (count);                                                          \
        for (; loop_start + LANES <= loop_end; loop_start += LANES) {                                        \
            for (int64_t lane = 0; lane < LANES; lane++) {                                                   \
                int64_t index = loop_start + lane;                                                           \
                __VA_ARGS__;                                                                                 \
            }                                                                                                \
        }                                                                                                    \
        for (int64_t index = loop_start; index < loop_end; index++) {                                        \
            __VA_ARGS__;                                                                                     \
        }                                                                                                    \
    } while (0)
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct {
    ScalarType type;
    const uint8_t *bytes;
} Scalars;

size_t scalar_size(ScalarType type);
/* Bounds on what the type can hold; infinite for floats. */
double scalar_lowest(ScalarType type);
double scalar_highest(ScalarType type);

/* Both decode elements first … first+count-1. */
void scalars_to_doubles(Scalars scalars, int64_t first, int64_t count, double *destination);
void scalars_to_floats(Scalars scalars, int64_t first, int64_t count, float *destination);

/* from[rows, columns] into to[columns, rows]. */
void floats_transpose(const float *from, int64_t rows, int64_t columns, float *to);
/* The nearest float16's bits, with ties to even. The number must be within its range. */
uint16_t f16_from_float(float number);

/* The first NaN or infinity, or NONE. */
int64_t floats_find_not_finite(const float *values, int64_t count);
/* The same, of what they would be as floats. */
int64_t scalars_find_not_finite(Scalars scalars, int64_t count);
