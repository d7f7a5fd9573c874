/* Strided copies and additions, and reductions over dimensions. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

typedef struct {
    int64_t at[3];
} Position;

HELPER Position nest_position(const LoopNest *nest, int64_t index)
{
    Position position = {{0, 0, 0}};
    for (int dim = (int)nest->rank - 1; dim >= 0; dim--) {
        int64_t loop_index = dim ? divmod(&index, nest->dims[dim]) : index;
        for (int k = 0; k < 3; k++)
            position.at[k] += loop_index * nest->strides[dim][k];
    }
    return position;
}

KERNEL(combine, CombineJob)
{
    enum { OUT, FIRST, SECOND };
    FOR_EACH (k, job.nest.count) {
        Position position = nest_position(&job.nest, k);
        if (job.operation == COMBINE_ZERO)
            FLOATS(OUT)[position.at[0]] = 0;
        else if (job.operation == COMBINE_COPY)
            INTS(OUT)[position.at[0]] = INTS(FIRST)[position.at[1]];
        else if (job.operation == COMBINE_SCALE)
            FLOATS(OUT)[position.at[0]] = FLOATS(FIRST)[position.at[1]] * (float)job.factor;
        else
            FLOATS(OUT)[position.at[0]] = FLOATS(FIRST)[position.at[1]] + FLOATS(SECOND)[position.at[2]];
    }
}

/* A group makes `width` results, each by `height` threads and then a tree reduction. For coalesced reads,
 * neighbouring threads share a sum if its terms are contiguous, and else work on neighbouring sums. */
KERNEL(reduce, ReduceJob)
{
    enum { OUT, X };
    SHARED float shared[GROUP_SIZE]; /* [height, width] */
    int width = (int)job.group_results, height = GROUP_SIZE / width, thread = THREAD;
    bool terms_are_contiguous = job.summed.strides[job.summed.rank - 1][0] == 1;
    int column = terms_are_contiguous ? thread / height : thread % width;
    int row = terms_are_contiguous ? thread % height : thread / width;
    int64_t block = GROUP;
    int64_t part = divmod(&block, job.parts);
    int64_t result = block * width + column;
    float partial = reduction_start(job.operation);
    if (result < job.kept.count) {
        GLOBAL const float *x = FLOATS(X) + nest_position(&job.kept, result).at[0];
        for (int64_t k = part * height + row; k < job.summed.count; k += job.parts * height)
            partial = reduction_step(job.operation, partial, x[nest_position(&job.summed, k).at[0]]);
    }
    shared[row * width + column] = partial;
    BARRIER();
    for (int distance = GROUP_SIZE / 2; distance > 0; distance /= 2) {
        if (distance >= width && thread < distance)
            shared[thread] = reduction_step(job.operation, shared[thread], shared[thread + distance]);
        BARRIER();
    }
    if (thread < width && block * width + thread < job.kept.count) {
        GLOBAL float *out = FLOATS(OUT) + part * job.kept.count + block * width + thread;
        *out = shared[thread] * (float)job.factor + (job.accumulates ? *out : 0);
    }
}

/* The width is 1 or 2. */
KERNEL(total, TotalJob)
{
    enum { OUT, TERMS };
    SHARED double shared[GROUP_SIZE];
    double first = 0, second = 0;
    for (int64_t k = THREAD; k < job.count; k += GROUP_SIZE) {
        first += DOUBLES(TERMS)[k * job.width];
        second += DOUBLES(TERMS)[k * job.width + job.width - 1];
    }
    first = tree_sum(shared, first, GROUP_SIZE);
    second = tree_sum(shared, second, GROUP_SIZE);
    if (THREAD < job.width)
        DOUBLES(OUT)[THREAD] = THREAD ? second : first;
}

KERNEL(add_doubles, TotalJob)
{
    enum { OUT, FIRST, SECOND };
    FOR_EACH (k, job.count)
        DOUBLES(OUT)[k] = DOUBLES(FIRST)[k] + (HAS(SECOND) ? DOUBLES(SECOND)[k] : 0);
}
