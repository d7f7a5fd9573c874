/* 3×3 convolutions by Winograd's F(4×4, 3×3), as in Lavin and Gray: 36 multiplications for a tile of 4×4
 * results, in place of 144.
 *
 * With x the 6×6 inputs of a tile and g a filter, y = Aᵀ [(G g Gᵀ) ⊙ (Bᵀ x B)] A. Summed over channels, each
 * of the 36 points of the Winograd domain is one GEMM. The filter's gradient is Gᵀ [(A dy Aᵀ) ⊙ (Bᵀ x B)] G,
 * summed over tiles. winograd_zeros.h then restores the exact zeros. */
#pragma once

#include "devices/cpu/loops/micro_kernel.h"
#include "devices/cpu/loops/winograd_transforms.h"

INLINE WinogradDomain thread_part(WinogradDomain domain, int thread)
{
    domain.at += thread * domain.thread_stride;
    return domain;
}

INLINE float *domain_at(const WinogradDomain *domain, int64_t row, int64_t block)
{
    return domain->at + row * domain->row_stride + block / PANEL_VECTORS * domain->panel_stride +
           block % PANEL_VECTORS * LANES;
}

INLINE VectorGrid points_of(const WinogradDomain *domain, int64_t row, int64_t block)
{
    return (VectorGrid){domain_at(domain, row, block), INPUT_TILE * domain->point_stride,
                        domain->point_stride};
}

/* Numbers first … first + count - 1, of tiles or of blocks. */
typedef struct {
    int64_t first, count;
} IndexRange;

/* The first chunk, when at … end-1 is cut into even chunks of at most `longest`, rounded up to `multiple`. */
INLINE IndexRange next_chunk(int64_t at, int64_t end, int64_t longest, int64_t multiple)
{
    int64_t left = end - at;
    if (left <= 0)
        return (IndexRange){at, 0};
    int64_t chunks = divide_up(left, longest);
    int64_t even_size = round_up(divide_up(left, chunks), multiple);
    return (IndexRange){at, min_i64(even_size, left)};
}

#define EACH_CHUNK(name, begin, end, longest, multiple)                                                      \
    for (IndexRange name = next_chunk(begin, end, longest, multiple); (name).count > 0;                      \
         (name) = next_chunk((name).first + (name).count, end, longest, multiple))

typedef struct {
    int64_t row, down, across;
} Tile;

INLINE Tile tile_number(const WinogradJob *job, int64_t number)
{
    return (Tile){number / job->tiles[1] / job->tiles[0], number / job->tiles[1] % job->tiles[0],
                  number % job->tiles[1]};
}

INLINE void next_tile(const WinogradJob *job, Tile *tile)
{
    if (++tile->across < job->tiles[1])
        return;
    tile->across = 0;
    if (++tile->down < job->tiles[0])
        return;
    tile->down = 0;
    tile->row++;
}

INLINE Pixel *plane_at(const PaddedImage *image, Tile tile, int64_t block)
{
    return image->at + (tile.row * image->blocks + block) * image->height * image->width * LANES;
}

/* Transforms one tile of one plane, which has zeros beyond its edges. As unsigned, a negative coordinate is
 * out of range too. */
INLINE void transform_tile(const PaddedImage *image, Tile tile, int64_t block, VectorGrid to,
                           Transform *transform, int size)
{
    int64_t top = tile.down * OUTPUT_TILE - image->padding[0],
            left = tile.across * OUTPUT_TILE - image->padding[1];
    const Pixel *plane = plane_at(image, tile, block);
    Floats half[INPUT_TILE][INPUT_TILE], in[INPUT_TILE];
    UNROLLED
    for (int row = 0; row < size; row++) {
        uint64_t width = (uint64_t)(top + row) < (uint64_t)image->height ? (uint64_t)image->width : 0;
        int64_t start = (top + row) * image->width + left;
        UNROLLED
        for (int k = 0; k < size; k++)
            in[k] = (uint64_t)(left + k) < width ? load(plane + (start + k) * LANES) : splat(0);
        transform(in, half[row]);
    }
    transform_columns(transform, half, size, to, INPUT_TILE);
}

/* Row 0 of `to` gets the first of the tiles. */
INLINE void transform_tiles(const WinogradJob *job, PaddedImage image, IndexRange tiles, IndexRange blocks,
                            WinogradDomain to, Transform *transform, int size)
{
    for (int64_t block = blocks.first; block < blocks.first + blocks.count; block++) {
        Tile tile = tile_number(job, tiles.first);
        for (int64_t k = 0; k < tiles.count; k++, next_tile(job, &tile))
            transform_tile(&image, tile, block, points_of(&to, k, block), transform, size);
    }
}

static void transform_inputs(const WinogradJob *job, IndexRange tiles, IndexRange blocks, WinogradDomain to)
{
    transform_tiles(job, job->in, tiles, blocks, to, input_transform, INPUT_TILE);
}

static void transform_output_grads(const WinogradJob *job, IndexRange tiles, IndexRange blocks,
                                   WinogradDomain to)
{
    transform_tiles(job, job->out, tiles, blocks, to, output_grad_transform, OUTPUT_TILE);
}

INLINE Floats bias_of(const WinogradJob *job, int64_t block)
{
    return job->bias ? load_some(job->bias + block * LANES, job->out.channels - block * LANES) : splat(0);
}

/* Back from the Winograd domain, with the bias. `from` starts at the first tile and the first block. */
static void transform_outputs(const WinogradJob *job, IndexRange tiles, IndexRange blocks,
                              WinogradDomain from)
{
    const PaddedImage image = job->out;
    for (int64_t block = blocks.first; block < blocks.first + blocks.count; block++) {
        Floats bias = bias_of(job, block);
        Tile tile = tile_number(job, tiles.first);
        for (int64_t k = 0; k < tiles.count; k++, next_tile(job, &tile)) {
            Floats y[OUTPUT_TILE][OUTPUT_TILE];
            transform_2d(output_transform, points_of(&from, k, block - blocks.first), INPUT_TILE,
                         (VectorGrid){(float *)y, OUTPUT_TILE * LANES, LANES}, OUTPUT_TILE);
            int64_t top = tile.down * OUTPUT_TILE, left = tile.across * OUTPUT_TILE;
            Pixel *corner = plane_at(&image, tile, block) + (top * image.width + left) * LANES;
            UNROLLED
            for (int at = 0; at < OUTPUT_TILE * OUTPUT_TILE; at++) {
                int row = at / OUTPUT_TILE, column = at % OUTPUT_TILE;
                if (top + row < image.height && left + column < image.width)
                    store(corner + (row * image.width + column) * LANES, y[row][column] + bias);
            }
        }
    }
}

/* The filters between two blocks: [3, 3, in lanes, out lanes]. */
#define FILTER_BLOCK (9 * LANES * LANES)

INLINE VectorGrid filter_of(float *weights, int64_t lane)
{
    return (VectorGrid){weights + lane * LANES, 3 * LANES * LANES, LANES * LANES};
}

/* The filters from `in_block` to `out_block`: the weight's own; or, for the input's gradient, those rotated
 * by 180° and with their channels transposed, made in `flipped`. */
INLINE float *filter_block(const WinogradJob *job, int64_t in_block, int64_t out_block,
                           Floats flipped[9][LANES])
{
    if (!job->is_flipped)
        return job->weight + (out_block * job->in.blocks + in_block) * FILTER_BLOCK;
    const float *weights = job->weight + (in_block * job->out.blocks + out_block) * FILTER_BLOCK;
    for (int tap = 0; tap < 9; tap++)
        transpose_square(weights + (8 - tap) * LANES * LANES, (float *)flipped[tap], LANES);
    return (float *)flipped;
}

/* Fills LANES rows of one block of `to`. */
static void transform_filters(const WinogradJob *job, int64_t in_block, int64_t out_block, WinogradDomain to,
                              int64_t row, int64_t block)
{
    Floats flipped[9][LANES];
    float *weights = filter_block(job, in_block, out_block, flipped);
    for (int64_t lane = 0; lane < LANES; lane++)
        transform_2d(filter_transform, filter_of(weights, lane), 3, points_of(&to, row + lane, block),
                     INPUT_TILE);
}

/* What the next transforms will read and write, to be prefetched during the GEMMs. */
typedef struct {
    const WinogradJob *job;
    IndexRange tiles, in, out;
} Prefetch;

/* The next chunk's part of this panel of `out`; with the first panel, also its part of `in`. */
INLINE Prefetch prefetch_of_next_chunk(const WinogradJob *job, IndexRange tiles, int64_t end,
                                       IndexRange panel)
{
    IndexRange next = next_chunk(tiles.first + tiles.count, end, job->chunk_tiles, 1);
    return (Prefetch){job, next, {0, panel.first == 0 ? job->in.blocks : 0}, panel};
}

INLINE void prefetch_tile(const PaddedImage *image, Tile tile, IndexRange blocks)
{
    int64_t top = tile.down > 0 ? tile.down * OUTPUT_TILE + image->padding[0] : 0;
    int64_t left = tile.across * OUTPUT_TILE;
    int64_t end = min_i64((tile.down + 1) * OUTPUT_TILE + image->padding[0], image->height);
    for (int64_t block = blocks.first; block < blocks.first + blocks.count; block++)
        for (int64_t row = top; row < end; row++)
            for (int k = 0; k < OUTPUT_TILE; k++)
                prefetch(plane_at(image, tile, block) + (row * image->width + left + k) * LANES);
}

/* One GEMM for each point, of one panel's width at most. `strides` step a, b and c to the next point. */
static void batched_gemm(GemmArgs args, int64_t rows, const int64_t strides[3], Prefetch next)
{
    for (int64_t point = 0; point < TILE_POINTS; point++) {
        int64_t end = next.tiles.count * (point + 1) / TILE_POINTS;
        for (int64_t k = next.tiles.count * point / TILE_POINTS; k < end; k++) {
            Tile tile = tile_number(next.job, next.tiles.first + k);
            prefetch_tile(&next.job->in, tile, next.in);
            prefetch_tile(&next.job->out, tile, next.out);
        }
        args.ahead = args.b + strides[1];
        gemm_panel(args, rows);
        args.a += strides[0];
        args.b += strides[1];
        args.c += strides[2];
    }
}

/* outputs = inputs · filters, each from its start. */
INLINE void batched_gemm_forward(WinogradDomain inputs, WinogradDomain filters, WinogradDomain outputs,
                                 int64_t tiles, int64_t in_blocks, int64_t out_blocks, bool accumulates,
                                 Prefetch next)
{
    GemmArgs args = {
        .a = inputs.at,
        .b = filters.at,
        .c = outputs.at,
        .depth = in_blocks * LANES,
        .columns = out_blocks * LANES,
        .a_row_stride = inputs.row_stride,
        .a_depth_stride = 1,
        .b_depth_stride = filters.row_stride,
        .c_row_stride = outputs.row_stride,
        .accumulates = accumulates,
    };
    batched_gemm(args, tiles, (int64_t[]){inputs.point_stride, filters.point_stride, outputs.point_stride},
                 next);
}

/* filters = inputsᵀ · outputs, each from its start. */
INLINE void batched_gemm_weight_grad(WinogradDomain inputs, WinogradDomain filters, WinogradDomain outputs,
                                     int64_t tiles, int64_t in_blocks, int64_t out_blocks, bool accumulates,
                                     Prefetch next)
{
    GemmArgs args = {
        .a = inputs.at,
        .b = outputs.at,
        .c = filters.at,
        .depth = tiles,
        .columns = out_blocks * LANES,
        .a_row_stride = 1,
        .a_depth_stride = inputs.row_stride,
        .b_depth_stride = outputs.row_stride,
        .c_row_stride = filters.row_stride,
        .accumulates = accumulates,
    };
    batched_gemm(args, in_blocks * LANES,
                 (int64_t[]){inputs.point_stride, outputs.point_stride, filters.point_stride}, next);
}

INLINE WinogradDomain starting_at(WinogradDomain domain, int64_t row, int64_t block)
{
    domain.at = domain_at(&domain, row, block);
    return domain;
}

INLINE IndexRange panel_number(const WinogradJob *job, int64_t panel)
{
    return (IndexRange){panel * PANEL_VECTORS,
                        min_i64(PANEL_VECTORS, job->out.blocks - panel * PANEL_VECTORS)};
}

/* Tasks are [in blocks, out blocks]. */
static void loop_winograd_filters(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        int64_t in = task / job->out.blocks, out = task % job->out.blocks;
        transform_filters(job, in, out, job->filters, in * LANES, out);
    }
}

/* Tasks are in blocks. */
static void loop_winograd_inputs(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    transform_inputs(job, (IndexRange){0, job->tile_count},
                     (IndexRange){tasks.begin, tasks.end - tasks.begin}, job->inputs);
}

/* Tasks are tiles. */
static void loop_winograd_by_tiles(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    WinogradDomain inputs = thread_part(job->inputs, tasks.thread),
                   outputs = thread_part(job->outputs, tasks.thread);
    EACH_CHUNK(tiles, tasks.begin, tasks.end, job->chunk_tiles, MICRO_ROWS)
    {
        transform_inputs(job, tiles, (IndexRange){0, job->in.blocks}, inputs);
        for (int64_t panel = 0; panel * PANEL_VECTORS < job->out.blocks; panel++) {
            IndexRange blocks = panel_number(job, panel);
            batched_gemm_forward(inputs, starting_at(job->filters, 0, blocks.first), outputs, tiles.count,
                                 job->in.blocks, blocks.count, false,
                                 prefetch_of_next_chunk(job, tiles, tasks.end, blocks));
            transform_outputs(job, tiles, blocks, outputs);
        }
    }
}

static void forward_panel(const WinogradJob *job, IndexRange tiles, IndexRange out, int thread)
{
    WinogradDomain filters = thread_part(job->filters, thread), outputs = thread_part(job->outputs, thread);
    EACH_CHUNK(in, 0, job->in.blocks, job->chunk_blocks, 1)
    {
        for (int64_t block = 0; block < out.count; block++)
            for (int64_t k = 0; k < in.count; k++)
                transform_filters(job, in.first + k, out.first + block, filters, k * LANES, block);
        batched_gemm_forward(starting_at(job->inputs, tiles.first, in.first), filters, outputs, tiles.count,
                             in.count, out.count, in.first > 0, (Prefetch){0});
    }
    transform_outputs(job, tiles, out, outputs);
}

/* Where tasks are [outer, `inner`]: the inner numbers of those at one outer number. */
INLINE Tasks inner_tasks(Tasks tasks, int64_t outer, int64_t inner)
{
    return (Tasks){max_i64(tasks.begin - outer * inner, 0), min_i64(tasks.end - outer * inner, inner),
                   tasks.thread};
}

/* Tasks are [chunks of tiles, out blocks]. */
static void loop_winograd_by_channels(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    int64_t chunk = 0;
    EACH_CHUNK(tiles, 0, job->tile_count, job->chunk_tiles, MICRO_ROWS)
    {
        Tasks own = inner_tasks(tasks, chunk++, job->out.blocks);
        EACH_CHUNK(out, own.begin, own.end, PANEL_VECTORS, 1)
        {
            forward_panel(job, tiles, out, tasks.thread);
        }
    }
}

/* Back from the Winograd domain: one filter block's gradient, from the first LANES rows of `from`. */
static void transform_filter_grads(const WinogradJob *job, int64_t in_block, int64_t out_block,
                                   WinogradDomain from, bool accumulates)
{
    float part[FILTER_BLOCK], *weights = job->weight + (out_block * job->in.blocks + in_block) * FILTER_BLOCK;
    for (int64_t lane = 0; lane < LANES; lane++)
        transform_2d(filter_grad_transform, points_of(&from, lane, 0), INPUT_TILE,
                     filter_of(accumulates ? part : weights, lane), 3);
    if (!accumulates)
        return;
    for (int64_t at = 0; at < FILTER_BLOCK; at += LANES)
        store(weights + at, load(weights + at) + load(part + at));
}

/* Tasks are tiles. Each thread sums into filters of its own, which loop_winograd_grad_filters adds up. */
static void loop_winograd_grad_by_tiles(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    WinogradDomain inputs = thread_part(job->inputs, tasks.thread),
                   outputs = thread_part(job->outputs, tasks.thread);
    WinogradDomain filters = thread_part(job->filters, tasks.thread);
    if (tasks.begin == tasks.end)
        memset(filters.at, 0, (size_t)filters.thread_stride * sizeof(float));
    EACH_CHUNK(tiles, tasks.begin, tasks.end, job->chunk_tiles, 1)
    {
        transform_inputs(job, tiles, (IndexRange){0, job->in.blocks}, inputs);
        for (int64_t panel = 0; panel * PANEL_VECTORS < job->out.blocks; panel++) {
            IndexRange blocks = panel_number(job, panel);
            transform_output_grads(job, tiles, blocks, outputs);
            batched_gemm_weight_grad(inputs, starting_at(filters, 0, blocks.first), outputs, tiles.count,
                                     job->in.blocks, blocks.count, tiles.first > tasks.begin,
                                     prefetch_of_next_chunk(job, tiles, tasks.end, blocks));
        }
    }
}

/* Tasks are [in blocks, out blocks]. */
static void loop_winograd_grad_filters(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        int64_t in = task / job->out.blocks, out = task % job->out.blocks;
        for (int thread = 0; thread < job->threads; thread++)
            transform_filter_grads(
                job, in, out, starting_at(thread_part(job->filters, thread), in * LANES, out), thread > 0);
    }
}

static void weight_grad_panel(const WinogradJob *job, IndexRange tiles, IndexRange out, Tasks in_blocks)
{
    WinogradDomain filters = thread_part(job->filters, in_blocks.thread),
                   outputs = thread_part(job->outputs, in_blocks.thread);
    transform_output_grads(job, tiles, out, outputs);
    EACH_CHUNK(in, in_blocks.begin, in_blocks.end, job->chunk_blocks, 1)
    {
        batched_gemm_weight_grad(starting_at(job->inputs, tiles.first, in.first), filters, outputs,
                                 tiles.count, in.count, out.count, false, (Prefetch){0});
        for (int64_t block = 0; block < out.count; block++)
            for (int64_t k = 0; k < in.count; k++)
                transform_filter_grads(job, in.first + k, out.first + block,
                                       starting_at(filters, k * LANES, block), tiles.first > 0);
    }
}

/* Tasks are [panels of out blocks, in blocks]. */
static void loop_winograd_grad_by_channels(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    EACH_CHUNK(tiles, 0, job->tile_count, job->chunk_tiles, 1)
    {
        for (int64_t panel = 0; panel * PANEL_VECTORS < job->out.blocks; panel++) {
            Tasks own = inner_tasks(tasks, panel, job->in.blocks);
            if (own.begin < own.end)
                weight_grad_panel(job, tiles, panel_number(job, panel), own);
        }
    }
}
