/* Broadcasting arithmetic and copies, and sums over dimensions. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

typedef struct {
    int64_t at[3];
} Position;

HELPER Position walk_to(const Walk *walk, int64_t index)
{
    Position position = {{0, 0, 0}};
    for (int dim = (int)walk->rank - 1; dim >= 0; dim--) {
        int64_t digit = dim ? take_digit(&index, walk->dims[dim]) : index;
        for (int k = 0; k < 3; k++)
            position.at[k] += digit * walk->strides[dim][k];
    }
    return position;
}

KERNEL(combine, CombineJob)
{
    FOR_EACH (k, job.walk.count) {
        Position place = walk_to(&job.walk, k);
        if (job.how == COMBINE_COPY) {
            INTS(0)[place.at[0]] = INTS(1)[place.at[1]];
            continue;
        }
        float a = FLOATS(1)[place.at[1]], b = HAS(2) ? FLOATS(2)[place.at[2]] : 0;
        float result = job.how == COMBINE_ADD   ? a + b
                       : job.how == COMBINE_SUB ? a - b
                       : job.how == COMBINE_MUL ? a * b
                                                : a;
        FLOATS(0)[place.at[0]] = result * (float)job.factor;
    }
}

/* Neighbouring threads read neighbouring elements: of one sum if `across` is small, else of several. */
KERNEL(reduce, ReduceJob)
{
    SHARED float shared[GROUP_SIZE];
    int across = (int)job.across, depth = GROUP_SIZE / across, thread = THREAD;
    bool sums_last = job.summed.strides[job.summed.rank - 1][0] == 1;
    int column = sums_last ? thread / depth : thread % across,
        level = sums_last ? thread % depth : thread / across;
    int64_t block = GROUP, part = take_digit(&block, job.parts), result = block * across + column;
    float sum = 0;
    if (result < job.kept.count) {
        GLOBAL const float *x = FLOATS(1) + walk_to(&job.kept, result).at[0];
        for (int64_t k = part * depth + level; k < job.summed.count; k += job.parts * depth)
            sum += x[walk_to(&job.summed, k).at[0]];
    }
    shared[level * across + column] = sum;
    BARRIER();
    for (int distance = GROUP_SIZE / 2; distance > 0; distance /= 2) {
        if (distance >= across && thread < distance)
            shared[thread] += shared[thread + distance];
        BARRIER();
    }
    if (thread < across && block * across + thread < job.kept.count) {
        GLOBAL float *out = FLOATS(0) + part * job.kept.count + block * across + thread;
        *out = shared[thread] * (float)job.factor + (job.accumulates ? *out : 0);
    }
}

KERNEL(total, TotalJob)
{
    SHARED double shared[GROUP_SIZE];
    double first = 0, second = 0;
    for (int64_t k = THREAD; k < job.count; k += GROUP_SIZE) {
        first += DOUBLES(1)[k * job.width];
        second += DOUBLES(1)[k * job.width + job.width - 1];
    }
    first = team_sum(shared, first, GROUP_SIZE);
    second = team_sum(shared, second, GROUP_SIZE);
    if (THREAD < job.width)
        DOUBLES(0)[THREAD] = THREAD ? second : first;
}

KERNEL(add_doubles, TotalJob)
{
    FOR_EACH (k, job.count)
        DOUBLES(0)[k] = DOUBLES(1)[k] + (HAS(2) ? DOUBLES(2)[k] : 0);
}
