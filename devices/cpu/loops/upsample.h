/* Resampling blocked images, in either direction: a result is a weighted sum along each axis in turn. */
#pragma once

#include "devices/cpu/loops/vector.h"

static void loop_resample(const void *data, Tasks tasks)
{
    const ResampleJob *job = data;
    const ResampledAxis down = job->axes[0], across = job->axes[1];
    for (int64_t line = tasks.begin; line < tasks.end; line++) {
        const Pixel *plane = job->in + line / down.out * down.in * across.in * LANES;
        Pixel *out = job->out + line * across.out * LANES;
        const Tap *first = down.taps + down.starts[line % down.out],
                  *end = down.taps + down.starts[line % down.out + 1];
        for (int64_t column = 0; column < across.out; column++) {
            Floats sum = {0};
            for (const Tap *row = first; row < end; row++) {
                const Pixel *in = plane + row->source * across.in * LANES;
                Floats part = {0};
                for (int64_t k = across.starts[column]; k < across.starts[column + 1]; k++)
                    part += load(in + across.taps[k].source * LANES) * across.taps[k].weight;
                sum += part * row->weight;
            }
            store(out + column * LANES, sum);
        }
    }
}
