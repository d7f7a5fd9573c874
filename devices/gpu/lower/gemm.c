/* Recipes for linear layers and matrix products. */
#include "devices/gpu/lowering.h"

static int64_t last_size(const DfrunTensor *tensor)
{
    return tensor->dims[tensor->rank - 1];
}

/* out = input 0 · input 1, where the second is a matrix without rows. */
static void multiply_by_weight(Lowering *lowering, bool transposes_weight)
{
    const DfrunNode *node = lowering->node;
    int64_t depth = last_size(&node->inputs[0]), columns = last_size(&node->outputs[0]);
    int64_t rows = dfrun_elements(&node->inputs[0]) / depth;
    Gemm gemm = {rows,
                 columns,
                 depth,
                 1,
                 {.pitch = depth},
                 {last_size(&node->inputs[1]), 0, transposes_weight},
                 {.pitch = columns},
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
    int left = (int)int_attribute(lowering, "transposed", 0);
    int64_t rows = node->outputs[0].dims[0], columns = node->outputs[0].dims[1];
    int64_t depth = dfrun_elements(&node->inputs[left]) / rows;
    Gemm gemm = {rows,      columns, depth, 1, {rows, 0, true}, {.pitch = columns}, {.pitch = columns},
                 .alpha = 1};
    add_gemm(lowering, gemm, input(lowering, left), input(lowering, 1 - left), output(lowering, 0));
    add_sum(lowering, output(lowering, 1), input(lowering, 0), depth, last_size(&node->inputs[0]), 1, false);
}

/* The libraries take one strided batch; any dimensions of the walk before its last become steps. */
void lower_matmul(Lowering *lowering)
{
    const DfrunNode *node = lowering->node;
    bool transposes_a = int_attribute(lowering, "transpose_a", 0),
         transposes_b = int_attribute(lowering, "transpose_b", 0);
    if (node->inputs[1].rank == 2) {
        multiply_by_weight(lowering, transposes_b);
        return;
    }
    DfrunTensor tensors[3] = {node->inputs[0], node->inputs[1], node->outputs[0]};
    int outer = tensors[2].rank - 2;
    for (int k = 0; k < 3; k++)
        tensors[k].rank = outer;
    LoopNest nest = nest_over(&tensors[2]);
    for (int k = 0; k < 3; k++)
        nest_set_strides(&nest, k, &tensors[k], dims_product(&tensors[k], outer, outer + 2));
    nest = nest_coalesce(nest);
    const int64_t *strides = nest.strides[nest.rank - 1];
    Gemm gemm = {tensors[2].dims[outer],
                 tensors[2].dims[outer + 1],
                 tensors[0].dims[outer + !transposes_a],
                 nest.dims[nest.rank - 1],
                 {tensors[0].dims[outer + 1], strides[0], transposes_a},
                 {tensors[1].dims[outer + 1], strides[1], transposes_b},
                 {tensors[2].dims[outer + 1], strides[2], false},
                 .alpha = 1};
    for (int64_t index = 0; index < nest.count / gemm.batch; index++) {
        int64_t at[3] = {0};
        for (int64_t dim = nest.rank - 2, rest = index; dim >= 0; rest /= nest.dims[dim--])
            for (int k = 0; k < 3; k++)
                at[k] += rest % nest.dims[dim] * nest.strides[dim][k];
        add_gemm(lowering, gemm, offset_by(input(lowering, 0), at[0]), offset_by(input(lowering, 1), at[1]),
                 offset_by(output(lowering, 0), at[2]));
    }
}
