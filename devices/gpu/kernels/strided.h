/* Broadcasting arithmetic and copies, and sums over dimensions. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

typedef struct {
    int64_t at[3];
} Position;

HELPER Position nest_position(const LoopNest *nest, int64_t index)
{
    Position position = {{0, 0, 0}};
    for (int dim = (int)nest->rank - 1; dim >= 0; dim--) {
        int64_t digit = dim ? divmod(&index, nest->dims[dim]) : index;
        for (int k = 0; k < 3; k++)
            position.at[k] += digit * nest->strides[dim][k];
    }
    return position;
}

KERNEL(combine, CombineJob)
{
    enum { OUT, FIRST, SECOND };
    FOR_EACH (k, job.nest.count) {
        Position position = nest_position(&job.nest, k);
        if (job.operation == COMBINE_COPY) {
            INTS(OUT)[position.at[0]] = INTS(FIRST)[position.at[1]];
            continue;
        }
        float a = FLOATS(FIRST)[position.at[1]], b = HAS(SECOND) ? FLOATS(SECOND)[position.at[2]] : 0;
        float result = job.operation == COMBINE_ADD   ? a + b
                       : job.operation == COMBINE_SUB ? a - b
                       : job.operation == COMBINE_MUL ? a * b
                                                      : a;
        FLOATS(OUT)[position.at[0]] = result * (float)job.factor;
    }
}

/* Neighbouring threads read neighbouring elements: of one sum if `group_results` is small, else of several.
 */
KERNEL(reduce, ReduceJob)
{
    enum { OUT, X };
    SHARED float shared[GROUP_SIZE];
    int group_results = (int)job.group_results, depth = GROUP_SIZE / group_results, thread = THREAD;
    bool sums_last = job.summed.strides[job.summed.rank - 1][0] == 1;
    int column = sums_last ? thread / depth : thread % group_results,
        level = sums_last ? thread % depth : thread / group_results;
    int64_t block = GROUP, part = divmod(&block, job.parts), result = block * group_results + column;
    float sum = 0;
    if (result < job.kept.count) {
        GLOBAL const float *x = FLOATS(X) + nest_position(&job.kept, result).at[0];
        for (int64_t k = part * depth + level; k < job.summed.count; k += job.parts * depth)
            sum += x[nest_position(&job.summed, k).at[0]];
    }
    shared[level * group_results + column] = sum;
    BARRIER();
    for (int distance = GROUP_SIZE / 2; distance > 0; distance /= 2) {
        if (distance >= group_results && thread < distance)
            shared[thread] += shared[thread + distance];
        BARRIER();
    }
    if (thread < group_results && block * group_results + thread < job.kept.count) {
        GLOBAL float *out = FLOATS(OUT) + part * job.kept.count + block * group_results + thread;
        *out = shared[thread] * (float)job.factor + (job.accumulates ? *out : 0);
    }
}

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
