/* Attention's softmax over the scores, and its gradient. The GEMMs around them are the driver's. */
#pragma once

#include "devices/gpu/kernels/softmax.h"

/* A line of scores: its matrix, its query, and how many keys that sees. */
typedef struct {
    int64_t matrix, position, seen;
} Query;

HELPER Query query_of(const ScoreJob *job, Line line)
{
    Query query;
    query.matrix = line.index;
    query.position = job->first_query + take_digit(&query.matrix, job->queries);
    query.seen = job->is_causal ? smaller(line.length, query.position + 1) : line.length;
    return query;
}

KERNEL(scores_softmax, ScoreJob)
{
    SHARED double shared[GROUP_SIZE];
    Line line = own_line(job.lines), seen = line;
    Query query = query_of(&job, line);
    seen.length = query.seen;
    LogSumExp logsumexp = normalise(shared, FLOATS(0), seen);
    FOR_LINE (place, at, line)
        FLOATS(0)[at] = place < query.seen ? exp(FLOATS(0)[at] - logsumexp.peak) / logsumexp.sum : 0;
    int64_t own = query.matrix * job.logsumexp_stride + query.position;
    if (HAS(1) && line.length && line.member == 0)
        FLOATS(1)[own] = logsumexp.peak + log(logsumexp.sum);
}

/* The scores' gradient is p · (dp - Σ p·dp), and that sum is the query's dy · y. */
KERNEL(scores_grad, ScoreJob)
{
    SHARED double shared[GROUP_SIZE];
    Line line = own_line(job.lines);
    Query query = query_of(&job, line);
    int64_t start = query.matrix * job.y_stride + query.position * job.y_pitch;
    float mean_slope = 0;
    for (int64_t k = line.member; line.length && k < job.depth; k += line.team)
        mean_slope += FLOATS(3)[start + k] * FLOATS(4)[start + k];
    mean_slope = (float)team_sum(shared, mean_slope, line.team);
    FOR_LINE (place, at, line) {
        float logsumexp = FLOATS(1)[query.matrix * job.logsumexp_stride + query.position];
        float p = FLOATS(0)[at] = place < query.seen ? exp(FLOATS(0)[at] - logsumexp) : 0;
        FLOATS(2)[at] = p * (FLOATS(2)[at] - mean_slope);
    }
}
