/* Layer norm and RMS norm. A line is one vector of features. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

/* x̂ = (x - mean) · scale */
typedef struct {
    float mean, scale;
} LineScale;

HELPER LineScale measure_line(LOCAL double *shared, const LineNormJob *job, GLOBAL const float *x, Line line)
{
    float sum = 0, squares = 0;
    LineScale result;
    FOR_LINE (place, at, line)
        sum += job->centres ? x[at] : 0;
    result.mean = (float)(team_sum(shared, sum, line.team) / (double)job->lines.length);
    FOR_LINE (place, at, line)
        squares += (x[at] - result.mean) * (x[at] - result.mean);
    result.scale =
        1 / sqrt((float)(team_sum(shared, squares, line.team) / (double)job->lines.length + job->eps));
    return result;
}

KERNEL(line_norm, LineNormJob)
{
    SHARED double shared[GROUP_SIZE];
    Line line = own_line(job.lines);
    LineScale own = measure_line(shared, &job, FLOATS(1), line);
    FOR_LINE (place, at, line) {
        float normalised = (FLOATS(1)[at] - own.mean) * own.scale;
        FLOATS(0)[at] = normalised * FLOATS(2)[place] + (HAS(3) ? FLOATS(3)[place] : 0);
    }
}

/* With g = dy · weight: dx = scale · (g - mean(g) - x̂ · mean(g · x̂)); an RMS norm has no mean(g). */
KERNEL(line_norm_grad, LineNormJob)
{
    SHARED double shared[GROUP_SIZE];
    GLOBAL const float *x = FLOATS(1), *weight = FLOATS(2), *dy = FLOATS(3);
    Line line = own_line(job.lines);
    LineScale own = measure_line(shared, &job, x, line);
    float offset = 0, tilt = 0;
    FOR_LINE (place, at, line) {
        float gemm = FLOATS(4)[at] = dy[at] * (x[at] - own.mean) * own.scale;
        offset += job.centres ? dy[at] * weight[place] : 0;
        tilt += gemm * weight[place];
    }
    offset = (float)(team_sum(shared, offset, line.team) / (double)job.lines.length);
    tilt = (float)(team_sum(shared, tilt, line.team) / (double)job.lines.length);
    FOR_LINE (place, at, line)
        FLOATS(0)[at] = own.scale * (dy[at] * weight[place] - offset - (x[at] - own.mean) * own.scale * tilt);
}
