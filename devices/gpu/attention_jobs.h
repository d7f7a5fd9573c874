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

/* A group of the segment_ kernels makes a tile of SEGMENT_TILE positions and SEGMENT_FEATURES features. */
enum { SEGMENT_TILE = 64, SEGMENT_FEATURES = 128 };

enum { SEGMENT_Y, SEGMENT_DQ, SEGMENT_DK, SEGMENT_DV };

/* Positions of q and dq are `q_pitch` floats apart, and those of k, v and their gradients `kv_pitch`. */
typedef struct {
    int64_t rows, length, heads, kv_heads, depth, is_causal, q_pitch, kv_pitch;
    int64_t result; /* one of the above */
    double scale;
} SegmentJob;

/* clang-format off */
#define EVERY_ATTENTION_KERNEL(X) \
    X(scores_softmax, ScoreJob)               /* scores (changed to probabilities), [logsumexp] */ \
    X(scores_grad, ScoreJob)                  /* scores (likewise), logsumexp, their gradients (changed), \
                                                 y, dy */ \
    X(segment_spans, SegmentJob)              /* spans I64[rows, length, 2], ids; a group for each row */ \
    X(segment_attention, SegmentJob)          /* y, spans, q, k, v, [logsumexp] */ \
    X(segment_deltas, SegmentJob)             /* deltas[rows, heads, length], y, dy */ \
    X(segment_attention_grad, SegmentJob)     /* dq or dk or dv, spans, q, k, v, logsumexp, deltas, dy */
/* clang-format on */
