/* Kernels for 3×3 convolutions by Winograd's method. Of the inputs' and the filters' spectra, the smaller is
 * made whole; the other is made a piece at a time, and used while it is in cache. */
#include "devices/cpu/compiler/compiler.h"

/* With fewer channels or patches, the transforms cost more than they save. */
enum { FEWEST_CHANNELS = 16, FEWEST_PATCHES = 4 };

/* Filters that fit a core's own cache leave room for only a short band of patches. Those that do not even
 * fit the shared one are cheaper to transform again for each band than to read. */
enum { SMALL_FILTERS = 640 << 10, LARGE_FILTERS = 4 << 20 };
enum { SHORT_BAND = 4 * TILE_ROWS, USUAL_BAND = 8 * TILE_ROWS, LONG_BAND = 22 * TILE_ROWS };
/* In channels. Each band goes over all of the outputs again, so more patches call for wider bands. */
enum { NARROW_BAND = 48, WIDE_BAND = 256 };

static int64_t patches_along(const Convolution *conv, int axis)
{
    const int64_t *size = conv->pass == CONV_GRAD_INPUT ? conv->window.in : conv->window.out;
    return divide_up(size[axis], PATCH_SIZE);
}

bool suits_winograd(const Convolution *conv)
{
    const Window *window = &conv->window;
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] != 3 || window->stride[axis] != 1 || window->dilation[axis] != 1 ||
            window->padding[axis] > 2 || window->out[axis] < 3)
            return false;
    return conv->groups == 1 && min_i64(conv->in_channels, conv->out_channels) >= FEWEST_CHANNELS &&
           conv->rows * divide_up(window->out[0], PATCH_SIZE) * divide_up(window->out[1], PATCH_SIZE) >=
               FEWEST_PATCHES;
}

/* Strides are an odd number of cache lines, so that neither rows nor points compete for a cache's sets. */
static int64_t staggered(int64_t floats)
{
    int64_t line = BUFFER_ALIGNMENT / sizeof(float);
    return (divide_up(floats, line) | 1) * line;
}

/* For the operand that a product reads an element at a time. */
static void add_rows(Lowering *lowering, Spectrum *spectrum, int64_t rows, int64_t blocks, int copies)
{
    spectrum->row_stride = staggered(blocks * lowering->loops->lanes);
    spectrum->panel_stride = lowering->loops->panel_columns;
    spectrum->point_stride = staggered(rows * spectrum->row_stride);
    spectrum->thread_stride = PATCH_POINTS * spectrum->point_stride;
    write_new_buffer(lowering, &spectrum->at, copies * spectrum->thread_stride * (int64_t)sizeof(float));
}

/* For the others. With one panel, every block of channels uses that one in turn. */
static void add_panels(Lowering *lowering, Spectrum *spectrum, int64_t rows, int64_t blocks, int copies)
{
    int64_t columns = blocks * lowering->loops->lanes,
            panels = divide_up(columns, lowering->loops->panel_columns);
    spectrum->row_stride = min_i64(columns, lowering->loops->panel_columns);
    spectrum->point_stride = staggered(rows * spectrum->row_stride);
    spectrum->panel_stride = panels > 1 ? PATCH_POINTS * spectrum->point_stride : 0;
    spectrum->thread_stride = panels * PATCH_POINTS * spectrum->point_stride;
    write_new_buffer(lowering, &spectrum->at, copies * spectrum->thread_stride * (int64_t)sizeof(float));
}

static int64_t work_of(const Lowering *lowering, const WinogradJob *job)
{
    return job->patch_count * PATCH_POINTS * (job->in.blocks + job->out.blocks) * lowering->loops->lanes;
}

static int64_t blocks_in_panel(const Lowering *lowering, const WinogradJob *job)
{
    return min_i64(job->out.blocks, lowering->loops->panel_columns / lowering->loops->lanes);
}

static int64_t filter_bytes(const Lowering *lowering, const WinogradJob *job)
{
    int64_t lanes = lowering->loops->lanes;
    return PATCH_POINTS * job->in.blocks * lanes * job->out.blocks * lanes * (int64_t)sizeof(float);
}

static void split_by_patches(Lowering *lowering, WinogradJob *job, bool is_for_filters)
{
    const Loops *loops = lowering->loops;
    int64_t work = work_of(lowering, job), tiles = job->in.blocks * job->out.blocks;
    job->band_patches =
        is_for_filters || filter_bytes(lowering, job) > SMALL_FILTERS ? USUAL_BAND : SHORT_BAND;
    add_rows(lowering, &job->inputs, job->band_patches, job->in.blocks, job->threads);
    add_panels(lowering, &job->outputs, job->band_patches, blocks_in_panel(lowering, job), job->threads);
    add_panels(lowering, &job->filters, job->in.blocks * loops->lanes, job->out.blocks,
               is_for_filters ? job->threads : 1);
    if (is_for_filters) {
        add_loop(lowering, loops->winograd_grad_by_patches, job, job->patch_count, work);
        add_loop(lowering, loops->winograd_grad_filters, job, tiles, work);
    } else {
        add_loop(lowering, loops->winograd_filters, job, tiles, work);
        add_loop(lowering, loops->winograd_by_patches, job, job->patch_count, work);
    }
}

static void split_by_channels(Lowering *lowering, WinogradJob *job, bool is_for_filters)
{
    const Loops *loops = lowering->loops;
    int64_t work = work_of(lowering, job), panel = blocks_in_panel(lowering, job);
    int64_t channels = job->patch_count <= SHORT_BAND ? NARROW_BAND
                       : is_for_filters               ? WIDE_BAND / 2
                                                      : WIDE_BAND;
    job->band_blocks = min_i64(job->in.blocks, channels / loops->lanes);
    job->band_patches = min_i64(job->patch_count, LONG_BAND);
    add_rows(lowering, &job->inputs, job->patch_count, job->in.blocks, 1);
    add_panels(lowering, &job->outputs, job->band_patches, panel, job->threads);
    add_panels(lowering, &job->filters, job->band_blocks * loops->lanes, panel, job->threads);
    add_loop(lowering, loops->winograd_inputs, job, job->in.blocks, work);
    if (is_for_filters)
        add_loop(lowering, loops->winograd_grad_by_channels, job,
                 divide_up(job->out.blocks, panel) * job->in.blocks, work);
    else
        add_loop(lowering, loops->winograd_by_channels, job,
                 divide_up(job->patch_count, job->band_patches) * job->out.blocks, work);
}

static void restore_zeros(Lowering *lowering, WinogradJob *job, bool is_for_filters)
{
    const Loops *loops = lowering->loops;
    int64_t work = work_of(lowering, job), tiles = job->in.blocks * job->out.blocks;
    int64_t vector = loops->lanes * (int64_t)sizeof(int32_t);
    if (is_for_filters) {
        job->mark_count = staggered((job->out.height + 2) * (job->out.width + 2) + loops->lanes);
        write_new_buffer(lowering, &job->marks, job->threads * job->mark_count * (int64_t)sizeof *job->marks);
        write_new_buffer(lowering, &job->leads, job->threads * job->mark_count * (int64_t)sizeof *job->leads);
        write_new_buffer(lowering, &job->unproven, job->threads * job->out.blocks * 9 * vector);
        add_loop(lowering, loops->winograd_grad_zeros, job,
                 divide_up(job->in.channels, BUNDLE_CHANNELS) * job->out.blocks, work);
    } else {
        write_new_buffer(lowering, &job->supports,
                         job->threads * job->in.blocks * (int64_t)sizeof *job->supports);
        write_new_buffer(lowering, &job->links, job->threads * tiles * 9 * vector);
        add_loop(lowering, loops->winograd_zeros, job, job->rows * divide_up(job->out.height, CELL_SIZE),
                 work);
    }
}

static Planes planes_of(const Lowering *lowering, int64_t channels, const int64_t *size)
{
    return (Planes){.channels = channels,
                    .blocks = divide_up(channels, lowering->loops->lanes),
                    .height = size[0],
                    .width = size[1]};
}

void lower_winograd(Lowering *lowering, const Convolution *conv)
{
    const Window *window = &conv->window;
    WinogradJob *job = new_job(lowering, WinogradJob);
    job->is_mirrored = conv->pass == CONV_GRAD_INPUT;
    Planes *x = job->is_mirrored ? &job->out : &job->in, *y = job->is_mirrored ? &job->in : &job->out;
    *x = planes_of(lowering, conv->in_channels, window->in);
    *y = planes_of(lowering, conv->out_channels, window->out);
    for (int axis = 0; axis < 2; axis++) {
        job->in.padding[axis] = job->is_mirrored ? 2 - window->padding[axis] : window->padding[axis];
        job->patches[axis] = patches_along(conv, axis);
    }
    job->rows = conv->rows;
    job->patch_count = conv->rows * job->patches[0] * job->patches[1];
    job->threads = threads_for(lowering, work_of(lowering, job));
    bind_blocked_convolution(lowering, conv, (void *[]){&x->at, &y->at, &job->weight, &job->bias});
    lowering->kernel.method =
        arena_printf(lowering->compiler->program->arena, "winograd:%s", lowering->kernel.method);

    bool is_for_filters = conv->pass == CONV_GRAD_WEIGHT;
    if (job->patch_count > LONG_BAND / 2 && filter_bytes(lowering, job) < LARGE_FILTERS)
        split_by_patches(lowering, job, is_for_filters);
    else
        split_by_channels(lowering, job, is_for_filters);
    restore_zeros(lowering, job, is_for_filters);
}
