/* Pooling on blocked images: a vector holds one position of several channels. */
#pragma once

#include "devices/cpu/loops/functions.h"
#include "devices/cpu/loops/strided.h"

/* The part of a window, along one axis, that falls inside the image; its index 0 is at `origin`. */
typedef struct {
    int64_t origin, begin, end;
} WindowSpan;

INLINE WindowSpan window_span(const Window *window, int axis, int64_t out)
{
    int64_t origin = out * window->stride[axis] - window->padding[axis];
    return (WindowSpan){origin, max_i64(0, -origin), min_i64(window->size[axis], window->in[axis] - origin)};
}

INLINE int64_t pooled_positions(const Window *window)
{
    return window->out[0] * window->out[1];
}

/* `at` counts vectors. */
INLINE Ints load_argmax(Argmax argmax, int64_t at)
{
    return argmax.is_int32 ? (Ints)load((const float *)argmax.indices + at * LANES)
                           : load_bytes((const uint8_t *)argmax.indices + at * LANES);
}

INLINE void store_argmax(Argmax argmax, int64_t at, Ints indices)
{
    if (argmax.is_int32)
        store((float *)argmax.indices + at * LANES, (Floats)indices);
    else
        store_bytes((uint8_t *)argmax.indices + at * LANES, indices);
}

/* y = (x - centre) · scale + shift, for one block of channels. */
typedef struct {
    Floats centre, scale, shift;
} Affine;

INLINE Floats affine_at(const Affine *affine, Floats x)
{
    return (x - affine->centre) * affine->scale + affine->shift;
}

typedef struct {
    Floats y, x;
    Ints index;
} Maximum;

/* The first maximum stays, but a NaN beats everything. */
INLINE void update_maximum(Maximum *best, Floats y, Floats x, int32_t index)
{
    Mask wins = (y > best->y) | (y != y); /* NOLINT(misc-redundant-expression) */
    best->y = choose(wins, y, best->y);
    best->x = choose(wins, x, best->x);
    best->index = (Ints)choose(wins, (Floats)(index + (Ints){0}), (Floats)best->index);
}

/* Whether the windows are the usual 2×2 ones, and tile the image. */
INLINE bool is_2x2_stride_2(const Window *window)
{
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] != 2 || window->stride[axis] != 2 ||
            window->in[axis] != 2 * window->out[axis] || window->padding[axis] != 0)
            return false;
    return true;
}

/* window_maximum for such a window. */
INLINE Maximum maximum_2x2(const Pixel *corner, int64_t width, const Affine *affine, int64_t ahead)
{
    Maximum best = {.x = load_ahead(corner, ahead)};
    best.y = affine_at(affine, best.x);
    UNROLLED
    for (int index = 1; index < 4; index++) {
        Floats x = load_ahead(corner + (index / 2 * width + index % 2) * LANES, ahead);
        update_maximum(&best, affine_at(affine, x), x, index);
    }
    return best;
}

/* The maximum in one window of a plane, after `affine` if there is one. */
INLINE Maximum window_maximum(const Window *window, const Pixel *plane, WindowSpan down, WindowSpan across,
                              const Affine *affine)
{
    int32_t first_index = (int32_t)(down.begin * window->size[1] + across.begin);
    Maximum best = {.y = splat(-INFINITY), .index = first_index + (Ints){0}};
    for (int64_t row = down.begin; row < down.end; row++) {
        int64_t start = (down.origin + row) * window->in[1] + across.origin;
        for (int64_t column = across.begin; column < across.end; column++) {
            Floats x = load(plane + (start + column) * LANES), y = affine ? affine_at(affine, x) : x;
            update_maximum(&best, y, x, (int32_t)(row * window->size[1] + column));
        }
    }
    return best;
}

/* Adds `dy` to a window of dx: in each lane at its argmax, or without `argmax` everywhere. */
INLINE void window_add(const Window *window, Pixel *plane, WindowSpan down, WindowSpan across, Floats dy,
                       const Ints *argmax)
{
    for (int64_t row = down.begin; row < down.end; row++) {
        int64_t start = (down.origin + row) * window->in[1] + across.origin;
        for (int64_t column = across.begin; column < across.end; column++) {
            Pixel *dx = plane + (start + column) * LANES;
            int32_t index = (int32_t)(row * window->size[1] + column);
            store(dx, load(dx) + (argmax ? keep(*argmax == index, dy) : dy));
        }
    }
}

/* Adds scale · dy, of plane number `plane`, to where the job's pooling took its values from. */
INLINE void unpool_plane(const PoolJob *job, int64_t plane, Floats scale)
{
    const Window window = job->window;
    Pixel *dx = job->out + plane * job->image.positions * LANES;
    int64_t at = plane * pooled_positions(&window);
    for (int64_t row = 0; row < window.out[0]; row++) {
        WindowSpan down = window_span(&window, 0, row);
        for (int64_t column = 0; column < window.out[1]; column++, at++) {
            Floats dy = load(job->in + at * LANES) * scale;
            if (job->relu_mask)
                dy = keep_lanes(job->relu_mask[at], dy);
            if (job->argmax.indices) {
                Ints argmax = load_argmax(job->argmax, at);
                window_add(&window, dx, down, window_span(&window, 1, column), dy, &argmax);
            } else {
                window_add(&window, dx, down, window_span(&window, 1, column), dy, NULL);
            }
        }
    }
}

INLINE void unpool(const PoolJob *job, Tasks tasks, float scale)
{
    int64_t plane_size = job->image.positions * LANES;
    for (int64_t plane = tasks.begin; plane < tasks.end; plane++) {
        memset(job->out + plane * plane_size, 0, (size_t)plane_size * sizeof(Pixel));
        unpool_plane(job, plane, splat(scale));
    }
}

/* With no `out`, it only finds the argmax. */
static void loop_max_pool(const void *data, Tasks tasks)
{
    const PoolJob job = *(const PoolJob *)data;
    int64_t at = tasks.begin * pooled_positions(&job.window);
    for (int64_t plane = tasks.begin; plane < tasks.end; plane++) {
        const Pixel *x = job.in + plane * job.image.positions * LANES;
        for (int64_t row = 0; row < job.window.out[0]; row++) {
            WindowSpan down = window_span(&job.window, 0, row);
            for (int64_t column = 0; column < job.window.out[1]; column++, at++) {
                Maximum best =
                    window_maximum(&job.window, x, down, window_span(&job.window, 1, column), NULL);
                if (job.out)
                    store(job.out + at * LANES, best.y);
                if (job.argmax.indices)
                    store_argmax(job.argmax, at, best.index);
            }
        }
    }
}

static void loop_max_pool_grad(const void *job, Tasks tasks)
{
    unpool(job, tasks, 1);
}

INLINE float inverse_area(const Window *window)
{
    return 1 / (float)(window->size[0] * window->size[1]);
}

INLINE Floats window_sum(const Window *window, const Pixel *plane, WindowSpan down, WindowSpan across)
{
    Floats sum = {0};
    for (int64_t row = down.begin; row < down.end; row++)
        for (int64_t column = across.begin; column < across.end; column++)
            sum += load(plane + ((down.origin + row) * window->in[1] + across.origin + column) * LANES);
    return sum;
}

static void loop_avg_pool(const void *data, Tasks tasks)
{
    const PoolJob job = *(const PoolJob *)data;
    int64_t at = tasks.begin * pooled_positions(&job.window);
    for (int64_t plane = tasks.begin; plane < tasks.end; plane++) {
        const Pixel *x = job.in + plane * job.image.positions * LANES;
        for (int64_t row = 0; row < job.window.out[0]; row++) {
            WindowSpan down = window_span(&job.window, 0, row);
            for (int64_t column = 0; column < job.window.out[1]; column++, at++) {
                Floats sum = window_sum(&job.window, x, down, window_span(&job.window, 1, column));
                store(job.out + at * LANES, sum * inverse_area(&job.window));
            }
        }
    }
}

static void loop_avg_pool_grad(const void *data, Tasks tasks)
{
    const PoolJob *job = data;
    unpool(job, tasks, inverse_area(&job->window));
}

INLINE void add_plane(Doubles *sums, const Pixel *plane, int64_t positions)
{
    for (int64_t start = 0; start < positions; start += SHORT_SUM) {
        Floats sum = {0};
        for (int64_t at = start; at < min_i64(start + SHORT_SUM, positions); at++)
            sum += load(plane + at * LANES);
        *sums += TO_DOUBLES(sum);
    }
}

static void loop_global_avg_pool(const void *data, Tasks tasks)
{
    const PoolJob *job = data;
    const Image image = job->image;
    for (int64_t plane = tasks.begin; plane < tasks.end; plane++) {
        int64_t row = plane / image.blocks, channel = plane % image.blocks * LANES;
        Doubles sums = {0};
        add_plane(&sums, job->in + plane * image.positions * LANES, image.positions);
        store_some((float *)job->out + row * image.channels + channel,
                   TO_FLOATS(sums / (double)image.positions), image.channels - channel);
    }
}

/* Over rows and positions: the gradient of a convolution's bias. Tasks are blocks. */
static void loop_channel_sums(const void *data, Tasks tasks)
{
    const PoolJob *job = data;
    const Image image = job->image;
    for (int64_t block = tasks.begin; block < tasks.end; block++) {
        Doubles sums = {0};
        for (int64_t plane = block; plane < image.rows * image.blocks; plane += image.blocks)
            add_plane(&sums, job->in + plane * image.positions * LANES, image.positions);
        store_some((float *)job->out + block * LANES, TO_FLOATS(sums), image.channels - block * LANES);
    }
}

static void loop_global_avg_pool_grad(const void *data, Tasks tasks)
{
    const PoolJob *job = data;
    const Image image = job->image;
    for (int64_t plane = tasks.begin; plane < tasks.end; plane++) {
        int64_t row = plane / image.blocks, channel = plane % image.blocks * LANES;
        Floats dy =
            load_some((const float *)job->in + row * image.channels + channel, image.channels - channel);
        Floats each = dy / (float)image.positions;
        Pixel *dx = job->out + plane * image.positions * LANES;
        for (int64_t at = 0; at < image.positions; at++)
            store(dx + at * LANES, each);
    }
}
