/* GEMV: a GemmJob of one matrix and at most GEMV_ROWS rows. It takes as long as reading b from memory once,
 * so nothing is packed, and b is prefetched. Tasks are columns. The order of a sum
 * depends neither on the threads, nor on the rows, nor on b's type. */
#pragma once

#include "devices/cpu/loops/functions.h"
#include "devices/cpu/loops/stored.h"

enum { LINE_BYTES = 64, BYTES_AHEAD = 4096, AXPY_TERMS = 8 };

INLINE int64_t elements_in_line(ElementType type)
{
    return type == TYPE_F32 ? LINE_BYTES / 4 : LINE_BYTES / 2;
}

/* By halves, in floats. */
INLINE float add_lanes(Floats sums)
{
    typedef float Quarter __attribute__((vector_size(16)));
    Quarter parts[LANES / 4];
    memcpy(parts, &sums, sizeof sums);
    UNROLLED
    for (int count = LANES / 8; count > 0; count /= 2) {
        UNROLLED
        for (int k = 0; k < count; k++)
            parts[k] += parts[k + count];
    }
    return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

/* Adds up to a vector of terms to each row's sum. */
INLINE void add_dot_terms(ElementType type, const GemmJob *job, int rows, const void *column, int64_t term,
                          int64_t count, Floats *sums)
{
    Floats b = load_stored(column, type, term, count);
    UNROLLED
    for (int row = 0; row < rows; row++)
        sums[row] += load_some(job->a + row * job->a_row_stride + term, count) * b;
}

/* One column after another, so that a thread goes through memory in one straight line: several at once get
 * less from a memory that others use too. The vectors take turns between two sums, which hides an addition's
 * latency. */
INLINE void dot_products_sized(ElementType type, const GemmJob *shared, Tasks tasks, int rows)
{
    const GemmJob job = *shared;
    for (int64_t k = tasks.begin; k < tasks.end; k++) {
        const void *column = element_at(job.b, type, k * job.b_column_stride);
        Floats sums[2][GEMV_ROWS] = {0};
        int64_t term = 0;
        for (; term + 2 * LANES <= job.depth; term += 2 * LANES) {
            UNROLLED
            for (int half = 0; half < 2; half++) {
                if (half * LANES % elements_in_line(type) == 0)
                    __builtin_prefetch((const char *)element_at(column, type, term + half * LANES) +
                                       BYTES_AHEAD);
                add_dot_terms(type, &job, rows, column, term + half * LANES, LANES, sums[half]);
            }
        }
        for (; term < job.depth; term += LANES)
            add_dot_terms(type, &job, rows, column, term, job.depth - term, sums[0]);
        UNROLLED
        for (int row = 0; row < rows; row++)
            job.c[row * job.columns + k] = add_lanes(sums[0][row] + sums[1][row]);
    }
}

/* Where the terms of each column of b lie side by side. */
INLINE void dot_products(ElementType type, const GemmJob *job, Tasks tasks)
{
    _Static_assert(GEMV_ROWS == 4, "each number of rows has its own code");
    switch (job->rows) {
    case 1: dot_products_sized(type, job, tasks, 1); break;
    case 2: dot_products_sized(type, job, tasks, 2); break;
    case 3: dot_products_sized(type, job, tasks, 3); break;
    default: dot_products_sized(type, job, tasks, 4);
    }
}

/* Adds terms first … first+terms-1 to a vector of each row of c, and prefetches for the next ones. */
INLINE void axpy_vector(ElementType type, const GemmJob *job, int64_t first, int terms, int64_t column,
                        int64_t count)
{
    Floats b[AXPY_TERMS];
    UNROLLED
    for (int k = 0; k < terms; k++) {
        int64_t at = (first + k) * job->b_depth_stride + column;
        __builtin_prefetch(element_at(job->b, type, at + AXPY_TERMS * job->b_depth_stride));
        b[k] = load_stored(job->b, type, at, count);
    }
    for (int64_t row = 0; row < job->rows; row++) {
        float *c = job->c + row * job->columns + column;
        Floats sum = first ? load_some(c, count) : splat(0);
        UNROLLED
        for (int k = 0; k < terms; k++)
            sum = sum + job->a[row * job->a_row_stride + first + k] * b[k];
        store_some(c, sum, count);
    }
}

INLINE void axpy_terms(ElementType type, const GemmJob *job, Tasks tasks, int64_t first, int terms)
{
    int64_t column = tasks.begin;
    for (; column + LANES <= tasks.end; column += LANES)
        axpy_vector(type, job, first, terms, column, LANES);
    if (column < tasks.end)
        axpy_vector(type, job, first, terms, column, tasks.end - column);
}

/* Where the columns of each term of b lie side by side: c stays in L1, and gets a multiple of each. */
INLINE void axpy_products(ElementType type, const GemmJob *shared, Tasks tasks)
{
    const GemmJob job = *shared;
    int64_t term = 0;
    for (; term + AXPY_TERMS <= job.depth; term += AXPY_TERMS)
        axpy_terms(type, &job, tasks, term, AXPY_TERMS);
    for (; term < job.depth; term++)
        axpy_terms(type, &job, tasks, term, 1);
}

static void finish_gemv_row(const GemmJob *job, Tasks tasks, int64_t row)
{
    int64_t start = row * job->columns;
    bool is_plain = !job->bias && !job->relu_output && !job->fuses_relu;
    for (int64_t column = tasks.begin; column < tasks.end && !is_plain; column += LANES) {
        int64_t at = start + column, left = tasks.end - column;
        Floats sum = load_some(job->c + at, left);
        if (job->bias)
            sum += load_some(job->bias + column, left);
        if (job->relu_output)
            sum = keep(~(load_some(job->relu_output + at, left) <= 0), sum);
        store_some(job->c + at, job->fuses_relu ? relu(sum) : sum, left);
    }
    if (job->epilogue)
        job->map_tile(job->epilogue,
                      (MatrixTile){start + tasks.begin, 1, tasks.end - tasks.begin, job->columns},
                      tasks.thread);
}

static void loop_gemv(const void *data, Tasks tasks)
{
    const GemmJob *job = data;
    if (tasks.begin == tasks.end)
        return;
    if (job->b_depth_stride == 1)
        WITH_STORED_TYPE(dot_products, job->b_type, job, tasks);
    else
        WITH_STORED_TYPE(axpy_products, job->b_type, job, tasks);
    for (int64_t row = 0; row < job->rows; row++)
        finish_gemv_row(job, tasks, row);
}
