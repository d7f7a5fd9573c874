/* The matrices of Winograd's F(4×4, 3×3), applied to vectors of channels; see winograd.h. */
#pragma once

#include "devices/cpu/loops/vector.h"

/* The interpolation points are 0, ±NEAR, ±FAR and ∞, which lose fewer digits than the usual ±1 and ±2. The
 * scales are the Lagrange denominators, which G carries. */
#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)
#define ZERO_SCALE (1 / (NEAR2 * FAR2))
#define NEAR_SCALE (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define FAR_SCALE (1 / (2 * FAR2 * (FAR2 - NEAR2)))

typedef void Transform(const Floats *from, Floats *to);

/* Bᵀ */
INLINE void input_transform(const Floats *x, Floats *to)
{
    Floats near_even = x[4] - FAR2 * x[2], near_odd = x[3] - FAR2 * x[1];
    Floats far_even = x[4] - NEAR2 * x[2], far_odd = x[3] - NEAR2 * x[1];
    to[0] = x[4] - (NEAR2 + FAR2) * x[2] + NEAR2 * FAR2 * x[0];
    to[1] = near_even + NEAR * near_odd;
    to[2] = near_even - NEAR * near_odd;
    to[3] = far_even + FAR * far_odd;
    to[4] = far_even - FAR * far_odd;
    to[5] = x[5] - (NEAR2 + FAR2) * x[3] + NEAR2 * FAR2 * x[1];
}

/* G */
INLINE void filter_transform(const Floats *g, Floats *to)
{
    Floats near_even = NEAR_SCALE * g[0] + NEAR_SCALE * NEAR2 * g[2];
    Floats far_even = FAR_SCALE * g[0] + FAR_SCALE * FAR2 * g[2];
    to[0] = ZERO_SCALE * g[0];
    to[1] = near_even + NEAR_SCALE * NEAR * g[1];
    to[2] = near_even - NEAR_SCALE * NEAR * g[1];
    to[3] = far_even + FAR_SCALE * FAR * g[1];
    to[4] = far_even - FAR_SCALE * FAR * g[1];
    to[5] = g[2];
}

/* Gᵀ */
INLINE void filter_grad_transform(const Floats *from, Floats *g)
{
    Floats near = from[1] + from[2], far = from[3] + from[4];
    g[0] = ZERO_SCALE * from[0] + NEAR_SCALE * near + FAR_SCALE * far;
    g[1] = NEAR_SCALE * NEAR * (from[1] - from[2]) + FAR_SCALE * FAR * (from[3] - from[4]);
    g[2] = from[5] + NEAR_SCALE * NEAR2 * near + FAR_SCALE * FAR2 * far;
}

/* A */
INLINE void output_grad_transform(const Floats *y, Floats *to)
{
    Floats near_even = y[0] + NEAR2 * y[2], near_odd = y[1] + NEAR2 * y[3];
    Floats far_even = y[0] + FAR2 * y[2], far_odd = y[1] + FAR2 * y[3];
    to[0] = y[0];
    to[1] = near_even + NEAR * near_odd;
    to[2] = near_even - NEAR * near_odd;
    to[3] = far_even + FAR * far_odd;
    to[4] = far_even - FAR * far_odd;
    to[5] = y[3];
}

/* Aᵀ */
INLINE void output_transform(const Floats *from, Floats *y)
{
    Floats near_even = from[1] + from[2], near_odd = from[1] - from[2];
    Floats far_even = from[3] + from[4], far_odd = from[3] - from[4];
    y[0] = from[0] + near_even + far_even;
    y[1] = NEAR * near_odd + FAR * far_odd;
    y[2] = NEAR2 * near_even + FAR2 * far_even;
    y[3] = from[5] + NEAR * NEAR2 * near_odd + FAR * FAR2 * far_odd;
}

/* Vectors in rows and columns. Strides are in floats. */
typedef struct {
    float *at;
    int64_t row_stride, column_stride;
} VectorGrid;

/* A transform makes `to_size` vectors from `from_size`. `half` has been transformed along its rows. */
INLINE void transform_columns(Transform *transform, Floats half[][INPUT_TILE], int from_size, VectorGrid to,
                              int to_size)
{
    UNROLLED
    for (int column = 0; column < to_size; column++, to.at += to.column_stride) {
        Floats in[INPUT_TILE], out[INPUT_TILE];
        UNROLLED
        for (int k = 0; k < from_size; k++)
            in[k] = half[k][column];
        transform(in, out);
        UNROLLED
        for (int k = 0; k < to_size; k++)
            store(to.at + k * to.row_stride, out[k]);
    }
}

INLINE void transform_2d(Transform *transform, VectorGrid from, int from_size, VectorGrid to, int to_size)
{
    Floats half[INPUT_TILE][INPUT_TILE], in[INPUT_TILE];
    UNROLLED
    for (int row = 0; row < from_size; row++, from.at += from.row_stride) {
        UNROLLED
        for (int k = 0; k < from_size; k++)
            in[k] = load(from.at + k * from.column_stride);
        transform(in, half[row]);
    }
    transform_columns(transform, half, from_size, to, to_size);
}
