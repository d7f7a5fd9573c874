/* The jobs of recurrent layers; see jobs.h. */
#pragma once

#include "devices/cpu/threads.h"

enum { GRU_GATES = 3, LSTM_GATES = 4 };

/* The steps of one layer in one direction, or of its gradient; graph/ops/recurrent.h has the arithmetic, and
 * says what a and b are. A unit is one of the `hidden` features, and a unit block is a GEMM panel's columns
 * of them. Tasks are [unit_groups, row_blocks]. */
typedef struct {
    const float *weight, *bias; /* weight_hh and bias_hh */
    float *packed; /* the weight's panels: [unit blocks, gate_count · hidden, a panel's columns] */
    float *y;
    /* [rows, length, gate_count, hidden], which starts as a. After it lie the cells, [rows, length, hidden]:
     * an LSTM's c, or b of a GRU's n. The gradient finds the gates' values here, and leaves da. */
    float *gates;
    bool keeps_gates; /* if not, a stays as it is, and the cells are just the last step's, [rows, hidden] */

    /* For the gradient: */
    const float *dy;
    float *db;       /* shaped as the gates. An LSTM's is da itself */
    float *previous; /* optional, shaped as y: gets the h that each step started from */
    float *carry;    /* scratch, [rows, hidden]: dc, or what a GRU's z lets through of dh */

    int64_t rows, length, hidden, gate_count;
    bool is_reverse;
    int64_t unit_groups; /* 1, or the number of unit blocks */
    int64_t row_blocks;
    int64_t first_step, end_step; /* in the order in which they are run */
} RecurrentJob;

/* Where threads share out the units, each step needs all of the one before, and so is a parallel loop of its
 * own. One task. */
typedef struct {
    const Team *team;
    ParallelLoop step;
    RecurrentJob *job; /* the step's */
} StepwiseJob;

/* The tasks of the two that pack are unit blocks. */
#define EVERY_RECURRENT_LOOP(X)                                                                              \
    X(recurrent_pack) X(recurrent_grad_pack) X(recurrent) X(recurrent_grad) X(stepwise)
