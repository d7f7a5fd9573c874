/* Matrix products of plain tensors. A strip of b's panels is copied to where it stays in cache, and a is
 * mostly read where it lies, so small products pay almost nothing for packing. */
#pragma once

#include "devices/cpu/loops/micro_kernel.h"
#include "devices/cpu/loops/strided.h"

/* All of a is read once for each strip. AVX-512's panels are wide enough by themselves to hide that. */
#define STRIP_PANELS (LANES == 16 ? 1 : 8)
#define STRIP_COLUMNS (STRIP_PANELS * PANEL_COLUMNS)

/* panel[term, column] = b[term · stride + column] */
INLINE void pack_panel(float *panel, const float *b, int64_t stride, int64_t depth, int64_t columns)
{
    for (int64_t term = 0; term < depth; term++)
        for (int64_t column = 0; column < columns; column += LANES)
            store(panel + term * PANEL_COLUMNS + column,
                  load_some(b + term * stride + column, columns - column));
}

/* panel[term, column] = b[column · stride + term]. The depth is filled up to whole vectors. */
INLINE void pack_transposed_panel(float *panel, const float *b, int64_t stride, int64_t depth,
                                  int64_t columns)
{
    for (int64_t column = 0; column < columns; column += LANES) {
        for (int64_t term = 0; term < depth; term += LANES) {
            Floats square[LANES];
            UNROLLED
            for (int k = 0; k < LANES; k++)
                square[k] = column + k < columns ? load_some(b + (column + k) * stride + term, depth - term)
                                                 : splat(0);
            transpose(square);
            UNROLLED
            for (int k = 0; k < LANES; k++)
                store(panel + (term + k) * PANEL_COLUMNS + column, square[k]);
        }
    }
}

INLINE void pack_strip(float *strip, const GemmJob *job, const float *b, int64_t depth, int64_t columns)
{
    for (int64_t column = 0; column < columns; column += PANEL_COLUMNS) {
        float *panel = strip + column * PANEL_DEPTH;
        int64_t count = min_i64(PANEL_COLUMNS, columns - column);
        if (job->b_column_stride == 1)
            pack_panel(panel, b + column, job->b_depth_stride, depth, count);
        else
            pack_transposed_panel(panel, b + column * job->b_column_stride, job->b_column_stride, depth,
                                  count);
    }
}

/* The pitch leaves room for the last vector's surplus lanes. */
enum { PACKED_ROWS = 8 * TILE_ROWS, PACKED_PITCH = PANEL_DEPTH + LANES, TERMS_AHEAD = 8, LINE_FLOATS = 16 };

/* tiles[tile, term, row] = a[term · stride + tile · TILE_ROWS + row], for the first PACKED_ROWS of `rows`.
 * Where they lie, a tile's terms each take a cache line, and often compete for the same sets. */
INLINE void pack_tiles(float *tiles, const float *a, int64_t stride, int64_t depth, int64_t rows)
{
    for (int64_t term = 0; term < depth; term++, a += stride, tiles += TILE_ROWS) {
        UNROLLED
        for (int row = 0; row <= PACKED_ROWS; row += LINE_FLOATS)
            __builtin_prefetch(a + TERMS_AHEAD * stride + row);
        UNROLLED
        for (int64_t row = 0; row < PACKED_ROWS; row += TILE_ROWS) {
            UNROLLED
            for (int64_t lane = 0; lane < TILE_ROWS; lane += LANES)
                if (row + lane < rows)
                    store(tiles + row * PACKED_PITCH + lane, load_some(a + row + lane, rows - row - lane));
        }
    }
}

/* A tile's part of a stays in the first cache while it meets each of the strip's panels. */
static void multiply_strip(Tile strip, int64_t rows)
{
    if (STRIP_PANELS == 1 || strip.columns <= PANEL_COLUMNS) {
        multiply_rows(strip, rows);
        return;
    }
    float tiles[PACKED_ROWS * PACKED_PITCH];
    for (int64_t row = 0; row < rows; row += TILE_ROWS) {
        Tile tile = strip;
        tile.a += row * strip.a_row_stride;
        if (strip.a_depth_stride != 1) {
            if (row % PACKED_ROWS == 0)
                pack_tiles(tiles, tile.a, strip.a_depth_stride, strip.depth, rows - row);
            tile.a = tiles + row % PACKED_ROWS * PACKED_PITCH;
            tile.a_depth_stride = TILE_ROWS;
        }
        for (int64_t column = 0; column < strip.columns; column += PANEL_COLUMNS) {
            int64_t corner = row * strip.c_row_stride + column;
            tile.columns = min_i64(PANEL_COLUMNS, strip.columns - column);
            tile.b = strip.b + column * PANEL_DEPTH;
            tile.c = strip.c + corner;
            tile.bias = strip.bias ? strip.bias + column : NULL;
            tile.gate = strip.gate ? strip.gate + corner : NULL;
            multiply_tile(&tile, min_i64(TILE_ROWS, rows - row));
        }
    }
}

typedef void Multiplier(Tile tile, int64_t rows);

INLINE void multiply_band(const GemmJob *job, const int64_t *offsets, int64_t first_row, int64_t rows,
                          int64_t column, float *strip, Multiplier *multiply, int terms_in_word)
{
    int64_t c_start = offsets[WALK_OUT] + first_row * job->columns + column;
    int64_t step = round_up(divide_up(job->depth, divide_up(job->depth, PANEL_DEPTH)), LANES);
    for (int64_t term = 0; term < job->depth; term += step) {
        bool is_last = term + step >= job->depth;
        Tile tile = {
            .a = job->a + offsets[WALK_FIRST] + first_row * job->a_row_stride +
                 term / terms_in_word * job->a_depth_stride,
            .b = strip,
            .c = job->c + c_start,
            .depth = min_i64(step, job->depth - term),
            .columns = min_i64(STRIP_COLUMNS, job->columns - column),
            .a_row_stride = job->a_row_stride,
            .a_depth_stride = job->a_depth_stride,
            .b_depth_stride = PANEL_COLUMNS,
            .c_row_stride = job->columns,
            .accumulates = term > 0,
            .bias = job->bias ? job->bias + column : NULL,
            .gate = is_last && job->gate ? job->gate + c_start : NULL,
            .rectifies = is_last && job->rectifies,
        };
        const float *b =
            job->b + offsets[WALK_SECOND] + term * job->b_depth_stride + column * job->b_column_stride;
        pack_strip(strip, job, b, tile.depth, tile.columns);
        multiply(tile, rows);
    }
}

INLINE void multiply_bands(const GemmJob *job, Tasks tasks, Multiplier *multiply, int terms_in_word)
{
    int64_t strips = divide_up(job->columns, STRIP_COLUMNS);
    float *strip = job->strips + STRIP_COLUMNS * PANEL_DEPTH * tasks.thread;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        int64_t band = task / strips % job->bands;
        int64_t first_row = job->rows * band / job->bands, end_row = job->rows * (band + 1) / job->bands;
        Cursor place = cursor_at(&job->batch, task / strips / job->bands);
        multiply_band(job, place.offsets, first_row, end_row - first_row, task % strips * STRIP_COLUMNS,
                      strip, multiply, terms_in_word);
    }
}

static void loop_gemm(const void *job, Tasks tasks)
{
    multiply_bands(job, tasks, multiply_strip, 1);
}
