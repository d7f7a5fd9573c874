/* Matrix products of plain tensors. A panel of b is copied to where it stays in cache, and a is read
 * where it lies, so small products pay almost nothing for packing. */
#pragma once

#include "devices/cpu/loops/strided.h"
#include "devices/cpu/loops/tile.h"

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

typedef void Multiplier(Tile tile, int64_t rows);

INLINE void multiply_panel(const ProductJob *job, const int64_t *offsets, int64_t first_row, int64_t rows,
                           int64_t column, float *panel, Multiplier *multiply, int terms_in_word)
{
    int64_t c_start = offsets[WALK_OUT] + first_row * job->columns + column;
    int64_t step = round_up(divide_up(job->depth, divide_up(job->depth, PANEL_DEPTH)), LANES);
    for (int64_t term = 0; term < job->depth; term += step) {
        bool is_last = term + step >= job->depth;
        Tile tile = {
            .a = job->a + offsets[WALK_FIRST] + first_row * job->a_row_stride +
                 term / terms_in_word * job->a_depth_stride,
            .b = panel,
            .c = job->c + c_start,
            .depth = min_i64(step, job->depth - term),
            .columns = min_i64(PANEL_COLUMNS, job->columns - column),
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
        if (job->b_column_stride == 1)
            pack_panel(panel, b, job->b_depth_stride, tile.depth, tile.columns);
        else
            pack_transposed_panel(panel, b, job->b_column_stride, tile.depth, tile.columns);
        multiply(tile, rows);
    }
}

INLINE void multiply_panels(const ProductJob *job, Tasks tasks, Multiplier *multiply, int terms_in_word)
{
    int64_t panels = divide_up(job->columns, PANEL_COLUMNS);
    float *panel = job->panels + PANEL_COLUMNS * PANEL_DEPTH * tasks.thread;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        int64_t band = task / panels % job->bands;
        int64_t first_row = job->rows * band / job->bands, end_row = job->rows * (band + 1) / job->bands;
        Cursor place = cursor_at(&job->batch, task / panels / job->bands);
        multiply_panel(job, place.offsets, first_row, end_row - first_row, task % panels * PANEL_COLUMNS,
                       panel, multiply, terms_in_word);
    }
}

static void loop_product(const void *job, Tasks tasks)
{
    multiply_panels(job, tasks, multiply_rows, 1);
}
