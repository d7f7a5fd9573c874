/* What linear_cross_entropy does between its GEMMs. A piece is the next rows whose labels count. */
#pragma once

#include "devices/cpu/loops/losses.h"

static void loop_begin_pieces(const void *data, Tasks tasks)
{
    (void)tasks;
    const LinearLossJob *job = data;
    job->piece->next = 0;
    for (int thread = 0; thread < job->loss.thread_sums.threads; thread++)
        store_thread_sums(&job->loss, (Tasks){.thread = thread}, 0, 0);
}

static void loop_gather_piece(const void *data, Tasks tasks)
{
    (void)tasks;
    const LinearLossJob *job = data;
    LossPiece *piece = job->piece;
    int64_t end = valid_part(&job->loss, (Tasks){.end = job->targets}).end;
    for (piece->rows = 0; piece->next < end && piece->rows < job->most_rows; piece->next++) {
        if (class_at(&job->loss, piece->next, job->loss.axis.length) == NONE)
            continue;
        memcpy(job->gathered + piece->rows * job->width, job->x + piece->next * job->width,
               (size_t)job->width * sizeof(float));
        piece->positions[piece->rows++] = piece->next;
    }
    piece->has_rows = piece->rows > 0;
    for (int k = 0; k < job->size_count; k++)
        *job->sizes[k] = piece->rows;
}

/* In training, each row's gradient replaces its logits while they are in cache. */
static void loop_piece_loss(const void *data, Tasks tasks)
{
    const LinearLossJob *job = data;
    const LossJob *loss = &job->loss;
    const LossPiece *piece = job->piece;
    double *sums = loss->thread_sums.parts[tasks.thread];
    for (int64_t row = tasks.begin * piece->rows / job->most_rows;
         row < tasks.end * piece->rows / job->most_rows; row++) {
        float *logits = job->logits + row * loss->axis.length;
        Fiber fiber = {logits, loss->target[piece->positions[row]], 1, logsumexp_of(logits, loss->axis)};
        add_fiber_loss(loss, fiber, &sums[0], &sums[1]);
        if (loss->count)
            store_fiber_gradient(loss, fiber, logits);
    }
}

/* Tasks are classes. */
static void loop_piece_bias_grad(const void *data, Tasks tasks)
{
    const LinearLossJob *job = data;
    for (int64_t row = 0; row < job->piece->rows; row++) {
        const float *dlogits = job->logits + row * job->loss.axis.length;
        for (int64_t at = tasks.begin; at < tasks.end; at += LANES)
            store_some(job->dbias + at,
                       load_some(job->dbias + at, tasks.end - at) + load_some(dlogits + at, tasks.end - at),
                       tasks.end - at);
    }
}

static void loop_scatter_piece(const void *data, Tasks tasks)
{
    (void)tasks;
    const LinearLossJob *job = data;
    for (int64_t row = 0; row < job->piece->rows; row++)
        memcpy(job->dx + job->piece->positions[row] * job->width, job->gathered + row * job->width,
               (size_t)job->width * sizeof(float));
}
