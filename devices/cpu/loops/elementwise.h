/* The element-wise loops that are not formulas: copies, sums of many terms, and random numbers. */
#pragma once

#include "base/random.h"
#include "devices/cpu/loops/stored.h"

static void loop_copy(const void *data, Tasks tasks)
{
    const CopyJob *job = data;
    memmove(job->out + tasks.begin, job->in + tasks.begin, (size_t)(tasks.end - tasks.begin) * sizeof(Pixel));
}

static void loop_copy_stored(const void *data, Tasks tasks)
{
    const StoredCopyJob *job = data;
    const uint16_t *from = job->in + tasks.begin;
    if (job->widens)
        widen(job->type, (float *)job->out + tasks.begin, from, tasks.end - tasks.begin);
    else
        memmove((uint16_t *)job->out + tasks.begin, from, (size_t)(tasks.end - tasks.begin) * sizeof *from);
}

static void loop_zero(const void *data, Tasks tasks)
{
    const CopyJob *job = data;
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
        store_some((Pixel *)job.out + at, sum, left);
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

static void loop_random(const void *data, Tasks tasks)
{
    const RandomJob job = *(const RandomJob *)data;
    RandomKey key = random_split(job.key, (uint64_t)*job.step);
    uint64_t first_index = job.first_index + (job.row_size ? job.row_size * (uint64_t)job.step[1] : 0);
    for (int64_t at = tasks.begin; at < tasks.end; at += LANES) {
        float draws[LANES];
        for (int lane = 0; lane < LANES; lane++)
            draws[lane] = random_uniform(key, first_index + (uint64_t)(at + lane));
        int64_t left = tasks.end - at;
        Floats u = load(draws);
        store_some(job.y + at, job.x ? keep(u >= job.p, load_some(job.x + at, left) * job.factor) : u, left);
    }
}
