/* Embeddings. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

KERNEL(embedding, EmbeddingJob)
{
    FOR_EACH (k, job.ids * job.width) {
        int64_t position = k, feature = divmod(&position, job.width), id = INTS(1)[position];
        FLOATS(0)[k] = id >= 0 && id < job.entries ? FLOATS(2)[id * job.width + feature] : 0;
    }
}

/* The group of an id's first occurrence adds up all of them, in order. */
KERNEL(embedding_grad, EmbeddingJob)
{
    SHARED double shared[GROUP_SIZE];
    GLOBAL const int32_t *ids = INTS(1);
    int64_t position = GROUP, id = ids[position], last = position;
    for (int64_t k = THREAD; k < job.ids; k += GROUP_SIZE)
        last = ids[k] != id || last == job.ids ? last : k < position ? job.ids : k;
    last = (int64_t)tree_reduce(shared, (double)last, GROUP_SIZE, true);
    bool is_first = last < job.ids && id >= 0 && id < job.entries;
    for (int64_t feature = THREAD; is_first && feature < job.width; feature += GROUP_SIZE) {
        float sum = 0;
        for (int64_t k = position; k <= last; k++)
            if (ids[k] == id)
                sum += FLOATS(2)[k * job.width + feature];
        FLOATS(0)[id * job.width + feature] = sum;
    }
}
