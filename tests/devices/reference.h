/* Every op's slow, plain reference, in double precision. That of an element-wise op is its formula, and that
 * of an op with a decomposition is the decomposition, unless the op has a row in reference.c. */
#pragma once

#include <dfrun/formula.h>

#include "tests/devices/cases.h"

/* Runs the trial once, and gives the elements of every value by ValueId. */
double **run_reference(Arena *arena, const Trial *trial);
/* The same, but an op that has both a row and a decomposition is decomposed. */
double **run_decomposed_reference(Arena *arena, const Trial *trial);

/* What the files of references share. */

typedef struct {
    double *at; /* NULL for an operand that is left out */
    Shape shape;
    int64_t count;
} Tensor;

enum { MAX_OPERANDS = DFRUN_MAX_FORMULA_OPERANDS };

/* Outputs start as zeros, unless they are state. */
typedef struct {
    const Node *node;
    Tensor in[MAX_OPERANDS], out[MAX_OPERANDS];
} Call;

typedef void Reference(const Call *call);

/* NULL if the op has no row. */
Reference *reference_of(const Op *wanted);

/* The element of `part` that is broadcast to element `index` of `whole`. */
int64_t broadcast_index(Shape whole, int64_t index, Shape part);

Reference reference_map, reference_reduce, reference_dropout, reference_uniform;
Reference reference_linear, reference_matmul, reference_convolution, reference_pool, reference_global_pool,
    reference_upsample;
Reference reference_batch_norm_sums, reference_batch_norm, reference_batch_norm_track,
    reference_batch_norm_grad_sums, reference_batch_norm_grad;
Reference reference_embedding, reference_positional_embedding, reference_layer_norm,
    reference_layer_norm_grad, reference_attention, reference_recurrent;
Reference reference_softmax, reference_classes, reference_class_count, reference_squares, reference_sgd,
    reference_adam, reference_ema;
