/* Rotary position embedding, given its cosines and sines. */
#pragma once

#include "devices/cpu/loops/functions.h"

/* Each product is rounded, as in the op's decomposition. */
static void loop_rotate_halves(const void *data, Tasks tasks)
{
    const RotationJob job = *(const RotationJob *)data;
    for (int64_t head = tasks.begin * job.heads; head < tasks.end * job.heads; head++) {
        const float *x = job.x + 2 * head * job.half;
        float *y = job.y + 2 * head * job.half;
        int64_t angles = head / job.heads * job.half;
        for (int64_t at = 0; at < job.half; at += LANES) {
            int64_t left = job.half - at;
            Floats low = load_some(x + at, left), high = load_some(x + job.half + at, left);
            Floats cosine = load_some(job.cosines + angles + at, left),
                   sine = load_some(job.sines + angles + at, left);
            store_some(y + at, rounded(low * cosine) - rounded(high * sine), left);
            store_some(y + job.half + at, rounded(high * cosine) + rounded(low * sine), left);
        }
    }
}
