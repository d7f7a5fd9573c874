/* Attention's softmax over the scores, and its gradient. The GEMMs around them are the driver's. */
#pragma once

#include "devices/gpu/kernels/segments.h"
#include "devices/gpu/kernels/softmax.h"

/* A line of scores: its matrix, its query, and how many keys that sees. */
typedef struct {
    int64_t matrix, position, visible;
} Query;

HELPER Query query_of(const ScoreJob *job, Line line)
{
    Query query;
    query.matrix = line.index;
    query.position = job->first_query + divmod(&query.matrix, job->queries);
    query.visible = job->is_causal ? min_int64(line.length, query.position + 1) : line.length;
    return query;
}

KERNEL(scores_softmax, ScoreJob)
{
    enum { SCORES, LOGSUMEXP };
    SHARED double shared[GROUP_SIZE];
    Line line = line_of_thread(job.lines), visible = line;
    Query query = query_of(&job, line);
    visible.length = query.visible;
    LogSumExp logsumexp = line_logsumexp(shared, FLOATS(SCORES), visible);
    GLOBAL float *scores = FLOATS(SCORES);
    FOR_LINE (index, at, line)
        scores[at] = index < query.visible ? exp(scores[at] - logsumexp.max) / logsumexp.sum : 0;
    int64_t logsumexp_at = query.matrix * job.logsumexp_stride + query.position;
    if (HAS(LOGSUMEXP) && line.length && line.thread == 0)
        FLOATS(LOGSUMEXP)[logsumexp_at] = logsumexp.max + log(logsumexp.sum);
}

/* The scores' gradient is p · (dp - Σ p·dp), and that sum, `delta`, is the query's dy · y. */
KERNEL(scores_grad, ScoreJob)
{
    enum { SCORES, LOGSUMEXP, SCORE_GRADS, Y, DY };
    SHARED double shared[GROUP_SIZE];
    Line line = line_of_thread(job.lines);
    Query query = query_of(&job, line);
    int64_t start = query.matrix * job.y_stride + query.position * job.y_pitch;
    float delta = 0;
    for (int64_t k = line.thread; line.length && k < job.depth; k += line.threads)
        delta += FLOATS(Y)[start + k] * FLOATS(DY)[start + k];
    delta = (float)tree_sum(shared, delta, line.threads);
    FOR_LINE (index, at, line) {
        float logsumexp = FLOATS(LOGSUMEXP)[query.matrix * job.logsumexp_stride + query.position];
        float p = index < query.visible ? exp(FLOATS(SCORES)[at] - logsumexp) : 0;
        FLOATS(SCORES)[at] = p;
        FLOATS(SCORE_GRADS)[at] = p * (FLOATS(SCORE_GRADS)[at] - delta);
    }
}
