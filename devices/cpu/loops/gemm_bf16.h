/* GEMM with operands that are rounded to bf16 as they are packed, and sums in fp32. VDPBF16PS multiplies two
 * terms at once, so both operands have their terms in pairs, a pair to a word (the VNNI layout). */
#pragma once

#include "devices/cpu/loops/gemm.h"

INLINE Floats interleave_bf16(Floats first, Floats second)
{
    const Ints lanes = {LANE_NUMBERS};
    return (Floats)_mm512_permutexvar_epi16((__m512i)(lanes | (lanes + LANES) << 16),
                                            (__m512i)_mm512_cvtne2ps_pbh(second, first));
}

/* In place: row k of the panel becomes its rows 2k and 2k + 1. */
INLINE void pack_panel_bf16(float *panel, int64_t depth, int64_t columns)
{
    for (int64_t term = 0; term < depth; term += 2)
        for (int64_t at = term * PANEL_COLUMNS; at < term * PANEL_COLUMNS + columns; at += LANES)
            store(panel + at - term / 2 * PANEL_COLUMNS,
                  interleave_bf16(load(panel + at),
                                  term + 1 < depth ? load(panel + at + PANEL_COLUMNS) : splat(0)));
}

/* Tasks are lines. */
INLINE void pack_along_lines(PackBf16Job job, Tasks tasks)
{
    for (int64_t line = tasks.begin; line < min_i64(tasks.end, job.lines); line++) {
        const float *a = job.a + line * job.length;
        for (int64_t term = 0; term < job.length; term += 2 * LANES) {
            int64_t left = job.length - term;
            Floats low = load_some(a + term, left);
            Floats high = left > LANES ? load_some(a + term + LANES, left - LANES) : splat(0);
            store(job.pairs + line * job.pitch + term / 2, (Floats)_mm512_cvtne2ps_pbh(high, low));
        }
    }
}

/* Tasks are pairs of lines. */
INLINE void pack_across_lines(PackBf16Job job, Tasks tasks)
{
    for (int64_t pair = tasks.begin; pair < tasks.end && 2 * pair < job.lines; pair++) {
        const float *a = job.a + 2 * pair * job.length;
        bool has_second = 2 * pair + 1 < job.lines;
        for (int64_t at = 0; at < job.length; at += LANES) {
            int64_t left = job.length - at;
            Floats first = load_some(a + at, left);
            Floats second = has_second ? load_some(a + job.length + at, left) : splat(0);
            store(job.pairs + pair * job.pitch + at, interleave_bf16(first, second));
        }
    }
}

static void loop_pack_bf16(const void *data, Tasks tasks)
{
    const PackBf16Job *job = data;
    if (job->is_transposed)
        pack_across_lines(*job, tasks);
    else
        pack_along_lines(*job, tasks);
}

/* Rows past `rows` repeat the last one, and are not stored. */
INLINE void bf16_micro_kernel_sized(const GemmArgs *args, int64_t rows, int vectors)
{
    Floats sums[MICRO_ROWS][PANEL_VECTORS] = {0};
    const float *a[MICRO_ROWS], *b = args->b;
    UNROLLED
    for (int row = 0; row < MICRO_ROWS; row++)
        a[row] = args->a + min_i64(row, rows - 1) * args->a_row_stride;
    for (int64_t at = 0; at < args->depth * args->a_depth_stride;
         at += args->a_depth_stride, b += PANEL_COLUMNS) {
        UNROLLED
        for (int row = 0; row < MICRO_ROWS; row++) {
            int32_t pair;
            memcpy(&pair, a[row] + at, sizeof pair);
            UNROLLED
            for (int k = 0; k < vectors; k++)
                sums[row][k] = _mm512_dpbf16_ps(sums[row][k], (__m512bh)_mm512_set1_epi32(pair),
                                                (__m512bh)load(b + k * LANES));
        }
    }
    UNROLLED
    for (int row = 0; row < MICRO_ROWS; row++) {
        GemmArgs one_row = *args;
        one_row.c += row * args->c_row_stride;
        one_row.relu_output = args->relu_output ? args->relu_output + row * args->c_row_stride : NULL;
        if (row < rows)
            gemm_epilogue(&one_row, &sums[row], 1, vectors);
    }
}

/* Inlined, it would have to share the registers with the packing's constants. */
__attribute__((noinline)) static void bf16_micro_kernel(const GemmArgs *args, int64_t rows)
{
    switch (divide_up(args->columns, LANES)) {
    case 1: bf16_micro_kernel_sized(args, rows, 1); break;
    case 2: bf16_micro_kernel_sized(args, rows, 2); break;
    case 3: bf16_micro_kernel_sized(args, rows, 3); break;
    default: bf16_micro_kernel_sized(args, rows, 4);
    }
}

static void pair_terms(GemmArgs *block)
{
    for (int64_t column = 0; column < block->columns; column += PANEL_COLUMNS)
        pack_panel_bf16((float *)block->b + column * block->panel_depth, block->depth,
                        min_i64(PANEL_COLUMNS, block->columns - column));
    block->depth = divide_up(block->depth, 2);
}

/* As macro_kernel, for operands that are in pairs. */
static void bf16_macro_kernel(GemmArgs block, int64_t rows)
{
    for (int64_t row = 0; row < rows; row += MICRO_ROWS) {
        GemmArgs micro = block;
        micro.a += row * block.a_row_stride;
        for (int64_t column = 0; column < block.columns; column += PANEL_COLUMNS) {
            aim_at_micro_tile(&micro, &block, row, column);
            bf16_micro_kernel(&micro, min_i64(MICRO_ROWS, rows - row));
        }
    }
}

static void loop_gemm_bf16(const void *job, Tasks tasks)
{
    gemm_blocks(job, tasks, (GemmMethod){pair_terms, bf16_macro_kernel, 2});
}
