/* The GEMM micro-kernel: a micro-tile of c, held in registers, gets a rank-1 update for each term. a is read
 * an element at a time and broadcast, so it may have any strides; b is read in whole vectors. */
#pragma once

#include "devices/cpu/loops/functions.h"

#define PANEL_VECTORS (VECTOR_REGISTERS / 8)
#define PANEL_COLUMNS (PANEL_VECTORS * LANES)

/* c[row, column] = Σ a[row, term] · b[term, column]. Strides are in floats. */
typedef struct {
    const float *a, *b;
    float *c;
    int64_t depth, columns;
    int64_t a_row_stride, a_depth_stride, b_depth_stride, c_row_stride;
    int64_t panel_depth;      /* where b has several panels, each has room for this many terms */
    bool accumulates;         /* adds to what c holds */
    const float *bias;        /* or else starts from this, if there is one */
    const float *relu_output; /* see GemmJob */
    bool fuses_relu;
    const float *ahead; /* the next panel of b, to be prefetched meanwhile, a vector for each term */
} GemmArgs;

/* Stores the sums, with the bias, ReLU or ReLU's gradient that is fused to the GEMM. */
INLINE void gemm_epilogue(const GemmArgs *args, Floats sums[MICRO_ROWS][PANEL_VECTORS], int rows, int vectors)
{
    const GemmArgs own = *args;
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int k = 0; k < vectors; k++) {
            int64_t at = row * own.c_row_stride + k * LANES,
                    left = k + 1 < vectors ? LANES : own.columns - k * LANES;
            Floats sum = sums[row][k];
            if (own.accumulates)
                sum += load_some(own.c + at, left);
            else if (own.bias)
                sum += load_some(own.bias + k * LANES, left);
            if (own.relu_output)
                sum = keep(~(load_some(own.relu_output + at, left) <= 0), sum);
            store_some(own.c + at, own.fuses_relu ? relu(sum) : sum, left);
        }
    }
}

INLINE void micro_kernel_sized(const GemmArgs *args, int rows, int vectors)
{
    Floats sums[MICRO_ROWS][PANEL_VECTORS] = {0};
    const int64_t row_stride = args->a_row_stride, a_step = args->a_depth_stride,
                  b_step = args->b_depth_stride;
    const float *a = args->a, *b = args->b, *ahead = args->ahead ? args->ahead : b;
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int k = 0; k < vectors; k++)
            __builtin_prefetch(args->c + row * args->c_row_stride + k * LANES, 1);
    }
    for (int64_t left = args->depth; left > 0; left--, a += a_step, b += b_step, ahead += LANES) {
        prefetch(ahead);
        Floats b_row[PANEL_VECTORS];
        UNROLLED
        for (int k = 0; k < vectors; k++)
            b_row[k] = load(b + k * LANES);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            Floats a_element = splat(a[row * row_stride]);
            UNROLLED
            for (int k = 0; k < vectors; k++)
                sums[row][k] += a_element * b_row[k];
        }
    }
    gemm_epilogue(args, sums, rows, vectors);
}

/* Each size needs its own code for its sums to stay in registers. */
#define MICRO_KERNELS_WITH(vectors)                                                                          \
    static void micro_kernel_##vectors(const GemmArgs *args, int64_t rows)                                   \
    {                                                                                                        \
        switch (rows) {                                                                                      \
        case 1: micro_kernel_sized(args, 1, vectors); break;                                                 \
        case 2: micro_kernel_sized(args, 2, vectors); break;                                                 \
        case 3: micro_kernel_sized(args, 3, vectors); break;                                                 \
        case 4: micro_kernel_sized(args, 4, vectors); break;                                                 \
        case 5: micro_kernel_sized(args, 5, vectors); break;                                                 \
        default: micro_kernel_sized(args, 6, vectors);                                                       \
        }                                                                                                    \
    }

MICRO_KERNELS_WITH(1)
MICRO_KERNELS_WITH(2)
#if PANEL_VECTORS == 4
MICRO_KERNELS_WITH(3)
MICRO_KERNELS_WITH(4)
#endif

/* At most MICRO_ROWS rows, by at most one panel's columns. b's rows are read to the end of their last vector.
 */
INLINE void micro_kernel(const GemmArgs *args, int64_t rows)
{
    static void (*const by_width[])(const GemmArgs *, int64_t) = {
        micro_kernel_1,
        micro_kernel_2,
#if PANEL_VECTORS == 4
        micro_kernel_3,
        micro_kernel_4,
#endif
    };
    by_width[(args->columns - 1) / LANES](args, rows);
}

/* The same for any number of rows. */
static void gemm_panel(GemmArgs args, int64_t rows)
{
    while (rows > 0) {
        /* A micro-tile of one or two rows cannot keep the FMA units busy, so the last two share their
         * rows. */
        int64_t count = MICRO_ROWS;
        if (rows <= MICRO_ROWS)
            count = rows;
        else if (rows < 2L * MICRO_ROWS)
            count = rows / 2;
        micro_kernel(&args, count);
        args.a += count * args.a_row_stride;
        args.c += count * args.c_row_stride;
        args.relu_output = args.relu_output ? args.relu_output + count * args.c_row_stride : NULL;
        args.ahead = args.ahead ? args.ahead + args.depth * LANES : NULL;
        rows -= count;
    }
}
