/* Exact zeros for Winograd's method. Its transforms mix a tile's elements, so a sum whose terms are all zero
 * comes out as rounding noise. A ReLU would pass gradients for that, and Adam would scale it up to a full
 * step. These loops run afterwards, and clear each result in which no term has two nonzero factors.
 *
 * They look only at which factors are zero, so there is no threshold. Every search ends at its first nonzero
 * term, which in dense data comes at once. This file has the result and the input's gradient. */
#pragma once

#include "devices/cpu/loops/winograd.h"

/* Movemask: a bit for each true lane. Such a lane, read as a float, is a NaN. */
INLINE LaneBits bits_of(Mask mask)
{
    return relu_mask_of((Floats)mask);
}

INLINE LaneBits nonzero_lanes(const Pixel *pixel)
{
    return bits_of(load(pixel) != 0);
}

/* For a square of LANES vectors: bit r of a lane says that row r is nonzero there. */
INLINE Ints nonzero_rows(const float *square)
{
    Ints bits = {0};
    UNROLLED
    for (int row = 0; row < LANES; row++)
        bits |= (load(square + row * LANES) != 0) & (1 << row);
    return bits;
}

/* Sets the lanes to `bias`. A NaN stays, since 0 · ∞ is one in the direct sum too. */
INLINE Floats cleared(Mask lanes, Floats value, Floats bias)
{
    return choose(lanes, bias + 0 * value, value);
}

INLINE Pixel *pixel_at(const PaddedImage *image, int64_t row, int64_t block, int64_t down, int64_t across)
{
    return plane_at(image, (Tile){.row = row}, block) + (down * image->width + across) * LANES;
}

/* One thread's view of the job. A block of `in` has its weights read only once a search reaches it. */
typedef struct {
    const WinogradJob *job;
    BlockSparsity *blocks;
    Ints *weight_masks; /* [in blocks, out blocks, 9] */
} Search;

static void read_weight_masks(const Search *search, int64_t in)
{
    const WinogradJob *job = search->job;
    Ints everywhere = ~(Ints){0};
    for (int64_t out = 0; out < job->out.blocks; out++) {
        Mask is_padding = ~first_lanes(job->out.channels - out * LANES);
        Floats flipped[9][LANES];
        const float *weights = filter_block(job, in, out, flipped);
        for (int64_t tap = 0; tap < 9; tap++) {
            Ints weight_masks = nonzero_rows(weights + tap * LANES * LANES);
            search->weight_masks[(in * job->out.blocks + out) * 9 + tap] = weight_masks;
            everywhere &= weight_masks | is_padding;
        }
    }
    BlockSparsity *block = &search->blocks[in];
    block->is_read = true;
    block->dense = UINT16_MAX;
    for (int lane = 0; lane < LANES; lane++)
        block->dense &= everywhere[lane];
}

/* Those of the lanes whose channels have no zero weight, and so give a term to every result around them. */
INLINE LaneBits dense_lanes(const Search *search, int64_t in, LaneBits lanes)
{
    if (lanes && !search->blocks[in].is_read)
        read_weight_masks(search, in);
    return lanes & search->blocks[in].dense;
}

/* A cell's inputs are numbered line by line. These are the bits of its first result's window. */
enum { FIRST_WINDOW = 7 | 7 << CELL_INPUTS | 7 << 2 * CELL_INPUTS };

typedef struct {
    int64_t row, top, left;
    uint32_t nonzero, dense; /* the inputs with any nonzero channel, and with a dense one */
} ZeroCell;

INLINE void read_cell(const Search *search, int64_t in, ZeroCell *cell)
{
    const PaddedImage x = search->job->in;
    LaneBits *inputs = search->blocks[in].inputs, any = 0;
    int64_t top = cell->top - x.padding[0], left = cell->left - x.padding[1];
    const Pixel *plane = pixel_at(&x, cell->row, in, 0, 0);
    for (int64_t down = 0; down < CELL_INPUTS; down++) {
        uint64_t width = (uint64_t)(top + down) < (uint64_t)x.height ? (uint64_t)x.width : 0;
        int64_t start = (top + down) * x.width + left;
        UNROLLED
        for (int k = 0; k < CELL_INPUTS; k++) {
            bool is_inside = (uint64_t)(left + k) < width;
            LaneBits nonzero = is_inside ? nonzero_lanes(plane + (start + k) * LANES) : 0;
            inputs[down * CELL_INPUTS + k] = nonzero;
            any |= nonzero;
        }
    }
    LaneBits dense = dense_lanes(search, in, any);
    if (!any)
        return;
    for (int k = 0; k < CELL_INPUTS * CELL_INPUTS; k++) {
        cell->nonzero |= (uint32_t)(inputs[k] != 0) << k;
        cell->dense |= (uint32_t)((inputs[k] & dense) != 0) << k;
    }
}

/* Of these lanes of a block of `out`, those that get no term from the window at input `corner`. */
INLINE Mask lanes_without_terms(const Search *search, int64_t out, int corner, Mask lanes)
{
    const WinogradJob *job = search->job;
    for (int64_t in = 0; in < job->in.blocks && bits_of(lanes); in++) {
        const BlockSparsity *block = &search->blocks[in];
        const Ints *weight_masks = search->weight_masks + (in * job->out.blocks + out) * 9;
        Ints terms = {0};
        for (int tap = 0; tap < 9 && block->is_read; tap++)
            terms |= weight_masks[tap] & block->inputs[corner + tap / 3 * CELL_INPUTS + tap % 3];
        lanes &= terms == 0;
    }
    return lanes;
}

static void clear_cell(const Search *search, ZeroCell cell)
{
    const WinogradJob *job = search->job;
    const PaddedImage y = job->out;
    for (int64_t in = 0; in < job->in.blocks; in++)
        read_cell(search, in, &cell);
    for (int down = 0; down < min_i64(CELL_SIZE, y.height - cell.top); down++) {
        for (int across = 0; across < min_i64(CELL_SIZE, y.width - cell.left); across++) {
            int corner = down * CELL_INPUTS + across;
            uint32_t window = FIRST_WINDOW << corner;
            for (int64_t out = 0; out < y.blocks && !(cell.dense & window); out++) {
                Pixel *at = pixel_at(&y, cell.row, out, cell.top + down, cell.left + across);
                Floats result = load(at), bias = bias_of(job, out);
                Mask lanes = result != bias;
                if (cell.nonzero & window)
                    lanes = lanes_without_terms(search, out, corner, lanes);
                store(at, cleared(lanes, result, bias));
            }
        }
    }
}

/* The windows of a cell's results have one pixel in common. If that has a nonzero dense channel, as it
 * usually does, every result has a nonzero term. */
INLINE bool has_dense_centre(const Search *search, ZeroCell cell)
{
    const PaddedImage *x = &search->job->in;
    int64_t down = min_i64(cell.top + 2 - x->padding[0], x->height - 1),
            across = min_i64(cell.left + 2 - x->padding[1], x->width - 1);
    for (int64_t in = 0; in < x->blocks; in++)
        if (dense_lanes(search, in, nonzero_lanes(pixel_at(x, cell.row, in, down, across))))
            return true;
    return false;
}

/* Tasks are [rows, lines of cells]. */
static void loop_winograd_zeros(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    int64_t first = tasks.thread * job->in.blocks, lines = divide_up(job->out.height, CELL_SIZE);
    Search search = {job, job->sparsity + first, (Ints *)job->weight_masks + first * job->out.blocks * 9};
    memset(search.blocks, 0, (size_t)job->in.blocks * sizeof *search.blocks);
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        ZeroCell cell = {.row = task / lines, .top = task % lines * CELL_SIZE};
        for (; cell.left < job->out.width; cell.left += CELL_SIZE)
            if (!has_dense_centre(&search, cell))
                clear_cell(&search, cell);
    }
}
