/* Every op's slow, plain twin, in double precision. */
#pragma once

#include "tests/devices/cases.h"

/* Runs the trial once, and gives the elements of every value by ValueId. */
double **run_twin(Arena *arena, const Trial *trial);

/* What the files of twins share. */

typedef struct {
    double *at; /* NULL for an operand that is left out */
    Shape shape;
    int64_t count;
} Tensor;

enum { MAX_OPERANDS = 8 };

/* Outputs start as zeros, unless they are state. */
typedef struct {
    const Node *node;
    Tensor in[MAX_OPERANDS], out[MAX_OPERANDS];
} Call;

typedef void Twin(const Call *call);

/* The element of `part` that is broadcast to element `index` of `whole`. */
int64_t broadcast_index(Shape whole, int64_t index, Shape part);

Twin twin_linear, twin_matmul, twin_convolution, twin_pool, twin_global_pool;
Twin twin_norm_sums, twin_norm, twin_norm_track, twin_norm_grad_sums, twin_norm_grad;
Twin twin_embedding, twin_positions, twin_line_norm, twin_line_norm_grad, twin_attention;
Twin twin_softmax, twin_classes, twin_class_count, twin_regression, twin_squares, twin_sgd, twin_adam;
