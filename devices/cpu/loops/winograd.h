/* 3×3 convolutions by Winograd's F(4×4, 3×3): 36 products for a patch of 4×4 results, in place of 144.
 *
 * With x the 6×6 inputs of a patch and g a filter, y = Aᵀ [(G g Gᵀ) ⊙ (Bᵀ x B)] A. Summed over channels,
 * each of the 36 points is one matrix product. The filter's gradient is Gᵀ [(A dy Aᵀ) ⊙ (Bᵀ x B)] G, summed
 * over patches. winograd_zeros.h then restores the exact zeros. */
#pragma once

#include "devices/cpu/loops/micro_kernel.h"
#include "devices/cpu/loops/winograd_transforms.h"

INLINE Spectrum own_part(Spectrum spectrum, int thread)
{
    spectrum.at += thread * spectrum.thread_stride;
    return spectrum;
}

INLINE float *spectrum_at(const Spectrum *spectrum, int64_t row, int64_t block)
{
    return spectrum->at + row * spectrum->row_stride + block / TILE_VECTORS * spectrum->panel_stride +
           block % TILE_VECTORS * LANES;
}

INLINE Square points_of(const Spectrum *spectrum, int64_t row, int64_t block)
{
    return (Square){spectrum_at(spectrum, row, block), PATCH_REACH * spectrum->point_stride,
                    spectrum->point_stride};
}

/* Numbers first … first + count - 1, of patches or of blocks. */
typedef struct {
    int64_t first, count;
} Stretch;

/* The next of the even stretches, none longer than `longest`, that fill at … end-1. */
INLINE Stretch stretch_from(int64_t at, int64_t end, int64_t longest, int64_t multiple)
{
    int64_t left = end - at;
    return (Stretch){
        at, left > 0 ? min_i64(round_up(divide_up(left, divide_up(left, longest)), multiple), left) : 0};
}

#define EACH_STRETCH(name, begin, end, longest, multiple)                                                    \
    for (Stretch name = stretch_from(begin, end, longest, multiple); (name).count > 0;                       \
         (name) = stretch_from((name).first + (name).count, end, longest, multiple))

typedef struct {
    int64_t row, down, across;
} Patch;

INLINE Patch patch_number(const WinogradJob *job, int64_t number)
{
    return (Patch){number / job->patches[1] / job->patches[0], number / job->patches[1] % job->patches[0],
                   number % job->patches[1]};
}

INLINE void next_patch(const WinogradJob *job, Patch *patch)
{
    if (++patch->across < job->patches[1])
        return;
    patch->across = 0;
    if (++patch->down < job->patches[0])
        return;
    patch->down = 0;
    patch->row++;
}

INLINE Pixel *plane_at(const Planes *planes, Patch patch, int64_t block)
{
    return planes->at + (patch.row * planes->blocks + block) * planes->height * planes->width * LANES;
}

/* Transforms the patch's square of one plane, which has zeros beyond its edges. */
INLINE void spread_patch(const Planes *planes, Patch patch, int64_t block, Square to, Transform *transform,
                         int size)
{
    int64_t top = patch.down * PATCH_SIZE - planes->padding[0],
            left = patch.across * PATCH_SIZE - planes->padding[1];
    const Pixel *plane = plane_at(planes, patch, block);
    Floats half[PATCH_REACH][PATCH_REACH], in[PATCH_REACH];
    UNROLLED
    for (int row = 0; row < size; row++) {
        uint64_t width = (uint64_t)(top + row) < (uint64_t)planes->height ? (uint64_t)planes->width : 0;
        int64_t start = (top + row) * planes->width + left;
        UNROLLED
        for (int k = 0; k < size; k++)
            in[k] = (uint64_t)(left + k) < width ? load(plane + (start + k) * LANES) : splat(0);
        transform(in, half[row]);
    }
    transform_columns(transform, half, size, to, PATCH_REACH);
}

/* Row 0 of the spectrum gets the first of the patches. */
INLINE void spread_patches(const WinogradJob *job, Planes planes, Stretch patches, Stretch blocks,
                           Spectrum to, Transform *transform, int size)
{
    for (int64_t block = blocks.first; block < blocks.first + blocks.count; block++) {
        Patch patch = patch_number(job, patches.first);
        for (int64_t k = 0; k < patches.count; k++, next_patch(job, &patch))
            spread_patch(&planes, patch, block, points_of(&to, k, block), transform, size);
    }
}

static void spread_inputs(const WinogradJob *job, Stretch patches, Stretch blocks, Spectrum to)
{
    spread_patches(job, job->in, patches, blocks, to, spread_input, PATCH_REACH);
}

static void spread_outputs(const WinogradJob *job, Stretch patches, Stretch blocks, Spectrum to)
{
    spread_patches(job, job->out, patches, blocks, to, spread_output, PATCH_SIZE);
}

INLINE Floats bias_of(const WinogradJob *job, int64_t block)
{
    return job->bias ? load_some(job->bias + block * LANES, job->out.channels - block * LANES) : splat(0);
}

/* The spectrum starts at the first of the patches and the first of the blocks. */
static void gather_outputs(const WinogradJob *job, Stretch patches, Stretch blocks, Spectrum from)
{
    const Planes planes = job->out;
    for (int64_t block = blocks.first; block < blocks.first + blocks.count; block++) {
        Floats bias = bias_of(job, block);
        Patch patch = patch_number(job, patches.first);
        for (int64_t k = 0; k < patches.count; k++, next_patch(job, &patch)) {
            Floats y[PATCH_SIZE][PATCH_SIZE];
            transform_square(gather_output, points_of(&from, k, block - blocks.first), PATCH_REACH,
                             (Square){(float *)y, PATCH_SIZE * LANES, LANES}, PATCH_SIZE);
            int64_t top = patch.down * PATCH_SIZE, left = patch.across * PATCH_SIZE;
            Pixel *corner = plane_at(&planes, patch, block) + (top * planes.width + left) * LANES;
            UNROLLED
            for (int at = 0; at < PATCH_SIZE * PATCH_SIZE; at++) {
                int row = at / PATCH_SIZE, column = at % PATCH_SIZE;
                if (top + row < planes.height && left + column < planes.width)
                    store(corner + (row * planes.width + column) * LANES, y[row][column] + bias);
            }
        }
    }
}

/* The filters between two blocks: [3, 3, in lanes, out lanes]. */
#define FILTER_TILE (9 * LANES * LANES)

INLINE Square filter_of(float *tile, int64_t lane)
{
    return (Square){tile + lane * LANES, 3 * LANES * LANES, LANES * LANES};
}

/* The tile that leads from `in` to `out`: the weight's own, or its mirror image, made in `mirrored`. */
INLINE float *filter_tile(const WinogradJob *job, int64_t in_block, int64_t out_block,
                          Floats mirrored[9][LANES])
{
    if (!job->is_mirrored)
        return job->weight + (out_block * job->in.blocks + in_block) * FILTER_TILE;
    const float *tile = job->weight + (in_block * job->out.blocks + out_block) * FILTER_TILE;
    for (int place = 0; place < 9; place++)
        transpose_square(tile + (8 - place) * LANES * LANES, (float *)mirrored[place], LANES);
    return (float *)mirrored;
}

/* Fills LANES rows of one block of the spectrum. */
static void spread_filters(const WinogradJob *job, int64_t in_block, int64_t out_block, Spectrum to,
                           int64_t row, int64_t block)
{
    Floats mirrored[9][LANES];
    float *tile = filter_tile(job, in_block, out_block, mirrored);
    for (int64_t lane = 0; lane < LANES; lane++)
        transform_square(spread_filter, filter_of(tile, lane), 3, points_of(&to, row + lane, block),
                         PATCH_REACH);
}

/* What the next transforms will read and write. Fetched during the products, it costs no waiting. */
typedef struct {
    const WinogradJob *job;
    Stretch patches, in, out;
} Upcoming;

/* The next band's part of this panel of `out`; with the first panel, also its part of `in`. */
INLINE Upcoming upcoming(const WinogradJob *job, Stretch patches, int64_t end, Stretch panel)
{
    Stretch next = stretch_from(patches.first + patches.count, end, job->band_patches, 1);
    return (Upcoming){job, next, {0, panel.first == 0 ? job->in.blocks : 0}, panel};
}

INLINE void fetch_patch(const Planes *planes, Patch patch, Stretch blocks)
{
    int64_t top = patch.down * PATCH_SIZE + planes->padding[0] * (patch.down > 0),
            left = patch.across * PATCH_SIZE;
    int64_t end = min_i64((patch.down + 1) * PATCH_SIZE + planes->padding[0], planes->height);
    for (int64_t block = blocks.first; block < blocks.first + blocks.count; block++)
        for (int64_t row = top; row < end; row++)
            for (int k = 0; k < PATCH_SIZE; k++)
                fetch(plane_at(planes, patch, block) + (row * planes->width + left + k) * LANES);
}

/* One product for each point, of one panel's width at most. `strides` lead a, b and c to the next point. */
static void multiply_points(Tile tile, int64_t rows, const int64_t strides[3], Upcoming next)
{
    for (int64_t point = 0; point < PATCH_POINTS; point++) {
        int64_t end = next.patches.count * (point + 1) / PATCH_POINTS;
        for (int64_t k = next.patches.count * point / PATCH_POINTS; k < end; k++) {
            Patch patch = patch_number(next.job, next.patches.first + k);
            fetch_patch(&next.job->in, patch, next.in);
            fetch_patch(&next.job->out, patch, next.out);
        }
        tile.ahead = tile.b + strides[1];
        multiply_rows(tile, rows);
        tile.a += strides[0];
        tile.b += strides[1];
        tile.c += strides[2];
    }
}

/* outputs = inputs · filters, each from its start. */
INLINE void convolve_points(Spectrum inputs, Spectrum filters, Spectrum outputs, int64_t patches,
                            int64_t in_blocks, int64_t out_blocks, bool accumulates, Upcoming next)
{
    Tile tile = {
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
    multiply_points(tile, patches,
                    (int64_t[]){inputs.point_stride, filters.point_stride, outputs.point_stride}, next);
}

/* filters = inputsᵀ · outputs, each from its start. */
INLINE void correlate_points(Spectrum inputs, Spectrum filters, Spectrum outputs, int64_t patches,
                             int64_t in_blocks, int64_t out_blocks, bool accumulates, Upcoming next)
{
    Tile tile = {
        .a = inputs.at,
        .b = outputs.at,
        .c = filters.at,
        .depth = patches,
        .columns = out_blocks * LANES,
        .a_row_stride = 1,
        .a_depth_stride = inputs.row_stride,
        .b_depth_stride = outputs.row_stride,
        .c_row_stride = filters.row_stride,
        .accumulates = accumulates,
    };
    multiply_points(tile, in_blocks * LANES,
                    (int64_t[]){inputs.point_stride, outputs.point_stride, filters.point_stride}, next);
}

INLINE Spectrum starting_at(Spectrum spectrum, int64_t row, int64_t block)
{
    spectrum.at = spectrum_at(&spectrum, row, block);
    return spectrum;
}

INLINE Stretch panel_number(const WinogradJob *job, int64_t panel)
{
    return (Stretch){panel * TILE_VECTORS, min_i64(TILE_VECTORS, job->out.blocks - panel * TILE_VECTORS)};
}

/* Tasks are [in blocks, out blocks]. */
static void loop_winograd_filters(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        int64_t in = task / job->out.blocks, out = task % job->out.blocks;
        spread_filters(job, in, out, job->filters, in * LANES, out);
    }
}

/* Tasks are in blocks. */
static void loop_winograd_inputs(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    spread_inputs(job, (Stretch){0, job->patch_count}, (Stretch){tasks.begin, tasks.end - tasks.begin},
                  job->inputs);
}

/* Tasks are patches. */
static void loop_winograd_by_patches(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    Spectrum inputs = own_part(job->inputs, tasks.thread), outputs = own_part(job->outputs, tasks.thread);
    EACH_STRETCH(patches, tasks.begin, tasks.end, job->band_patches, TILE_ROWS)
    {
        spread_inputs(job, patches, (Stretch){0, job->in.blocks}, inputs);
        for (int64_t panel = 0; panel * TILE_VECTORS < job->out.blocks; panel++) {
            Stretch blocks = panel_number(job, panel);
            convolve_points(inputs, starting_at(job->filters, 0, blocks.first), outputs, patches.count,
                            job->in.blocks, blocks.count, false, upcoming(job, patches, tasks.end, blocks));
            gather_outputs(job, patches, blocks, outputs);
        }
    }
}

static void convolve_panel(const WinogradJob *job, Stretch patches, Stretch out, int thread)
{
    Spectrum filters = own_part(job->filters, thread), outputs = own_part(job->outputs, thread);
    EACH_STRETCH(in, 0, job->in.blocks, job->band_blocks, 1)
    {
        for (int64_t block = 0; block < out.count; block++)
            for (int64_t k = 0; k < in.count; k++)
                spread_filters(job, in.first + k, out.first + block, filters, k * LANES, block);
        convolve_points(starting_at(job->inputs, patches.first, in.first), filters, outputs, patches.count,
                        in.count, out.count, in.first > 0, (Upcoming){0});
    }
    gather_outputs(job, patches, out, outputs);
}

/* Where tasks are [outer, `inner`]: the inner numbers of those at one outer number. */
INLINE Tasks inner_tasks(Tasks tasks, int64_t outer, int64_t inner)
{
    return (Tasks){max_i64(tasks.begin - outer * inner, 0), min_i64(tasks.end - outer * inner, inner),
                   tasks.thread};
}

/* Tasks are [bands of patches, out blocks]. */
static void loop_winograd_by_channels(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    int64_t band = 0;
    EACH_STRETCH(patches, 0, job->patch_count, job->band_patches, TILE_ROWS)
    {
        Tasks own = inner_tasks(tasks, band++, job->out.blocks);
        EACH_STRETCH(out, own.begin, own.end, TILE_VECTORS, 1)
        convolve_panel(job, patches, out, tasks.thread);
    }
}

/* Gives one tile of filters its gradient, from the spectrum's first LANES rows. */
static void gather_filters(const WinogradJob *job, int64_t in_block, int64_t out_block, Spectrum from,
                           bool accumulates)
{
    float part[FILTER_TILE], *tile = job->weight + (out_block * job->in.blocks + in_block) * FILTER_TILE;
    for (int64_t lane = 0; lane < LANES; lane++)
        transform_square(gather_filter, points_of(&from, lane, 0), PATCH_REACH,
                         filter_of(accumulates ? part : tile, lane), 3);
    for (int64_t at = 0; accumulates && at < FILTER_TILE; at += LANES)
        store(tile + at, load(tile + at) + load(part + at));
}

/* Tasks are patches. Each thread sums into a spectrum of its own. */
static void loop_winograd_grad_by_patches(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    Spectrum inputs = own_part(job->inputs, tasks.thread), outputs = own_part(job->outputs, tasks.thread);
    Spectrum filters = own_part(job->filters, tasks.thread);
    if (tasks.begin == tasks.end)
        memset(filters.at, 0, (size_t)filters.thread_stride * sizeof(float));
    EACH_STRETCH(patches, tasks.begin, tasks.end, job->band_patches, 1)
    {
        spread_inputs(job, patches, (Stretch){0, job->in.blocks}, inputs);
        for (int64_t panel = 0; panel * TILE_VECTORS < job->out.blocks; panel++) {
            Stretch blocks = panel_number(job, panel);
            spread_outputs(job, patches, blocks, outputs);
            correlate_points(inputs, starting_at(filters, 0, blocks.first), outputs, patches.count,
                             job->in.blocks, blocks.count, patches.first > tasks.begin,
                             upcoming(job, patches, tasks.end, blocks));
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
            gather_filters(job, in, out, starting_at(own_part(job->filters, thread), in * LANES, out),
                           thread > 0);
    }
}

static void correlate_panel(const WinogradJob *job, Stretch patches, Stretch out, Tasks in_blocks)
{
    Spectrum filters = own_part(job->filters, in_blocks.thread),
             outputs = own_part(job->outputs, in_blocks.thread);
    spread_outputs(job, patches, out, outputs);
    EACH_STRETCH(in, in_blocks.begin, in_blocks.end, job->band_blocks, 1)
    {
        correlate_points(starting_at(job->inputs, patches.first, in.first), filters, outputs, patches.count,
                         in.count, out.count, false, (Upcoming){0});
        for (int64_t block = 0; block < out.count; block++)
            for (int64_t k = 0; k < in.count; k++)
                gather_filters(job, in.first + k, out.first + block, starting_at(filters, k * LANES, block),
                               patches.first > 0);
    }
}

/* Tasks are [panels of out blocks, in blocks]. */
static void loop_winograd_grad_by_channels(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    EACH_STRETCH(patches, 0, job->patch_count, job->band_patches, 1)
    {
        for (int64_t panel = 0; panel * TILE_VECTORS < job->out.blocks; panel++) {
            Tasks own = inner_tasks(tasks, panel, job->in.blocks);
            if (own.begin < own.end)
                correlate_panel(job, patches, panel_number(job, panel), own);
        }
    }
}
