/* The shared kernels, and their jobs: the struct of parameters that each is given by value. C, OpenCL C and
 * CUDA all read this file, so a job holds only 8-byte fields, or pairs of floats. Comments list a kernel's
 * operands; `[x]` may be absent. */
#pragma once

#include "devices/gpu/attention_jobs.h"
#include "devices/gpu/formula_job.h"
#include "devices/gpu/recurrent_jobs.h"

#define MAX_OPERANDS 8

/* Where each operand starts in its memory, in bytes; negative if it is absent. */
typedef struct {
    int64_t at[MAX_OPERANDS];
} Offsets;

typedef struct {
    int64_t count, first_index;
    uint64_t key;
    double p, factor;
} RandomJob;

/* Nested loops over up to three strided tensors at once, the outermost first, of `count` iterations in all.
 * Strides are in elements, and 0 where a tensor is broadcast. */
typedef struct {
    int64_t rank, count;
    int64_t dims[MAX_NEST_RANK], strides[MAX_NEST_RANK][3];
} LoopNest;

/* 0; the bits of first; factor · first; first + second. */
enum { COMBINE_ZERO, COMBINE_COPY, COMBINE_SCALE, COMBINE_ADD };

typedef struct {
    LoopNest nest;
    int64_t operation;
    double factor;
} CombineJob;

/* A group makes `group_results` results at once, for one of the `parts` of the summed loops. */
typedef struct {
    LoopNest kept, summed;
    int64_t operation, group_results, parts, accumulates;
    double factor;
} ReduceJob;

/* Doubles [count, width]. */
typedef struct {
    int64_t count, width;
} TotalJob;

typedef struct {
    Lines lines;
    int64_t is_log;
} SoftmaxJob;

typedef struct {
    Lines lines;
    int64_t ignored, top_k, first_row, row_size, has_integer_row_weights;
    double smoothing, weight_sum, factor;
} ClassJob;

typedef struct {
    Lines lines;
    int64_t subtracts_mean;
    double eps;
} LayerNormJob;

typedef struct {
    int64_t ids, entries, width;
} EmbeddingJob;

/* `planes` images of in[0] × in[1], and their windows. Height comes first. */
typedef struct {
    int64_t planes, in[2], out[2], size[2], stride[2], padding[2], dilation[2];
    int64_t averages;
} WindowJob;

/* As for WindowJob. */
typedef struct {
    int64_t planes, in[2], out[2], is_bilinear;
} UpsampleJob;

/* Along one axis, a result is (1 - weight) · x[low] + weight · x[high]. */
typedef struct {
    int32_t low, high;
    float weight;
} Tap;

/* Along one axis, the results that read one source are begin … end-1. */
typedef struct {
    int32_t begin, end;
} Readers;

/* x[rows, channels, positions]. */
typedef struct {
    int64_t rows, channels, positions, parts;
    double eps, momentum;
} BatchNormJob;

/* UPDATE_NONE changes no weight, and only sums the squares of the gradient. */
enum { UPDATE_NONE, UPDATE_SGD, UPDATE_ADAM };

typedef struct {
    int64_t count, formula, is_nesterov, is_decoupled;
    double momentum, beta1, beta2, eps, weight_decay, max_norm;
} UpdateJob;

/* clang-format off */
#define EVERY_KERNEL(X) \
    X(random, RandomJob)                      /* y, step, [x]: dropout of x, or else uniform numbers */ \
    X(combine, CombineJob)                    /* out, [first], [second] */ \
    X(reduce, ReduceJob)                      /* out[parts, kept], x */ \
    X(total, TotalJob)                        /* out F64[width], terms; one group */ \
    X(add_doubles, TotalJob)                  /* out, first, [second] */ \
    X(softmax, SoftmaxJob)                    /* y, x */ \
    X(softmax_grad, SoftmaxJob)               /* dx, dy, y */ \
    X(cross_entropy, ClassJob)                /* terms F64[lines, 2], x, target, [valid_rows], \
                                                 [class_weights], [row_weights] */ \
    X(cross_entropy_grad, ClassJob)           /* dx, x, target, count, [class_weights], [row_weights] */ \
    X(cross_entropy_count, ClassJob)          /* terms F64[groups], target, [class_weights], [row_weights] */ \
    X(accuracy, ClassJob)                     /* terms F64[lines, 2], x, target, [valid_rows] */ \
    X(layer_norm, LayerNormJob)               /* y, x, weight, [bias] */ \
    X(layer_norm_grad, LayerNormJob)          /* dx, x, weight, dy, dy · x̂ */ \
    EVERY_ATTENTION_KERNEL(X) EVERY_RECURRENT_KERNEL(X) \
    X(embedding, EmbeddingJob)                /* y, ids, table */ \
    X(embedding_grad, EmbeddingJob)           /* table (zeroed before), ids, dy; a group for each id */ \
    X(im2col, WindowJob)                      /* columns[planes, size, out], x */ \
    X(col2im, WindowJob)                      /* dx, columns */ \
    X(pool, WindowJob)                        /* y, x */ \
    X(pool_grad, WindowJob)                   /* dx, dy, [x] */ \
    X(upsample, UpsampleJob)                  /* y, x, the Taps of the rows, and of the columns */ \
    X(upsample_grad, UpsampleJob)             /* dx, dy, both Taps, both Readers */ \
    X(batch_norm_partial_sums, BatchNormJob)  /* terms F64[parts, 2, channels], x, [dy], [sums] */ \
    X(batch_norm_sums, BatchNormJob)          /* sums or grad_sums, terms, [dweight], [dbias] */ \
    X(batch_norm_coefficients, BatchNormJob)  /* coefficients[channels, 4], weight, [bias], [sums], \
                                                 [grad_sums], [running_mean], [running_var] */ \
    X(batch_norm_apply, BatchNormJob)         /* out, coefficients, [x], [dy] */ \
    X(batch_norm_track, BatchNormJob)         /* running_mean, running_var, sums */ \
    X(update, UpdateJob)                      /* squares F64[groups], grad, [weight], [first moment], \
                                                 [second], [lr], [step], [all_squares] */
/* clang-format on */
