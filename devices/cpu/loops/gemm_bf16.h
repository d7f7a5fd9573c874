/* Products of floats that are rounded to bf16 on the way, and summed in floats. The processor multiplies two
 * terms at once, so both operands are packed with the terms in pairs, a pair to a word. */
#pragma once

#include "devices/cpu/loops/gemm.h"

INLINE Floats pair_up(Floats first, Floats second)
{
    const Ints lanes = {LANE_NUMBERS};
    return (Floats)_mm512_permutexvar_epi16((__m512i)(lanes | (lanes + LANES) << 16),
                                            (__m512i)_mm512_cvtne2ps_pbh(second, first));
}

/* In place: row k of the panel becomes its rows 2k and 2k + 1. */
INLINE void pair_panel(float *panel, int64_t depth, int64_t columns)
{
    for (int64_t term = 0; term < depth; term += 2)
        for (int64_t at = term * PANEL_COLUMNS; at < term * PANEL_COLUMNS + columns; at += LANES)
            store(panel + at - term / 2 * PANEL_COLUMNS,
                  pair_up(load(panel + at), term + 1 < depth ? load(panel + at + PANEL_COLUMNS) : splat(0)));
}

static void loop_pair_terms(const void *data, Tasks tasks)
{
    const PairJob job = *(const PairJob *)data;
    for (int64_t line = tasks.begin; !job.is_across && line < tasks.end; line++) {
        const float *a = job.a + line * job.length;
        for (int64_t term = 0, left; (left = job.length - term) > 0; term += 2 * LANES)
            store(job.pairs + line * job.pitch + term / 2,
                  (Floats)_mm512_cvtne2ps_pbh(left > LANES ? load_some(a + term + LANES, left - LANES)
                                                           : splat(0),
                                              load_some(a + term, left)));
    }
    for (int64_t pair = tasks.begin; job.is_across && pair < tasks.end; pair++) {
        const float *a = job.a + 2 * pair * job.length;
        for (int64_t at = 0, left; (left = job.length - at) > 0; at += LANES)
            store(job.pairs + pair * job.pitch + at,
                  pair_up(load_some(a + at, left),
                          2 * pair + 1 < job.lines ? load_some(a + job.length + at, left) : splat(0)));
    }
}

/* Rows past `rows` repeat the last one, and are not stored. */
INLINE void multiply_pairs(const Tile *tile, int64_t rows, int vectors)
{
    Floats sums[TILE_ROWS][TILE_VECTORS] = {0};
    const float *a[TILE_ROWS], *b = tile->b;
    UNROLLED
    for (int row = 0; row < TILE_ROWS; row++)
        a[row] = tile->a + min_i64(row, rows - 1) * tile->a_row_stride;
    for (int64_t at = 0; at < tile->depth * tile->a_depth_stride;
         at += tile->a_depth_stride, b += PANEL_COLUMNS) {
        UNROLLED
        for (int row = 0; row < TILE_ROWS; row++) {
            int32_t pair;
            memcpy(&pair, a[row] + at, sizeof pair);
            UNROLLED
            for (int k = 0; k < vectors; k++)
                sums[row][k] = _mm512_dpbf16_ps(sums[row][k], (__m512bh)_mm512_set1_epi32(pair),
                                                (__m512bh)load(b + k * LANES));
        }
    }
    UNROLLED
    for (int row = 0; row < TILE_ROWS; row++) {
        Tile line = *tile;
        line.c += row * tile->c_row_stride;
        line.gate = tile->gate ? tile->gate + row * tile->c_row_stride : NULL;
        if (row < rows)
            finish_tile(&line, &sums[row], 1, vectors);
    }
}

/* Inlined, it would have to share the registers with the packing's constants. */
__attribute__((noinline)) static void multiply_bf16_tile(const Tile *tile, int64_t rows)
{
    switch (divide_up(tile->columns, LANES)) {
    case 1: multiply_pairs(tile, rows, 1); break;
    case 2: multiply_pairs(tile, rows, 2); break;
    case 3: multiply_pairs(tile, rows, 3); break;
    default: multiply_pairs(tile, rows, 4);
    }
}

/* As multiply_rows, for an a that is in pairs already and a panel that it may change. */
static void multiply_bf16_rows(Tile tile, int64_t rows)
{
    pair_panel((float *)tile.b, tile.depth, tile.columns);
    tile.depth = divide_up(tile.depth, 2);
    for (; rows > 0; rows -= TILE_ROWS) {
        multiply_bf16_tile(&tile, min_i64(rows, TILE_ROWS));
        tile.a += TILE_ROWS * tile.a_row_stride;
        tile.c += TILE_ROWS * tile.c_row_stride;
        tile.gate = tile.gate ? tile.gate + TILE_ROWS * tile.c_row_stride : NULL;
    }
}

static void loop_gemm_bf16(const void *job, Tasks tasks)
{
    multiply_bands(job, tasks, multiply_bf16_rows, 2);
}
