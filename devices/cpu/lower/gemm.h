/* GEMM, for other lowerings to build on. */
#pragma once

#include "devices/cpu/compiler/lowering.h"

/* A strided view of a GEMM's operand. */
typedef struct {
    int64_t rows, columns, row_stride, column_stride;
} Matrix;

Matrix transposed_if(bool condition, Matrix m);
/* Every dimension but the last counts as rows. */
Matrix flat_matrix(Shape shape);

/* In bf16, the job's a is a packed copy, with a stride for each pair of terms. Adds the loop that makes it,
 * whose own a is still to be attached, and makes `*a` the copy. NULL in fp32, and for a GEMM of so few rows
 * that it would not repay packing. */
PackBf16Job *add_packing(Lowering *lowering, GemmJob *job, Matrix *a);
/* Adds the loop, once the job's a is attached. */
void add_gemm(Lowering *lowering, GemmJob *job, Matrix a, Matrix b, int64_t matrices);
/* Makes the anchor's result `output` the sums down the columns of a plain x[rows, columns]: a bias's
 * gradient. */
void add_column_sums(Lowering *lowering, BufferId x, int64_t rows, int64_t columns, int output);
