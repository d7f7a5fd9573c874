/* Embedding lookup, and its gradient: a scatter-add without atomics. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

KERNEL(embedding, EmbeddingJob)
{
    enum { Y, IDS, TABLE };
    FOR_EACH (k, job.ids * job.width) {
        int64_t position = k;
        int64_t feature = divmod(&position, job.width);
        int64_t id = INTS(IDS)[position];
        FLOATS(Y)[k] = id >= 0 && id < job.entries ? FLOATS(TABLE)[id * job.width + feature] : 0;
    }
}

/* The group of an id's first occurrence adds up all of them, in order. */
KERNEL(embedding_grad, EmbeddingJob)
{
    enum { DTABLE, IDS, DY };
    SHARED double shared[GROUP_SIZE];
    GLOBAL const int32_t *ids = INTS(IDS);
    int64_t position = GROUP, id = ids[position];
    /* The id's last occurrence, or job.ids if it has an earlier one than this. */
    int64_t last = position;
    for (int64_t k = THREAD; k < job.ids; k += GROUP_SIZE)
        if (ids[k] == id && last != job.ids)
            last = k < position ? job.ids : k;
    last = (int64_t)tree_max(shared, (double)last, GROUP_SIZE);
    bool is_first = last < job.ids && id >= 0 && id < job.entries;
    for (int64_t feature = THREAD; is_first && feature < job.width; feature += GROUP_SIZE) {
        float sum = 0;
        for (int64_t k = position; k <= last; k++)
            if (ids[k] == id)
                sum += FLOATS(DY)[k * job.width + feature];
        FLOATS(DTABLE)[id * job.width + feature] = sum;
    }
}
