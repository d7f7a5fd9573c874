/* Element-wise loops, which work in any layout. */
#pragma once

#include "base/random.h"
#include "devices/cpu/loops/functions.h"

typedef Floats Formula(const MapJob *job, Floats a, Floats b);

INLINE void map(MapJob job, Tasks tasks, Formula *formula)
{
    const Pixel *second = job.second ? job.second : job.first;
    int64_t at = tasks.begin;
    for (; at + LANES <= tasks.end; at += LANES)
        store(job.out + at, formula(&job, load(job.first + at), load(second + at)));
    int64_t left = tasks.end - at;
    if (left > 0)
        store_some(job.out + at, formula(&job, load_some(job.first + at, left), load_some(second + at, left)),
                   left);
}

#define MAP(name, a, b, ...)                                                                                 \
    INLINE Floats formula_##name(const MapJob *job, Floats a, Floats b)                                      \
    {                                                                                                        \
        (void)job, (void)(b);                                                                                \
        return __VA_ARGS__;                                                                                  \
    }                                                                                                        \
    static void loop_##name(const void *job, Tasks tasks)                                                    \
    {                                                                                                        \
        map(*(const MapJob *)job, tasks, formula_##name);                                                    \
    }

/* The approximate GELU is x · sigmoid(u), where u is twice the argument of its tanh. */
#define GELU_LINEAR ((float)(M_2_SQRTPI * M_SQRT2))
#define GELU_CUBIC (0.044715F * GELU_LINEAR)
#define INVERSE_SQRT_2PI ((float)(0.5 * M_2_SQRTPI * M_SQRT1_2))

INLINE Floats gelu_argument(Floats x)
{
    return x * (GELU_LINEAR + GELU_CUBIC * x * x);
}

/* The derivative of x · sigmoid(u), given u's own. */
INLINE Floats swish_derivative(Floats x, Floats u, Floats u_derivative)
{
    Floats gate = sigmoid(u);
    return gate + gate * (1 - gate) * x * u_derivative;
}

/* clang-format off */
MAP(copy,            x, unused, x)
MAP(scale,           x, unused, x * job->factor + job->offset)
MAP(subtract,        a, b,      a - b)
MAP(multiply,        a, b,      a * b)
MAP(gelu_tanh,       x, unused, x * sigmoid(gelu_argument(x)))
MAP(gelu_tanh_grad,  dy, x,     dy * swish_derivative(x, gelu_argument(x),
                                                      GELU_LINEAR + 3 * GELU_CUBIC * x * x))
#define MAP_BOTH_WAYS(with, op, cost, keeps_zero, y, dx) MAP(op, x, unused, y) MAP(op##_grad, dy, saved, dx)
EVERY_ACTIVATION(MAP_BOTH_WAYS, )
/* clang-format on */

static void loop_zero(const void *data, Tasks tasks)
{
    const MapJob *job = data;
    memset(job->out + tasks.begin, 0, (size_t)(tasks.end - tasks.begin) * sizeof(Pixel));
}

static void loop_sum_floats(const void *data, Tasks tasks)
{
    const SumJob job = *(const SumJob *)data;
    for (int64_t at = tasks.begin; at < tasks.end; at += LANES) {
        int64_t left = tasks.end - at;
        Floats sum = load_some((const Pixel *)job.terms[0] + at, left);
        for (int k = 1; k < job.count; k++)
            sum += load_some((const Pixel *)job.terms[k] + at, left);
        sum *= job.factor;
        store_some((Pixel *)job.out + at, job.fuses_relu ? relu(sum) : sum, left);
    }
}

static void loop_sum_doubles(const void *data, Tasks tasks)
{
    const SumJob *job = data;
    for (int64_t at = tasks.begin; at < tasks.end; at++) {
        double sum = ((const double *)job->terms[0])[at];
        for (int k = 1; k < job->count; k++)
            sum += ((const double *)job->terms[k])[at];
        ((double *)job->out)[at] = sum;
    }
}

static void loop_dropout(const void *data, Tasks tasks)
{
    const DropoutJob job = *(const DropoutJob *)data;
    RandomKey key = random_split(job.key, (uint64_t)*job.step);
    for (int64_t at = tasks.begin; at < tasks.end; at += LANES) {
        float draws[LANES];
        for (int lane = 0; lane < LANES; lane++)
            draws[lane] = random_uniform(key, job.first_index + (uint64_t)(at + lane));
        int64_t left = tasks.end - at;
        store_some(job.y + at, keep(load(draws) >= job.p, load_some(job.x + at, left) * job.factor), left);
    }
}
