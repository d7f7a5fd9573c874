/* Broadcasting, moving and summing plain tensors of any rank. */
#pragma once

#include "devices/cpu/loops/vector.h"

/* A position in a walk. */
typedef struct {
    int64_t index[MAX_RANK];
    int64_t offsets[WALK_OPERANDS];
} Cursor;

/* The number of elements. */
INLINE int64_t walk_length(const Walk *walk)
{
    int64_t length = 1;
    for (int dim = 0; dim < walk->rank; dim++)
        length *= walk->dims[dim];
    return length;
}

INLINE Cursor cursor_at(const Walk *walk, int64_t element)
{
    Cursor cursor = {0};
    for (int dim = walk->rank - 1; dim >= 0 && element > 0; dim--) {
        cursor.index[dim] = element % walk->dims[dim];
        element /= walk->dims[dim];
        for (int k = 0; k < WALK_OPERANDS; k++)
            cursor.offsets[k] += cursor.index[dim] * walk->strides[dim][k];
    }
    return cursor;
}

/* How many elements are left in the last dimension. */
INLINE int64_t cursor_run(const Walk *walk, const Cursor *cursor)
{
    return walk->dims[walk->rank - 1] - cursor->index[walk->rank - 1];
}

/* By at most cursor_run elements. After the last element comes the first. */
INLINE void cursor_advance(const Walk *walk, Cursor *cursor, int64_t count)
{
    for (int dim = walk->rank - 1; dim >= 0; dim--, count = 1) {
        bool wraps = cursor->index[dim] + count == walk->dims[dim];
        int64_t step = wraps ? -cursor->index[dim] : count;
        cursor->index[dim] += step;
        for (int k = 0; k < WALK_OPERANDS; k++)
            cursor->offsets[k] += step * walk->strides[dim][k];
        if (!wraps)
            return;
    }
}

INLINE void combine_run(const StridedJob *job, const Cursor *cursor, int64_t count)
{
    const int64_t *strides = job->walk.strides[job->walk.rank - 1];
    const int64_t first_stride = strides[WALK_FIRST], second_stride = strides[WALK_SECOND];
    const int64_t out_stride = strides[WALK_OUT];
    const float *first = job->first + job->first_start + cursor->offsets[WALK_FIRST];
    const float *second = job->second ? job->second + cursor->offsets[WALK_SECOND] : NULL;
    float *out = job->out + job->out_start + cursor->offsets[WALK_OUT];
    const Combination how = job->how;
    const float factor = job->factor;
    /* A loop of its own, or a compiler may multiply by 1, which flushes small integers to zero. */
    if (how == COMBINE_COPY) {
        for (int64_t at = 0; at < count; at += LANES)
            store_strided(out + at * out_stride, out_stride,
                          load_strided(first + at * first_stride, first_stride, count - at), count - at);
        return;
    }
    for (int64_t at = 0; at < count; at += LANES) {
        Floats value = load_strided(first + at * first_stride, first_stride, count - at);
        if (second) {
            Floats other = load_strided(second + at * second_stride, second_stride, count - at);
            if (how == COMBINE_ADD)
                value = value + other;
            else if (how == COMBINE_SUB)
                value = value - other;
            else
                value = value * other;
        }
        store_strided(out + at * out_stride, out_stride, value * factor, count - at);
    }
}

static void loop_strided(const void *data, Tasks tasks)
{
    const StridedJob *job = data;
    Cursor cursor = cursor_at(&job->walk, tasks.begin);
    for (int64_t at = tasks.begin; at < tasks.end;) {
        int64_t count = min_i64(cursor_run(&job->walk, &cursor), tasks.end - at);
        combine_run(job, &cursor, count);
        cursor_advance(&job->walk, &cursor, count);
        at += count;
    }
}

/* Floats take this many terms before their sum moves to doubles. */
enum { SHORT_SUM = 32 };

/* Adds `length` vectors, `stride` floats apart, to `sums`. */
INLINE void add_vectors(Doubles *sums, const float *from, int64_t length, int64_t stride, int64_t lanes)
{
    for (int64_t start = 0; start < length; start += SHORT_SUM) {
        Floats sum = {0};
        for (int64_t k = start; k < min_i64(start + SHORT_SUM, length); k++)
            sum += load_some(from + k * stride, lanes);
        *sums += TO_DOUBLES(sum);
    }
}

/* Sums for `lanes` neighbouring results; or, where the summed elements are neighbours, for one. */
INLINE Floats reduce_at(const ReduceJob *job, const float *x, int64_t lanes, bool is_along_lanes)
{
    const Walk *summed = &job->summed;
    int64_t run = summed->dims[summed->rank - 1], stride = summed->strides[summed->rank - 1][WALK_FIRST];
    Doubles sums = {0};
    Cursor cursor = {0};
    for (int64_t left = walk_length(summed); left > 0; left -= run) {
        const float *from = x + cursor.offsets[WALK_FIRST];
        if (is_along_lanes) {
            add_vectors(&sums, from, run / LANES, LANES, LANES);
            if (run % LANES)
                sums += TO_DOUBLES(load_some(from + run / LANES * LANES, run % LANES));
        } else {
            add_vectors(&sums, from, run, stride, lanes);
        }
        cursor_advance(summed, &cursor, run);
    }
    if (is_along_lanes)
        for (int lane = 1; lane < LANES; lane++)
            sums[0] += sums[lane];
    return TO_FLOATS(sums * job->factor);
}

static void loop_reduce(const void *data, Tasks tasks)
{
    const ReduceJob *job = data;
    bool is_along_lanes = job->summed.strides[job->summed.rank - 1][WALK_FIRST] == 1;
    Cursor cursor = cursor_at(&job->kept, tasks.begin);
    for (int64_t at = tasks.begin; at < tasks.end;) {
        int64_t count = min_i64(cursor_run(&job->kept, &cursor), tasks.end - at);
        count = min_i64(count, is_along_lanes ? 1 : LANES);
        store_some(job->out + at, reduce_at(job, job->x + cursor.offsets[WALK_FIRST], count, is_along_lanes),
                   count);
        cursor_advance(&job->kept, &cursor, count);
        at += count;
    }
}
