/* Kernels that treat each element alone, and sums over dimensions. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

#define GELU_LINEAR 1.5957691216F /* the approximate GELU is x · logistic(x · (LINEAR + CUBIC · x²)) */
#define GELU_CUBIC 0.0713548163F
#define SQRT_HALF 0.7071067812F
#define NORMAL_PEAK 0.3989422804F

HELPER float logistic(float x)
{
    return 1 / (1 + exp(-x));
}

/* The derivative of x · logistic(u), given u's own. */
HELPER float gated_slope(float x, float u, float u_slope)
{
    float gate = logistic(u);
    return gate + gate * (1 - gate) * x * u_slope;
}

#define BOTH_CASES(op, y, dx)                                                                                \
    case MAP_##op: return y;                                                                                 \
    case MAP_##op##_grad: return dx;

HELPER float formula(int64_t which, float a, float b, float factor, float offset)
{
    float x = a, dy = a, saved = b;
    switch (which) {
        EVERY_ACTIVATION(BOTH_CASES)
    case MAP_SCALE: return a * factor + offset;
    case MAP_GELU_TANH: return a * logistic(a * (GELU_LINEAR + GELU_CUBIC * a * a));
    case MAP_GELU_TANH_GRAD:
        return a *
               gated_slope(b, b * (GELU_LINEAR + GELU_CUBIC * b * b), GELU_LINEAR + 3 * GELU_CUBIC * b * b);
    case MAP_MSE: return (a - b) * (a - b);
    case MAP_L1: return fabs(a - b);
    case MAP_BCE: return (a < 0 ? 0 : a) - a * b + log1p(exp(-fabs(a)));
    case MAP_MSE_GRAD: return factor * 2 * (a - b);
    case MAP_L1_GRAD: return a > b ? factor : a < b ? -factor : 0;
    case MAP_BCE_GRAD: return factor * (logistic(a) - b);
    default: return 0;
    }
}

KERNEL(map, MapJob)
{
    FOR_EACH (k, job.count) {
        float first = HAS(1) ? FLOATS(1)[k] : 0;
        float second = !HAS(2) ? 0 : job.has_integer_second ? (float)INTS(2)[k] : FLOATS(2)[k];
        FLOATS(0)[k] = formula(job.formula, first, second, (float)job.factor, (float)job.offset);
    }
}

KERNEL(regression, MapJob)
{
    SHARED double shared[GROUP_SIZE];
    int64_t count = HAS(3) ? smaller(job.count, (*INTS(3) - job.first_row) * job.row_size) : job.count;
    double sum = 0;
    FOR_EACH (k, count)
        sum += formula(job.formula, FLOATS(1)[k], job.has_integer_second ? (float)INTS(2)[k] : FLOATS(2)[k],
                       0, 0);
    sum = team_sum(shared, sum, GROUP_SIZE);
    if (THREAD == 0) {
        DOUBLES(0)[2 * GROUP] = sum;
        DOUBLES(0)[2 * GROUP + 1] = GROUP == 0 && count > 0 ? (double)count : 0;
    }
}

/* These two give the bits of base/random.h, which dropout masks must share on every device. */
HELPER uint64_t step_key(uint64_t key, uint64_t step)
{
    uint64_t bits = key + (step + 1) * 0x9E3779B97F4A7C15UL;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9UL;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBUL;
    return bits ^ (bits >> 31);
}

HELPER float uniform_draw(uint64_t key, uint64_t index)
{
    uint32_t bits = (uint32_t)index ^ (uint32_t)key;
    for (int round = 0; round < 2; round++) {
        bits += round ? (uint32_t)(key >> 32) + (uint32_t)(index >> 32) * 0x9E3779B9U : 0;
        bits = (bits ^ (bits >> 16)) * 0x85EBCA6BU;
        bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U;
        bits ^= bits >> 16;
    }
    return (float)(bits >> 8) * 0x1p-24F;
}

KERNEL(dropout, DropoutJob)
{
    uint64_t key = step_key(job.key, (uint64_t)*INTS(2));
    FOR_EACH (k, job.count) {
        bool is_dropped = uniform_draw(key, (uint64_t)(job.first_index + k)) < (float)job.p;
        FLOATS(0)[k] = is_dropped ? 0 : FLOATS(1)[k] * (float)job.factor;
    }
}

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

/* Without a weight it only sums the squares. */
KERNEL(update, UpdateJob)
{
    SHARED double shared[GROUP_SIZE];
    SHARED float corrections[2];
    double lr = HAS(5) ? *FLOATS(5) : 0, squares = 0;
    if (THREAD < 2 && job.is_adam)
        corrections[THREAD] = (float)(1 - pow(THREAD ? job.beta2 : job.beta1, (double)*INTS(6)));
    BARRIER();
    float clip = HAS(7) ? (float)fmin(1.0, job.max_norm / (sqrt(*DOUBLES(7)) + 1e-6)) : 1;
    float kept = (float)(job.is_decoupled ? 1 - lr * job.weight_decay : 1);
    float decay = job.is_decoupled ? 0 : (float)job.weight_decay, momentum = (float)job.momentum;
    FOR_EACH (k, job.count) {
        float grad = FLOATS(1)[k];
        squares += (double)grad * grad;
        if (!HAS(2))
            continue;
        float weight = FLOATS(2)[k], change = grad = grad * clip + decay * weight;
        if (job.is_adam) {
            float m = FLOATS(3)[k] = FLOATS(3)[k] + (float)(1 - job.beta1) * (grad - FLOATS(3)[k]);
            float v = FLOATS(4)[k] = FLOATS(4)[k] * (float)job.beta2 + (float)(1 - job.beta2) * grad * grad;
            change = m / corrections[0] / (sqrt(v / corrections[1]) + (float)job.eps);
        } else if (HAS(3)) {
            float velocity = FLOATS(3)[k] = FLOATS(3)[k] * momentum + grad;
            change = job.is_nesterov ? grad + momentum * velocity : velocity;
        }
        FLOATS(2)[k] = weight * kept - (float)lr * change;
    }
    squares = team_sum(shared, squares, GROUP_SIZE);
    if (THREAD == 0)
        DOUBLES(0)[GROUP] = squares;
}
