/* The jobs and kernels of recurrent layers; see jobs.h. */
#pragma once

#include "devices/gpu/job_types.h"

/* A sequence is a tensor [rows, length, width]. Its steps are the same as [length, rows, width], in the order
 * in which a layer runs them. */
typedef struct {
    int64_t rows, length, width, is_reverse;
    int64_t delay; /* 1: each step holds the one before it, and the first holds zeros */
} StepsJob;

/* A step's cells. a and b are as in graph/ops/recurrent.h, but without their biases; an LSTM has just their
 * sum. A gradient replaces them with da and db. What comes from a step that does not exist is absent. */
typedef struct {
    int64_t rows, hidden;
    int64_t steps; /* that lstm_cells runs at once */
} CellJob;

/* clang-format off */
#define EVERY_RECURRENT_KERNEL(X) \
    X(to_steps, StepsJob)       /* steps, sequence */ \
    X(from_steps, StepsJob)     /* sequence, steps */ \
    X(lstm_cells, CellJob)      /* a + b, bias_ih, bias_hh, c, [previous c], [h] */ \
    X(lstm_cells_grad, CellJob) /* a + b, bias_ih, bias_hh, c, [previous c], dh, previous dc, [dc] */ \
    X(gru_cells, CellJob)       /* a, bias_ih, bias_hh, [b], [previous h], h */ \
    X(gru_cells_grad, CellJob)  /* a, bias_ih, bias_hh, b, previous h, dh, [previous dh], which it adds to */
/* clang-format on */
