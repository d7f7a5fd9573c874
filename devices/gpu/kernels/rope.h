/* Rotary position embedding, given its cosines and sines. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

/* x[positions, heads, 2, half], and angles[positions, half]. */
typedef struct {
    int64_t positions, heads, half_vectors;
} RotationJob;

#ifdef KERNEL_rotate_halves
KERNEL(rotate_halves, RotationJob)
{
    enum { Y, X, COSINES, SINES };
    Index vectors = (Index)job.half_vectors;
    FOR_EACH (k, job.positions * job.heads * job.half_vectors) {
        Index head = k, vector = divmod(&head, vectors), position = head;
        divmod(&position, (Index)job.heads);
        Index at_low = (2 * head * vectors + vector) * VECTOR, at_high = at_low + vectors * VECTOR;
        Index angles = (position * vectors + vector) * VECTOR;
        Vector low = load_vector(STORED(X), at_low), high = load_vector(STORED(X), at_high);
        Vector cosine = load_vector(STORED(COSINES), angles), sine = load_vector(STORED(SINES), angles);
        FOR_LANES (lane) {
            float turned = low.at[lane] * cosine.at[lane] - high.at[lane] * sine.at[lane];
            high.at[lane] = high.at[lane] * cosine.at[lane] + low.at[lane] * sine.at[lane];
            low.at[lane] = turned;
        }
        store_vector(STORED(Y), at_low, low);
        store_vector(STORED(Y), at_high, high);
    }
}
#endif
