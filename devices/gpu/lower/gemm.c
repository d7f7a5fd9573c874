/* Lowers linear layers and matmul to GEMMs. */
#include "devices/gpu/lowering.h"

static int64_t last_size(const DfrunTensor *tensor)
{
    return tensor->dims[tensor->rank - 1];
}

/* out = input 0 · input 1, where the second is a matrix without a batch dimension. */
static void multiply_by_weight(Lowering *lowering, bool transposes_weight)
{
    const DfrunNode *node = lowering->node;
    int64_t depth = last_size(&node->inputs[0]), columns = last_size(&node->outputs[0]);
    int64_t rows = dfrun_elements(&node->inputs[0]) / depth;
    Gemm gemm = {.rows = rows,
                 .columns = columns,
                 .depth = depth,
                 .batch = 1,
                 .a = {.pitch = depth},
                 .b = {.pitch = last_size(&node->inputs[1]), .is_transposed = transposes_weight},
                 .c = {.pitch = columns},
                 .alpha = 1};
    add_gemm(lowering, gemm, input(lowering, 0), input(lowering, 1), output(lowering, 0));
    add_bias(lowering, output(lowering, 0), input(lowering, 2), rows, columns, 1);
}

void lower_linear(Lowering *lowering)
{
    multiply_by_weight(lowering, !int_attribute(lowering, "transposed", 0));
}

void lower_linear_grad_input(Lowering *lowering)
{
    multiply_by_weight(lowering, int_attribute(lowering, "transposed", 0));
}

/* dweight = dyᵀ · x, or xᵀ · dy when it is stored transposed. */
void lower_linear_grad_weight(Lowering *lowering)
{
    const DfrunNode *node = lowering->node;
    bool is_transposed = int_attribute(lowering, "transposed", 0);
    BufferRef dy = input(lowering, 0), x = input(lowering, 1);
    BufferRef a = is_transposed ? x : dy, b = is_transposed ? dy : x;
    int64_t rows = node->outputs[0].dims[0], columns = node->outputs[0].dims[1];
    int64_t depth = dfrun_elements(tensor_of(node, a)) / rows;
    Gemm gemm = {.rows = rows,
                 .columns = columns,
                 .depth = depth,
                 .batch = 1,
                 .a = {.pitch = rows, .is_transposed = true},
                 .b = {.pitch = columns},
                 .c = {.pitch = columns},
                 .alpha = 1};
    add_gemm(lowering, gemm, a, b, output(lowering, 0));
    add_sum(lowering, output(lowering, 1), dy, depth, last_size(tensor_of(node, dy)), 1, false);
}

enum { A, B, C };

/* The loops over the matrices of a, b and c, which are their last two dimensions. */
static LoopNest batch_nest(const DfrunTensor *a, const DfrunTensor *b, const DfrunTensor *c)
{
    int rank = c->rank - 2;
    DfrunTensor batches[] = {*a, *b, *c};
    for (int k = A; k <= C; k++)
        batches[k].rank = rank;
    LoopNest nest = nest_over(&batches[C]);
    for (int k = A; k <= C; k++) {
        int64_t matrix_size = dims_product(&batches[k], rank, rank + 2);
        nest_set_strides(&nest, k, &batches[k], matrix_size);
    }
    return nest_coalesce(nest);
}

/* The offset in tensor `which` at an iteration of all loops but the innermost. */
static int64_t outer_offset(const LoopNest *nest, int which, int64_t iteration)
{
    int64_t offset = 0;
    for (int64_t dim = nest->rank - 2; dim >= 0; dim--) {
        offset += iteration % nest->dims[dim] * nest->strides[dim][which];
        iteration /= nest->dims[dim];
    }
    return offset;
}

/* A strided batched GEMM covers the innermost loop over the matrices. The outer loops become separate calls.
 */
void lower_matmul(Lowering *lowering)
{
    const DfrunTensor *a = &lowering->node->inputs[0], *b = &lowering->node->inputs[1];
    const DfrunTensor *c = &lowering->node->outputs[0];
    bool transposes_a = int_attribute(lowering, "transpose_a", 0);
    bool transposes_b = int_attribute(lowering, "transpose_b", 0);
    if (b->rank == 2) {
        multiply_by_weight(lowering, transposes_b);
        return;
    }
    LoopNest nest = batch_nest(a, b, c);
    const int64_t *strides = nest.strides[nest.rank - 1];
    int row_dim = c->rank - 2, column_dim = c->rank - 1;
    Gemm gemm = {.rows = c->dims[row_dim],
                 .columns = c->dims[column_dim],
                 .depth = a->dims[transposes_a ? row_dim : column_dim],
                 .batch = nest.dims[nest.rank - 1],
                 .a = {a->dims[column_dim], strides[A], transposes_a},
                 .b = {b->dims[column_dim], strides[B], transposes_b},
                 .c = {c->dims[column_dim], strides[C], false},
                 .alpha = 1};
    for (int64_t call = 0; call < nest.count / gemm.batch; call++)
        add_gemm(lowering, gemm, offset_by(input(lowering, 0), outer_offset(&nest, A, call)),
                 offset_by(input(lowering, 1), outer_offset(&nest, B, call)),
                 offset_by(output(lowering, 0), outer_offset(&nest, C, call)));
}
