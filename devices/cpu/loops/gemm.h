/* Blocked GEMM of plain tensors, after Goto and BLIS. A column block of b is packed into panels that stay in
 * cache. a is mostly read in place, so small GEMMs pay almost nothing for packing. */
#pragma once

#include "devices/cpu/loops/micro_kernel.h"
#include "devices/cpu/loops/stored.h"
#include "devices/cpu/loops/strided.h"

/* A column block is BLIS's NC. All of a is read once for each, which AVX-512's panels are wide enough by
 * themselves to hide; but see add_gemm. */
#define BLOCK_PANELS (LANES == 16 ? 1 : 8)
#define BLOCK_COLUMNS (BLOCK_PANELS * PANEL_COLUMNS)

/* panel[term, column] = b[term · stride + column] */
INLINE void pack_stored_panel(ElementType type, float *panel, const void *b, int64_t stride, int64_t depth,
                              int64_t columns)
{
    for (int64_t term = 0; term < depth; term++)
        for (int64_t column = 0; column < columns; column += LANES)
            store(panel + term * PANEL_COLUMNS + column,
                  load_stored(b, type, term * stride + column, columns - column));
}

/* panel[term, column] = b[column · stride + term]. The depth is filled up to whole vectors. */
INLINE void pack_stored_transposed_panel(ElementType type, float *panel, const void *b, int64_t stride,
                                         int64_t depth, int64_t columns)
{
    for (int64_t column = 0; column < columns; column += LANES) {
        for (int64_t term = 0; term < depth; term += LANES) {
            Floats square[LANES];
            UNROLLED
            for (int k = 0; k < LANES; k++)
                square[k] = column + k < columns
                                ? load_stored(b, type, (column + k) * stride + term, depth - term)
                                : splat(0);
            transpose(square);
            UNROLLED
            for (int k = 0; k < LANES; k++)
                store(panel + (term + k) * PANEL_COLUMNS + column, square[k]);
        }
    }
}

INLINE void pack_panel(float *panel, const float *b, int64_t stride, int64_t depth, int64_t columns)
{
    pack_stored_panel(TYPE_F32, panel, b, stride, depth, columns);
}

INLINE void pack_transposed_panel(float *panel, const float *b, int64_t stride, int64_t depth,
                                  int64_t columns)
{
    pack_stored_transposed_panel(TYPE_F32, panel, b, stride, depth, columns);
}

INLINE void pack_stored_b(ElementType type, float *packed_b, const GemmJob *job, const void *b, int64_t depth,
                          int64_t columns)
{
    for (int64_t column = 0; column < columns; column += PANEL_COLUMNS) {
        float *panel = packed_b + column * job->panel_depth;
        const void *first = element_at(b, type, column * job->b_column_stride);
        int64_t count = min_i64(PANEL_COLUMNS, columns - column);
        if (job->b_column_stride == 1)
            pack_stored_panel(type, panel, first, job->b_depth_stride, depth, count);
        else
            pack_stored_transposed_panel(type, panel, first, job->b_column_stride, depth, count);
    }
}

/* `b` points into the job's b. */
static void pack_b(float *packed_b, const GemmJob *job, const void *b, int64_t depth, int64_t columns)
{
    WITH_STORED_TYPE(pack_stored_b, job->b_type, packed_b, job, b, depth, columns);
}

/* The pitch leaves room for the last vector's surplus lanes. */
enum { PACKED_ROWS = 8 * MICRO_ROWS, PACKED_PITCH = PANEL_DEPTH + LANES, TERMS_AHEAD = 8, LINE_FLOATS = 16 };

/* Packs a transposed a: packed_a[micro-tile, term, row] = a[term · stride + micro-tile · MICRO_ROWS + row],
 * for the first PACKED_ROWS of `rows`. Unpacked, each term takes a cache line, and they often compete for the
 * same sets. */
INLINE void pack_a(float *packed_a, const float *a, int64_t stride, int64_t depth, int64_t rows)
{
    for (int64_t term = 0; term < depth; term++, a += stride, packed_a += MICRO_ROWS) {
        UNROLLED
        for (int row = 0; row <= PACKED_ROWS; row += LINE_FLOATS)
            __builtin_prefetch(a + TERMS_AHEAD * stride + row);
        UNROLLED
        for (int64_t row = 0; row < PACKED_ROWS; row += MICRO_ROWS) {
            UNROLLED
            for (int64_t lane = 0; lane < MICRO_ROWS; lane += LANES)
                if (row + lane < rows)
                    store(packed_a + row * PACKED_PITCH + lane, load_some(a + row + lane, rows - row - lane));
        }
    }
}

/* Sets all that depends on the column. */
INLINE void aim_at_micro_tile(GemmArgs *micro, const GemmArgs *block, int64_t row, int64_t column)
{
    int64_t corner = row * block->c_row_stride + column;
    micro->columns = min_i64(PANEL_COLUMNS, block->columns - column);
    micro->b = block->b + column * block->panel_depth;
    micro->c = block->c + corner;
    micro->bias = block->bias ? block->bias + column : NULL;
    micro->relu_output = block->relu_output ? block->relu_output + corner : NULL;
}

/* A micro-tile's rows of a stay in L1 while they are multiplied by each of the block's panels. */
static void macro_kernel(GemmArgs block, int64_t rows)
{
    if (block.columns <= PANEL_COLUMNS) {
        gemm_panel(block, rows);
        return;
    }
    float packed_a[PACKED_ROWS * PACKED_PITCH];
    for (int64_t row = 0; row < rows; row += MICRO_ROWS) {
        GemmArgs micro = block;
        micro.a += row * block.a_row_stride;
        if (block.a_depth_stride != 1) {
            if (row % PACKED_ROWS == 0)
                pack_a(packed_a, micro.a, block.a_depth_stride, block.depth, rows - row);
            micro.a = packed_a + row % PACKED_ROWS * PACKED_PITCH;
            micro.a_depth_stride = MICRO_ROWS;
        }
        for (int64_t column = 0; column < block.columns; column += PANEL_COLUMNS) {
            aim_at_micro_tile(&micro, &block, row, column);
            micro_kernel(&micro, min_i64(MICRO_ROWS, rows - row));
        }
    }
}

typedef void MacroKernel(GemmArgs args, int64_t rows);

/* How a precision multiplies. `convert` is optional, and changes the packed b and the depth to suit. */
typedef struct {
    void (*convert)(GemmArgs *args);
    MacroKernel *multiply;
    int terms_per_word;
} GemmMethod;

/* The last slice of a block, a tile at a time. A tile has whole micro-tiles and whole pieces. */
INLINE void multiply_with_epilogue(const GemmJob *job, GemmArgs args, int64_t rows, int thread,
                                   MacroKernel *multiply)
{
    enum { FEWEST_ROWS = 12 };
    _Static_assert(FEWEST_ROWS % MICRO_ROWS == 0 && FEWEST_ROWS % PIECE_LINES == 0,
                   "tiles have no remainder");
    int64_t step = max_i64(SPAN / args.columns / FEWEST_ROWS, 1) * FEWEST_ROWS;
    for (; rows > 0; rows -= step) {
        MatrixTile tile = {args.c - job->c, min_i64(step, rows), args.columns, job->columns};
        multiply(args, tile.rows);
        job->map_tile(job->epilogue, tile, thread);
        args.a += tile.rows * args.a_row_stride;
        args.c += tile.rows * args.c_row_stride;
        args.relu_output = args.relu_output ? args.relu_output + tile.rows * args.c_row_stride : NULL;
    }
}

/* One row block by one column block, in even slices of the depth. ReLU and the epilogue wait for the last. */
INLINE void gemm_block(const GemmJob *job, const int64_t *offsets, int64_t first_row, int64_t rows,
                       int64_t column, int thread, GemmMethod method)
{
    float *packed_b = job->packed_b + job->block_columns * job->panel_depth * thread;
    int64_t c_start = offsets[WALK_OUT] + first_row * job->columns + column;
    int64_t slices = divide_up(job->depth, job->panel_depth);
    int64_t step = round_up(divide_up(job->depth, slices), LANES);
    for (int64_t term = 0; term < job->depth; term += step) {
        bool is_last = term + step >= job->depth;
        GemmArgs args = {
            .a = job->a + offsets[WALK_FIRST] + first_row * job->a_row_stride +
                 term / method.terms_per_word * job->a_depth_stride,
            .b = packed_b,
            .c = job->c + c_start,
            .depth = min_i64(step, job->depth - term),
            .columns = min_i64(job->block_columns, job->columns - column),
            .a_row_stride = job->a_row_stride,
            .a_depth_stride = job->a_depth_stride,
            .b_depth_stride = PANEL_COLUMNS,
            .c_row_stride = job->columns,
            .panel_depth = job->panel_depth,
            .accumulates = term > 0 || job->accumulates,
            .bias = job->bias ? job->bias + column : NULL,
            .relu_output = is_last && job->relu_output ? job->relu_output + c_start : NULL,
            .fuses_relu = is_last && job->fuses_relu,
        };
        const void *b =
            element_at(job->b, job->b_type,
                       offsets[WALK_SECOND] + term * job->b_depth_stride + column * job->b_column_stride);
        pack_b(packed_b, job, b, args.depth, args.columns);
        if (method.convert)
            method.convert(&args);
        if (is_last && job->epilogue)
            multiply_with_epilogue(job, args, rows, thread, method.multiply);
        else
            method.multiply(args, rows);
    }
}

INLINE void gemm_blocks(const GemmJob *job, Tasks tasks, GemmMethod method)
{
    int64_t column_blocks = divide_up(job->columns, job->block_columns);
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        int64_t row_block = task / column_blocks % job->row_blocks;
        int64_t first_row = job->rows * row_block / job->row_blocks,
                end_row = job->rows * (row_block + 1) / job->row_blocks;
        Cursor matrix = cursor_at(&job->batch, task / column_blocks / job->row_blocks);
        gemm_block(job, matrix.offsets, first_row, end_row - first_row,
                   task % column_blocks * job->block_columns, tasks.thread, method);
    }
}

static void loop_gemm(const void *job, Tasks tasks)
{
    gemm_blocks(job, tasks, (GemmMethod){NULL, macro_kernel, 1});
}
