/* Batch norm. Sums are doubles throughout, so the variance keeps its digits when the mean is far from 0. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

typedef struct {
    double mean, variance, count;
} Moments;

HELPER Moments moments_of(GLOBAL const double *sums, int64_t channels, int64_t channel)
{
    Moments moments;
    moments.count = sums[2 * channels];
    moments.mean = sums[channel] / moments.count;
    moments.variance = sums[channels + channel] / moments.count - moments.mean * moments.mean;
    moments.variance = moments.variance < 0 ? 0 : moments.variance;
    return moments;
}

/* A group for each part of a channel: Σx and Σx², or with dy, Σdy and Σdy·x̂. */
KERNEL(batch_norm_partial_sums, BatchNormJob)
{
    SHARED double shared[GROUP_SIZE];
    int64_t part = GROUP, channel = divmod(&part, job.channels);
    double first = 0, second = 0, mean = 0, scale = 1;
    if (HAS(3)) {
        Moments moments = moments_of(DOUBLES(3), job.channels, channel);
        mean = moments.mean;
        scale = 1 / sqrt(moments.variance + job.eps);
    }
    for (int64_t k = part * GROUP_SIZE + THREAD; k < job.rows * job.positions; k += job.parts * GROUP_SIZE) {
        int64_t row = k, position = divmod(&row, job.positions),
                at = (row * job.channels + channel) * job.positions + position;
        double x = FLOATS(1)[at], term = HAS(2) ? FLOATS(2)[at] : x;
        first += term;
        second += term * (x - mean);
    }
    first = tree_sum(shared, first, GROUP_SIZE);
    second = tree_sum(shared, second, GROUP_SIZE);
    if (THREAD == 0) {
        DOUBLES(0)[2 * part * job.channels + channel] = first;
        DOUBLES(0)[(2 * part + 1) * job.channels + channel] = second * scale;
    }
}

KERNEL(batch_norm_sums, BatchNormJob)
{
    FOR_EACH (k, 2 * job.channels) {
        double sum = 0;
        for (int64_t part = 0; part < job.parts; part++)
            sum += DOUBLES(1)[2 * part * job.channels + k];
        DOUBLES(0)[k] = sum;
        if (HAS(2))
            *(k < job.channels ? FLOATS(3) + k : FLOATS(2) + k - job.channels) = (float)sum;
        else if (k == 0)
            DOUBLES(0)[2 * job.channels] = (double)(job.rows * job.positions);
    }
}

/* Every form of batch norm comes to (x - centre) · slope + dy · gain + offset, with these four for each
 * channel. The offset makes up for what the centre loses as a float. */
KERNEL(batch_norm_coefficients, BatchNormJob)
{
    FOR_EACH (channel, job.channels) {
        Moments moments = {0, 0, 1};
        if (HAS(3))
            moments = moments_of(DOUBLES(3), job.channels, channel);
        moments.mean = HAS(5) ? FLOATS(5)[channel] : moments.mean;
        moments.variance = HAS(6) ? FLOATS(6)[channel] : moments.variance;
        double scale = 1 / sqrt(moments.variance + job.eps), gain = FLOATS(1)[channel] * scale;
        double slope = HAS(4) ? -gain * scale * DOUBLES(4)[job.channels + channel] / moments.count : gain;
        double offset = HAS(4)   ? -gain * DOUBLES(4)[channel] / moments.count
                        : HAS(2) ? FLOATS(2)[channel]
                                 : 0;
        GLOBAL float *coefficients = FLOATS(0) + 4 * channel;
        float centre = coefficients[0] = (float)moments.mean;
        coefficients[1] = (float)slope;
        coefficients[2] = (float)gain;
        coefficients[3] = (float)(offset + (centre - moments.mean) * slope);
    }
}

KERNEL(batch_norm_apply, BatchNormJob)
{
    FOR_EACH (k, job.rows * job.channels * job.positions) {
        int64_t plane = k;
        divmod(&plane, job.positions);
        GLOBAL const float *coefficients = FLOATS(1) + 4 * divmod(&plane, job.channels);
        float result = HAS(2) ? (FLOATS(2)[k] - coefficients[0]) * coefficients[1] + coefficients[3] : 0;
        FLOATS(0)[k] = HAS(3) ? FLOATS(3)[k] * coefficients[2] + result : result;
    }
}

KERNEL(batch_norm_track, BatchNormJob)
{
    FOR_EACH (channel, job.channels) {
        Moments moments = moments_of(DOUBLES(2), job.channels, channel);
        double unbiased = moments.variance * moments.count / fmax(moments.count - 1, 1.0);
        FLOATS(0)[channel] = (float)((1 - job.momentum) * FLOATS(0)[channel] + job.momentum * moments.mean);
        FLOATS(1)[channel] = (float)((1 - job.momentum) * FLOATS(1)[channel] + job.momentum * unbiased);
    }
}
