/* The jobs and kernels of attention; see jobs.h. */
#pragma once

#include "devices/gpu/job_types.h"

/* Scores [matrices, queries, keys] of the queries from `first_query` on. A matrix's logsumexp, y and dy
 * lie the given strides after the previous one's. */
typedef struct {
    Lines lines;
    int64_t queries, first_query, is_causal;
    int64_t logsumexp_stride, y_stride, y_pitch, depth;
} ScoreJob;

/* clang-format off */
#define EVERY_ATTENTION_KERNEL(X) \
    X(scores_softmax, ScoreJob)               /* scores (changed to probabilities), [logsumexp] */ \
    X(scores_grad, ScoreJob)                  /* scores (likewise), logsumexp, their gradients (changed), \
                                                 y, dy */
/* clang-format on */
