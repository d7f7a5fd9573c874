/* Every op's slow, plain reference, in double precision. */
#pragma once

#include "tests/devices/cases.h"

/* Runs the trial once, and gives the elements of every value by ValueId. */
double **run_reference(Arena *arena, const Trial *trial);

/* What the files of references share. */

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

typedef void Reference(const Call *call);

/* The element of `part` that is broadcast to element `index` of `whole`. */
int64_t broadcast_index(Shape whole, int64_t index, Shape part);

Reference reference_linear, reference_matmul, reference_convolution, reference_pool, reference_global_pool;
Reference reference_batch_norm_sums, reference_batch_norm, reference_batch_norm_track,
    reference_batch_norm_grad_sums, reference_batch_norm_grad;
Reference reference_embedding, reference_positional_embedding, reference_layer_norm,
    reference_layer_norm_grad, reference_attention;
Reference reference_softmax, reference_classes, reference_class_count, reference_regression,
    reference_squares, reference_sgd, reference_adam;
