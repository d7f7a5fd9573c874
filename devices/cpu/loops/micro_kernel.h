/* The innermost loop of every product: a tile of the result, held in registers. One operand is read an
 * element at a time, so it may lie in any way; the other is read in whole vectors. */
#pragma once

#include "devices/cpu/loops/functions.h"

#define TILE_VECTORS (VECTOR_REGISTERS / 8)
#define PANEL_COLUMNS (TILE_VECTORS * LANES)

/* c[row, column] = Σ a[row, term] · b[term, column]. Strides are in floats. */
typedef struct {
    const float *a, *b;
    float *c;
    int64_t depth, columns;
    int64_t a_row_stride, a_depth_stride, b_depth_stride, c_row_stride;
    bool accumulates;  /* adds to what c holds */
    const float *bias; /* or else starts from this, if there is one */
    const float *gate; /* see GemmJob */
    bool rectifies;
    const float *ahead; /* the next panel of b, to be fetched meanwhile, a vector for each term */
} Tile;

INLINE void finish_tile(const Tile *tile, Floats sums[TILE_ROWS][TILE_VECTORS], int rows, int vectors)
{
    const Tile t = *tile;
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int k = 0; k < vectors; k++) {
            int64_t at = row * t.c_row_stride + k * LANES,
                    left = k + 1 < vectors ? LANES : t.columns - k * LANES;
            Floats sum = sums[row][k];
            if (t.accumulates)
                sum += load_some(t.c + at, left);
            else if (t.bias)
                sum += load_some(t.bias + k * LANES, left);
            if (t.gate)
                sum = keep(~(load_some(t.gate + at, left) <= 0), sum);
            store_some(t.c + at, t.rectifies ? rectify(sum) : sum, left);
        }
    }
}

INLINE void multiply_tile_of(const Tile *tile, int rows, int vectors)
{
    Floats sums[TILE_ROWS][TILE_VECTORS] = {0};
    const int64_t row_stride = tile->a_row_stride, a_step = tile->a_depth_stride,
                  b_step = tile->b_depth_stride;
    const float *a = tile->a, *b = tile->b, *ahead = tile->ahead ? tile->ahead : b;
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int k = 0; k < vectors; k++)
            __builtin_prefetch(tile->c + row * tile->c_row_stride + k * LANES, 1);
    }
    for (int64_t left = tile->depth; left > 0; left--, a += a_step, b += b_step, ahead += LANES) {
        fetch(ahead);
        Floats across[TILE_VECTORS];
        UNROLLED
        for (int k = 0; k < vectors; k++)
            across[k] = load(b + k * LANES);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            Floats down = splat(a[row * row_stride]);
            UNROLLED
            for (int k = 0; k < vectors; k++)
                sums[row][k] += down * across[k];
        }
    }
    finish_tile(tile, sums, rows, vectors);
}

/* Each size needs its own code for its sums to stay in registers. */
#define TILES_WITH(vectors)                                                                                  \
    static void multiply_tile_##vectors(const Tile *tile, int64_t rows)                                      \
    {                                                                                                        \
        switch (rows) {                                                                                      \
        case 1: multiply_tile_of(tile, 1, vectors); break;                                                   \
        case 2: multiply_tile_of(tile, 2, vectors); break;                                                   \
        case 3: multiply_tile_of(tile, 3, vectors); break;                                                   \
        case 4: multiply_tile_of(tile, 4, vectors); break;                                                   \
        case 5: multiply_tile_of(tile, 5, vectors); break;                                                   \
        default: multiply_tile_of(tile, 6, vectors);                                                         \
        }                                                                                                    \
    }

TILES_WITH(1)
TILES_WITH(2)
#if TILE_VECTORS == 4
TILES_WITH(3)
TILES_WITH(4)
#endif

/* At most TILE_ROWS rows, by at most one panel's columns. b's rows are read to the end of their last vector.
 */
INLINE void multiply_tile(const Tile *tile, int64_t rows)
{
    static void (*const by_width[])(const Tile *, int64_t) = {
        multiply_tile_1,
        multiply_tile_2,
#if TILE_VECTORS == 4
        multiply_tile_3,
        multiply_tile_4,
#endif
    };
    by_width[(tile->columns - 1) / LANES](tile, rows);
}

/* The same for any number of rows. */
static void multiply_rows(Tile tile, int64_t rows)
{
    while (rows > 0) {
        /* A tile of one or two rows cannot keep the multipliers busy, so the last two tiles share. */
        int64_t count = rows <= TILE_ROWS ? rows : rows < 2L * TILE_ROWS ? rows / 2 : TILE_ROWS;
        multiply_tile(&tile, count);
        tile.a += count * tile.a_row_stride;
        tile.c += count * tile.c_row_stride;
        tile.gate = tile.gate ? tile.gate + count * tile.c_row_stride : NULL;
        tile.ahead = tile.ahead ? tile.ahead + tile.depth * LANES : NULL;
        rows -= count;
    }
}
