/* Lowers linear layers and matmul to GEMMs. */
#include "devices/gpu/lower/gemm.h"
#include "devices/gpu/lower/strided.h"
#include "devices/gpu/lower/tables.h"

/* With a narrower weight, padding gains less than a conversion for a plain neighbour would cost. */
enum { LEAST_PADDED_WIDTH = 32 };

/* The layouts of a layer's three products, which follow from its weight alone so that they agree. The
 * products run over the padding, whose zeros change no sum, and give zeros again. */
typedef struct {
    TensorLayout rows, weight; /* a bias lies as a row does */
} DenseLayouts;

static DenseLayouts layouts_for(const GpuLowering *lowering, Shape weight)
{
    bool pads = lowering->allows_bf16 && min_i64(weight.dims[0], weight.dims[1]) >= LEAST_PADDED_WIDTH;
    return pads ? (DenseLayouts){LAYOUT_PADDED, LAYOUT_PADDED | LAYOUT_PADDED_OUTER} : (DenseLayouts){0};
}

static Tensor read_factor(GpuLowering *lowering, int index, TensorLayout layout)
{
    ValueId value = input_of(lowering->node, index);
    ElementType type = lowering->allows_bf16 ? TYPE_BF16 : type_of_value(lowering, value);
    return read_value_as(lowering, value, (Format){type, layout});
}

/* The last dimension, with its padding. */
static int64_t width_of(Tensor tensor)
{
    return padded_shape(tensor.shape, tensor.layout).dims[tensor.shape.rank - 1];
}

/* cuBLASLt knows only the tanh approximation. */
static bool absorb_gelu(GpuLowering *lowering, const Node *node)
{
    return node && node->phase == lowering->node->phase && node_int(node, "approximate") &&
           absorb(lowering, node);
}

/* Gives the result of the anchor, or of a GELU or its gradient that follows. */
static GemmOperands write_activated(GpuLowering *lowering, TensorLayout layout)
{
    ValueId product = output_of(lowering->node, 0);
    const Node *gelu = later_reader(lowering, product, &op_gelu), *reader = only_reader(lowering, product);
    /* Storing it changes how the GELU rounds, and that may not depend on what is recomputed. */
    bool stores_product = is_training(lowering) || is_needed_later(lowering, product);
    if (lowering->node->op == &op_linear && absorb_gelu(lowering, gelu))
        return (GemmOperands){.c = write_value(lowering, output_of(gelu, 0), layout),
                              .epilogue = GEMM_GELU,
                              .preactivation =
                                  write_value(lowering, stores_product ? product : NONE, layout)};
    if (lowering->node->op == &op_linear_grad_input && reader && reader->op == &op_gelu_grad &&
        input_of(reader, 1) != product && absorb_gelu(lowering, reader))
        return (GemmOperands){.c = write_value(lowering, output_of(reader, 0), layout),
                              .epilogue = GEMM_GELU_GRAD,
                              .preactivation = read_value(lowering, input_of(reader, 1), layout)};
    return (GemmOperands){.c = write_value(lowering, product, layout)};
}

/* out = input 0 · input 1, where the second is a matrix without a batch dimension. */
static void multiply_by_weight(GpuLowering *lowering, bool transposes_weight)
{
    lowering->allows_bf16 = rounds_factors(lowering, shape_of_input(lowering, 1));
    DenseLayouts layouts = layouts_for(lowering, shape_of_input(lowering, 1));
    GemmOperands operands = write_activated(lowering, layouts.rows);
    operands.a = read_factor(lowering, 0, layouts.rows);
    operands.b = read_factor(lowering, 1, layouts.weight);
    operands.bias = read_value(lowering, input_of(lowering->node, 2), layouts.rows);
    int64_t depth = width_of(operands.a), columns = width_of(operands.c);
    Gemm gemm = {.rows = tensor_elements(operands.a) / depth,
                 .columns = columns,
                 .depth = depth,
                 .batch = 1,
                 .a = {.pitch = depth},
                 .b = {.pitch = width_of(operands.b), .is_transposed = transposes_weight},
                 .c = {.pitch = columns},
                 .alpha = 1};
    add_fused_gemm(lowering, gemm, operands);
}

static void lower_linear(GpuLowering *lowering)
{
    multiply_by_weight(lowering, !int_attribute(lowering, "transposed", 0));
}

static void lower_linear_grad_input(GpuLowering *lowering)
{
    multiply_by_weight(lowering, int_attribute(lowering, "transposed", 0));
}

/* dweight = dyᵀ · x, or xᵀ · dy when it is stored transposed. dbias is the sum of dy's rows. */
static void lower_linear_grad_weight(GpuLowering *lowering)
{
    lowering->allows_bf16 = rounds_factors(lowering, shape_of_output(lowering, 0));
    DenseLayouts layouts = layouts_for(lowering, shape_of_output(lowering, 0));
    bool is_transposed = int_attribute(lowering, "transposed", 0);
    Tensor dy = read_factor(lowering, 0, layouts.rows), x = read_factor(lowering, 1, layouts.rows);
    GemmOperands operands = {.a = is_transposed ? x : dy,
                             .b = is_transposed ? dy : x,
                             .c = write_value(lowering, output_of(lowering->node, 0), layouts.weight),
                             .sums = write_value(lowering, output_of(lowering->node, 1), layouts.rows)};
    if (operands.sums.is_present)
        operands.epilogue = is_transposed ? GEMM_SUMS_B : GEMM_SUMS_A;
    int64_t rows = width_of(operands.a), columns = width_of(operands.b);
    Gemm gemm = {.rows = rows,
                 .columns = columns,
                 .depth = tensor_elements(operands.a) / rows,
                 .batch = 1,
                 .a = {.pitch = rows, .is_transposed = true},
                 .b = {.pitch = columns},
                 .c = {.pitch = columns},
                 .alpha = 1};
    add_fused_gemm(lowering, gemm, operands);
}

enum { A, B, C };

/* The loops over the matrices of a, b and c, which are their last two dimensions. */
static LoopNest batch_nest(Shape a, Shape b, Shape c)
{
    int rank = c.rank - 2;
    Shape batches[] = {a, b, c};
    for (int k = A; k <= C; k++)
        batches[k].rank = rank;
    LoopNest nest = nest_over(batches[C]);
    for (int k = A; k <= C; k++) {
        int64_t matrix_size = shape_product(batches[k], rank, rank + 2);
        nest_set_strides(&nest, k, batches[k], matrix_size);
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
static void lower_matmul(GpuLowering *lowering)
{
    Shape a = shape_of_input(lowering, 0), b = shape_of_input(lowering, 1);
    Shape c = shape_of_output(lowering, 0);
    bool transposes_a = int_attribute(lowering, "transpose_a", 0);
    bool transposes_b = int_attribute(lowering, "transpose_b", 0);
    if (b.rank == 2) {
        multiply_by_weight(lowering, transposes_b);
        return;
    }
    LoopNest nest = batch_nest(a, b, c);
    const int64_t *strides = nest.strides[nest.rank - 1];
    int row_dim = c.rank - 2, column_dim = c.rank - 1;
    Gemm gemm = {.rows = c.dims[row_dim],
                 .columns = c.dims[column_dim],
                 .depth = a.dims[transposes_a ? row_dim : column_dim],
                 .batch = nest.dims[nest.rank - 1],
                 .a = {a.dims[column_dim], strides[A], transposes_a},
                 .b = {b.dims[column_dim], strides[B], transposes_b},
                 .c = {c.dims[column_dim], strides[C], false},
                 .alpha = 1};
    Tensor first = read_factor(lowering, 0, LAYOUT_PLAIN), second = read_factor(lowering, 1, LAYOUT_PLAIN);
    for (int64_t call = 0; call < nest.count / gemm.batch; call++)
        add_gpu_gemm(lowering, gemm, offset_by(first, outer_offset(&nest, A, call)),
                     offset_by(second, outer_offset(&nest, B, call)),
                     offset_by(write_output(lowering, 0), outer_offset(&nest, C, call)));
}

const GpuOp gpu_dense_ops[] = {
    {&op_linear, lower_linear, .joins_after = {&op_gelu}},
    {&op_linear_grad_input, lower_linear_grad_input, .joins_after = {&op_gelu_grad}},
    {&op_linear_grad_weight, lower_linear_grad_weight},
    {&op_matmul, lower_matmul},
    {0},
};
