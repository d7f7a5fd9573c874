/* Looking up vectors by id or position, and adding up their gradients. */
#pragma once

#include "devices/cpu/loops/stored.h"

INLINE void add_floats(float *sum, const float *first, const float *second, int64_t count)
{
    for (int64_t at = 0; at < count; at += LANES)
        store_some(sum + at, load_some(first + at, count - at) + load_some(second + at, count - at),
                   count - at);
}

/* An id outside the table is another member's. */
static void loop_embedding(const void *data, Tasks tasks)
{
    const LookupJob *job = data;
    size_t bytes = (size_t)job->width * sizeof(float);
    for (int64_t k = tasks.begin; k < tasks.end; k++) {
        int64_t id = job->ids[k];
        if (id >= 0 && id < job->entries)
            widen(job->type, job->vectors + k * job->width,
                  element_at(job->table, job->type, id * job->width), job->width);
        else
            memset(job->vectors + k * job->width, 0, bytes);
    }
}

/* Each thread goes through all ids for its own entries, so every sum has one order. */
static void loop_embedding_grad(const void *data, Tasks tasks)
{
    const LookupJob *job = data;
    float *table = job->table;
    memset(table + tasks.begin * job->width, 0,
           (size_t)((tasks.end - tasks.begin) * job->width) * sizeof(float));
    for (int64_t k = 0; k < job->id_count; k++) {
        int64_t id = job->ids[k];
        if (id >= tasks.begin && id < tasks.end)
            add_floats(table + id * job->width, table + id * job->width, job->vectors + k * job->width,
                       job->width);
    }
}

/* An entry's vectors are summed in the same order, and only then added, so that fusion changes no bit. */
static void loop_add_embedding_grad(const void *data, Tasks tasks)
{
    const LookupJob *job = data;
    int64_t width = job->width;
    for (int64_t entry = tasks.begin; entry < tasks.end; entry++)
        job->first[entry] = NONE;
    for (int64_t k = job->id_count - 1; k >= 0; k--) {
        int64_t id = job->ids[k];
        if (id >= tasks.begin && id < tasks.end) {
            job->next[k] = job->first[id];
            job->first[id] = (int32_t)k;
        }
    }
    for (int64_t entry = tasks.begin; entry < tasks.end; entry++) {
        float *row = (float *)job->table + entry * width;
        const float *base = job->base + entry * width;
        for (int64_t at = 0; at < width && (job->first[entry] != NONE || row != base); at += LANES) {
            Floats sum = {0};
            for (int64_t k = job->first[entry]; k != NONE; k = job->next[k])
                sum += load_some(job->vectors + k * width + at, width - at);
            store_some(row + at, load_some(base + at, width - at) + sum, width - at);
        }
    }
}

/* An id that wraps around is still outside the table. */
static void loop_shift(const void *data, Tasks tasks)
{
    const ShiftJob *job = data;
    for (int64_t k = tasks.begin; k < tasks.end; k++)
        job->shifted[k] = (int32_t)((uint32_t)job->ids[k] - job->by);
}

static void loop_add_positions(const void *data, Tasks tasks)
{
    const PositionJob *job = data;
    for (int64_t row = tasks.begin; row < tasks.end; row++)
        add_floats(job->y + row * job->length, job->x + row * job->length, job->table, job->length);
}

static void loop_add_positions_grad(const void *data, Tasks tasks)
{
    const PositionJob *job = data;
    float *sums = job->table + tasks.begin;
    memset(sums, 0, (size_t)(tasks.end - tasks.begin) * sizeof(float));
    for (int64_t row = 0; row < job->rows && tasks.begin < job->length; row++)
        add_floats(sums, sums, job->x + row * job->length + tasks.begin,
                   min_i64(tasks.end, job->length) - tasks.begin);
}
