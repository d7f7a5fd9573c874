/* Of the inputs and the filters, the smaller is transformed to the Winograd domain whole. The other is
 * transformed a chunk at a time, and used while it is in cache. */
#include "devices/cpu/lower/winograd.h"

#include "devices/cpu/lower/convolution_operands.h"

/* With fewer channels or tiles, the transforms cost more than they save. */
enum { MIN_CHANNELS = 16, MIN_TILES = 4 };

/* In bytes. Filters that fit a core's own cache leave room for only a short chunk of tiles. Those that do not
 * even fit the shared one are cheaper to transform again for each chunk than to read. */
enum { SMALL_FILTERS = 640 << 10, LARGE_FILTERS = 4 << 20 };
enum { SHORT_CHUNK = 4 * MICRO_ROWS, USUAL_CHUNK = 8 * MICRO_ROWS, LONG_CHUNK = 22 * MICRO_ROWS };
/* Input channels in a chunk. Each chunk goes over all of the outputs again, so more tiles call for more. */
enum { FEW_CHANNELS = 48, MANY_CHANNELS = 256 };

static int64_t tiles_along(const Convolution *conv, int axis)
{
    const int64_t *size = conv->pass == CONV_GRAD_INPUT ? conv->window.in : conv->window.out;
    return divide_up(size[axis], OUTPUT_TILE);
}

bool suits_winograd(const Convolution *conv)
{
    const Window *window = &conv->window;
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] != 3 || window->stride[axis] != 1 || window->dilation[axis] != 1 ||
            window->padding[axis] > 2 || window->out[axis] < 3)
            return false;
    int64_t tiles =
        conv->rows * divide_up(window->out[0], OUTPUT_TILE) * divide_up(window->out[1], OUTPUT_TILE);
    int64_t channels = min_i64(conv->in_channels, conv->out_channels);
    return conv->groups == 1 && channels >= MIN_CHANNELS && tiles >= MIN_TILES;
}

/* Strides are an odd number of cache lines, so that neither rows nor points compete for a cache's sets. */
static int64_t odd_cache_lines(int64_t floats)
{
    int64_t line = BUFFER_ALIGNMENT / sizeof(float);
    return (divide_up(floats, line) | 1) * line;
}

/* For GEMM's a, which the micro-kernel reads an element at a time. */
static void add_row_major_scratch(Lowering *lowering, WinogradDomain *domain, int64_t rows, int64_t blocks,
                                  int copies)
{
    domain->row_stride = odd_cache_lines(blocks * lowering->loops->lanes);
    domain->panel_stride = lowering->loops->panel_columns;
    domain->point_stride = odd_cache_lines(rows * domain->row_stride);
    domain->thread_stride = TILE_POINTS * domain->point_stride;
    write_new_buffer(lowering, &domain->at, copies * domain->thread_stride * (int64_t)sizeof(float));
}

/* For GEMM's b and c. With one panel, every block of channels uses that one in turn. */
static void add_panel_scratch(Lowering *lowering, WinogradDomain *domain, int64_t rows, int64_t blocks,
                              int copies)
{
    int64_t columns = blocks * lowering->loops->lanes,
            panels = divide_up(columns, lowering->loops->panel_columns);
    domain->row_stride = min_i64(columns, lowering->loops->panel_columns);
    domain->point_stride = odd_cache_lines(rows * domain->row_stride);
    domain->panel_stride = panels > 1 ? TILE_POINTS * domain->point_stride : 0;
    domain->thread_stride = panels * TILE_POINTS * domain->point_stride;
    write_new_buffer(lowering, &domain->at, copies * domain->thread_stride * (int64_t)sizeof(float));
}

static int64_t work_of(const Lowering *lowering, const WinogradJob *job)
{
    return job->tile_count * TILE_POINTS * (job->in.blocks + job->out.blocks) * lowering->loops->lanes;
}

static int64_t blocks_in_panel(const Lowering *lowering, const WinogradJob *job)
{
    return min_i64(job->out.blocks, lowering->loops->panel_columns / lowering->loops->lanes);
}

static int64_t filter_bytes(const Lowering *lowering, const WinogradJob *job)
{
    int64_t lanes = lowering->loops->lanes;
    return TILE_POINTS * job->in.blocks * lanes * job->out.blocks * lanes * (int64_t)sizeof(float);
}

/* The filters are transformed whole, and the threads share out the tiles. */
static void split_by_tiles(Lowering *lowering, WinogradJob *job, bool is_weight_grad)
{
    const Loops *loops = lowering->loops;
    int64_t work = work_of(lowering, job), filter_blocks = job->in.blocks * job->out.blocks;
    job->chunk_tiles =
        is_weight_grad || filter_bytes(lowering, job) > SMALL_FILTERS ? USUAL_CHUNK : SHORT_CHUNK;
    add_row_major_scratch(lowering, &job->inputs, job->chunk_tiles, job->in.blocks, job->threads);
    add_panel_scratch(lowering, &job->outputs, job->chunk_tiles, blocks_in_panel(lowering, job),
                      job->threads);
    add_panel_scratch(lowering, &job->filters, job->in.blocks * loops->lanes, job->out.blocks,
                      is_weight_grad ? job->threads : 1);
    if (is_weight_grad) {
        add_loop(lowering, loops->winograd_grad_by_tiles, job, job->tile_count, work);
        add_loop(lowering, loops->winograd_grad_filters, job, filter_blocks, work);
    } else {
        add_loop(lowering, loops->winograd_filters, job, filter_blocks, work);
        add_loop(lowering, loops->winograd_by_tiles, job, job->tile_count, work);
    }
}

/* The inputs are transformed whole, and the threads share out the channels. */
static void split_by_channels(Lowering *lowering, WinogradJob *job, bool is_weight_grad)
{
    const Loops *loops = lowering->loops;
    int64_t work = work_of(lowering, job), panel = blocks_in_panel(lowering, job);
    int64_t channels = is_weight_grad ? MANY_CHANNELS / 2 : MANY_CHANNELS;
    if (job->tile_count <= SHORT_CHUNK)
        channels = FEW_CHANNELS;
    job->chunk_blocks = min_i64(job->in.blocks, channels / loops->lanes);
    job->chunk_tiles = min_i64(job->tile_count, LONG_CHUNK);
    add_row_major_scratch(lowering, &job->inputs, job->tile_count, job->in.blocks, 1);
    add_panel_scratch(lowering, &job->outputs, job->chunk_tiles, panel, job->threads);
    add_panel_scratch(lowering, &job->filters, job->chunk_blocks * loops->lanes, panel, job->threads);
    add_loop(lowering, loops->winograd_inputs, job, job->in.blocks, work);
    if (is_weight_grad)
        add_loop(lowering, loops->winograd_grad_by_channels, job,
                 divide_up(job->out.blocks, panel) * job->in.blocks, work);
    else
        add_loop(lowering, loops->winograd_by_channels, job,
                 divide_up(job->tile_count, job->chunk_tiles) * job->out.blocks, work);
}

static void restore_zeros(Lowering *lowering, WinogradJob *job, bool is_weight_grad)
{
    const Loops *loops = lowering->loops;
    int64_t work = work_of(lowering, job), filter_blocks = job->in.blocks * job->out.blocks;
    int64_t vector = loops->lanes * (int64_t)sizeof(int32_t);
    if (is_weight_grad) {
        job->padded_positions = odd_cache_lines((job->out.height + 2) * (job->out.width + 2) + loops->lanes);
        write_new_buffer(lowering, &job->x_masks,
                         job->threads * job->padded_positions * (int64_t)sizeof *job->x_masks);
        write_new_buffer(lowering, &job->candidates,
                         job->threads * job->padded_positions * (int64_t)sizeof *job->candidates);
        write_new_buffer(lowering, &job->maybe_zero, job->threads * job->out.blocks * 9 * vector);
        add_loop(lowering, loops->winograd_grad_zeros, job,
                 divide_up(job->in.channels, BUNDLE_CHANNELS) * job->out.blocks, work);
    } else {
        write_new_buffer(lowering, &job->sparsity,
                         job->threads * job->in.blocks * (int64_t)sizeof *job->sparsity);
        write_new_buffer(lowering, &job->weight_masks, job->threads * filter_blocks * 9 * vector);
        add_loop(lowering, loops->winograd_zeros, job, job->rows * divide_up(job->out.height, CELL_SIZE),
                 work);
    }
}

static PaddedImage padded_image_of(const Lowering *lowering, int64_t channels, const int64_t *size)
{
    return (PaddedImage){.channels = channels,
                         .blocks = divide_up(channels, lowering->loops->lanes),
                         .height = size[0],
                         .width = size[1]};
}

void lower_winograd(Lowering *lowering, const Convolution *conv)
{
    const Window *window = &conv->window;
    WinogradJob *job = new_job(lowering, WinogradJob);
    job->is_flipped = conv->pass == CONV_GRAD_INPUT;
    PaddedImage *x = job->is_flipped ? &job->out : &job->in, *y = job->is_flipped ? &job->in : &job->out;
    *x = padded_image_of(lowering, conv->in_channels, window->in);
    *y = padded_image_of(lowering, conv->out_channels, window->out);
    for (int axis = 0; axis < 2; axis++) {
        job->in.padding[axis] = job->is_flipped ? 2 - window->padding[axis] : window->padding[axis];
        job->tiles[axis] = tiles_along(conv, axis);
    }
    job->rows = conv->rows;
    job->tile_count = conv->rows * job->tiles[0] * job->tiles[1];
    job->threads = threads_for(lowering, work_of(lowering, job));
    attach_blocked_convolution(lowering, conv, (void *[]){&x->at, &y->at, &job->weight, &job->bias});
    lowering->kernel.method =
        arena_printf(lowering->compiler->program->arena, "winograd:%s", lowering->kernel.method);

    bool is_weight_grad = conv->pass == CONV_GRAD_WEIGHT;
    if (job->tile_count > LONG_CHUNK / 2 && filter_bytes(lowering, job) < LARGE_FILTERS)
        split_by_tiles(lowering, job, is_weight_grad);
    else
        split_by_channels(lowering, job, is_weight_grad);
    restore_zeros(lowering, job, is_weight_grad);
}
