/* Moving and summing plain tensors of any rank. */
#pragma once

#include "devices/cpu/loops/vector.h"

/* A position in a walk. */
typedef struct {
    int64_t index[MAX_RANK];
    int64_t offsets[WALK_OPERANDS];
} Cursor;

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

INLINE void copy_run(const StridedJob *job, const Cursor *cursor, int64_t count)
{
    const int64_t *strides = job->walk.strides[job->walk.rank - 1];
    const int64_t first_stride = strides[WALK_FIRST], out_stride = strides[WALK_OUT];
    const float *first = job->first + job->first_start + cursor->offsets[WALK_FIRST];
    float *out = job->out + job->out_start + cursor->offsets[WALK_OUT];
    for (int64_t at = 0; at < count; at += LANES)
        store_strided(out + at * out_stride, out_stride,
                      load_strided(first + at * first_stride, first_stride, count - at), count - at);
}

static void loop_strided(const void *data, Tasks tasks)
{
    const StridedJob *job = data;
    Cursor cursor = cursor_at(&job->walk, tasks.begin);
    for (int64_t at = tasks.begin; at < tasks.end;) {
        int64_t count = min_i64(cursor_run(&job->walk, &cursor), tasks.end - at);
        copy_run(job, &cursor, count);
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

static void loop_column_sums(const void *data, Tasks tasks)
{
    const ColumnSumJob *job = data;
    for (int64_t at = tasks.begin; at < tasks.end; at += LANES) {
        Doubles sums = {0};
        add_vectors(&sums, job->x + at, job->rows, job->columns, tasks.end - at);
        store_some(job->out + at, TO_FLOATS(sums), tasks.end - at);
    }
}
