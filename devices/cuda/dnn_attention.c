/* cuDNN's fused attention. Its single operations for that take no causal mask, so attention is spelled out as
 * a graph, which cuDNN matches against a pattern. The operations, their order and their types are therefore
 * those that NVIDIA's cudnn-frontend gives it, even where fewer would do: cuDNN accepts others, and may
 * misread them. */
#include <math.h>

#include "devices/cuda/dnn.h"
#include "devices/gpu/driver/attention.h"

#define FLOAT CUDNN_DATA_FLOAT
#define BF16 CUDNN_DATA_BFLOAT16
#define MOST_WORKSPACE_BYTES (INT64_C(5) << 30)

enum { ROWS, HEADS, LINES, COLUMNS };

typedef struct {
    DnnDescriptor descriptor;
    DnnTensor tensor;
} Term;

static DnnTensor dense(cudnnDataType_t type, int64_t rows, int64_t heads, int64_t lines, int64_t columns)
{
    return (DnnTensor){
        type, {rows, heads, lines, columns}, {heads * lines * columns, lines * columns, columns, 1}};
}

static DnnTensor dense_like(cudnnDataType_t type, DnnTensor like)
{
    return dense(type, like.dims[ROWS], like.dims[HEADS], like.dims[LINES], like.dims[COLUMNS]);
}

static DnnTensor transposed(DnnTensor tensor)
{
    DnnTensor result = tensor;
    for (int dim = LINES; dim <= COLUMNS; dim++) {
        result.dims[dim] = tensor.dims[LINES + COLUMNS - dim];
        result.strides[dim] = tensor.strides[LINES + COLUMNS - dim];
    }
    return result;
}

static DnnTensor sequences(const AttentionProblem *problem, int64_t heads, int64_t length, int64_t pitch)
{
    return (DnnTensor){
        BF16, {problem->rows, heads, length, problem->depth}, {length * pitch, problem->depth, pitch, 1}};
}

static DnnTensor statistics(const AttentionProblem *problem)
{
    DnnTensor tensor = dense(FLOAT, problem->rows, problem->heads, problem->queries, 1);
    tensor.alignment = problem->queries % 4 ? (int)sizeof(float) : VECTOR_BYTES;
    return tensor;
}

static DnnTensor mask(const AttentionProblem *problem)
{
    DnnTensor tensor = dense(BF16, problem->rows, 1, problem->queries, problem->mask_pitch);
    tensor.dims[COLUMNS] = problem->keys;
    return tensor;
}

static DnnTensor tensor_of(const AttentionProblem *problem, int which)
{
    switch (which) {
    case ATTENTION_Q:
    case ATTENTION_DQ: return sequences(problem, problem->heads, problem->queries, problem->q_pitch);
    case ATTENTION_Y:
    case ATTENTION_DY: return sequences(problem, problem->heads, problem->queries, problem->y_pitch);
    case ATTENTION_LOGSUMEXP:
    case ATTENTION_DELTAS: return statistics(problem);
    case ATTENTION_MASK: return mask(problem);
    default: return sequences(problem, problem->kv_heads, problem->keys, problem->kv_pitch);
    }
}

static Term operand(DnnGraph *graph, const AttentionProblem *problem, int which)
{
    DnnTensor tensor = tensor_of(problem, which);
    return (Term){dnn_operand(graph, tensor, which, 0), tensor};
}

static Term transposed_operand(DnnGraph *graph, const AttentionProblem *problem, int which)
{
    DnnTensor tensor = transposed(tensor_of(problem, which));
    return (Term){dnn_operand(graph, tensor, which, 0), tensor};
}

static Term temporary(DnnGraph *graph, DnnTensor tensor)
{
    return (Term){dnn_virtual(graph, tensor), tensor};
}

static Term like(DnnGraph *graph, cudnnDataType_t type, Term term)
{
    return temporary(graph, dense_like(type, term.tensor));
}

static Term number(DnnGraph *graph, float value)
{
    return (Term){dnn_float(graph, value)};
}

/* `b` and `condition` may be zeroed. */
static Term add_pointwise(DnnGraph *graph, Term result, DnnDescriptor function, Term x, Term b,
                          Term condition)
{
    DnnAttribute attributes[] = {
        DNN_LINK(OPERATION_POINTWISE_PW_DESCRIPTOR, function),
        DNN_LINK(OPERATION_POINTWISE_YDESC, result.descriptor),
        DNN_LINK(OPERATION_POINTWISE_XDESC, x.descriptor),
        DNN_LINK(OPERATION_POINTWISE_BDESC, b.descriptor),
        DNN_LINK(OPERATION_POINTWISE_TDESC, condition.descriptor),
    };
    int count = COUNT_OF(attributes) - !b.descriptor - !condition.descriptor;
    dnn_add_operation(graph,
                      dnn_describe(graph, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, attributes, count));
    return result;
}

static DnnDescriptor function_of(DnnGraph *graph, cudnnPointwiseMode_t mode, cudnnDataType_t type)
{
    return DNN_DESCRIBE(graph, POINTWISE, DNN_CHOICE(POINTWISE_MODE, POINTWISE_MODE, mode),
                        DNN_CHOICE(POINTWISE_MATH_PREC, DATA_TYPE, type));
}

static Term binary_into(DnnGraph *graph, Term result, cudnnPointwiseMode_t mode, Term x, Term b)
{
    return add_pointwise(graph, result, function_of(graph, mode, FLOAT), x, b, (Term){0});
}

static Term binary(DnnGraph *graph, cudnnPointwiseMode_t mode, Term x, Term b)
{
    return binary_into(graph, like(graph, FLOAT, x), mode, x, b);
}

static Term unary(DnnGraph *graph, cudnnPointwiseMode_t mode, Term x)
{
    return binary(graph, mode, x, (Term){0});
}

static Term indices(DnnGraph *graph, Term x, int dim)
{
    DnnDescriptor function =
        DNN_DESCRIBE(graph, POINTWISE, DNN_CHOICE(POINTWISE_MODE, POINTWISE_MODE, CUDNN_POINTWISE_GEN_INDEX),
                     DNN_CHOICE(POINTWISE_MATH_PREC, DATA_TYPE, FLOAT), DNN_INTEGER(POINTWISE_AXIS, dim));
    return add_pointwise(graph, like(graph, CUDNN_DATA_INT32, x), function, x, (Term){0}, (Term){0});
}

static Term reduce_into(DnnGraph *graph, Term result, cudnnReduceTensorOp_t operation, Term x)
{
    DnnDescriptor reduction =
        DNN_DESCRIBE(graph, REDUCTION, DNN_CHOICE(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, operation),
                     DNN_CHOICE(REDUCTION_COMP_TYPE, DATA_TYPE, FLOAT));
    DNN_OPERATION(graph, REDUCTION, DNN_LINK(OPERATION_REDUCTION_DESC, reduction),
                  DNN_LINK(OPERATION_REDUCTION_XDESC, x.descriptor),
                  DNN_LINK(OPERATION_REDUCTION_YDESC, result.descriptor));
    return result;
}

static Term reduce_lines(DnnGraph *graph, cudnnReduceTensorOp_t operation, Term x)
{
    const int64_t *dims = x.tensor.dims;
    return reduce_into(graph, temporary(graph, dense(FLOAT, dims[ROWS], dims[HEADS], dims[LINES], 1)),
                       operation, x);
}

/* Where b has fewer heads, each serves a group of a's. */
static Term multiply_into(DnnGraph *graph, Term result, Term a, Term b)
{
    DnnDescriptor product = DNN_DESCRIBE(graph, MATMUL, DNN_CHOICE(MATMUL_COMP_TYPE, DATA_TYPE, FLOAT));
    DNN_OPERATION(graph, MATMUL, DNN_LINK(OPERATION_MATMUL_DESC, product),
                  DNN_LINK(OPERATION_MATMUL_ADESC, a.descriptor),
                  DNN_LINK(OPERATION_MATMUL_BDESC, b.descriptor),
                  DNN_LINK(OPERATION_MATMUL_CDESC, result.descriptor));
    return result;
}

static Term multiply(DnnGraph *graph, cudnnDataType_t type, Term a, Term b)
{
    const int64_t *dims = a.tensor.dims;
    DnnTensor result = dense(type, dims[ROWS], dims[HEADS], dims[LINES], b.tensor.dims[COLUMNS]);
    return multiply_into(graph, temporary(graph, result), a, b);
}

/* To cuDNN, a reshape is a view of the same memory. */
static Term transpose(DnnGraph *graph, cudnnDataType_t type, Term x)
{
    x.tensor.type = type;
    Term result = temporary(graph, transposed(x.tensor));
    DNN_OPERATION(graph, RESHAPE, DNN_LINK(OPERATION_RESHAPE_XDESC, x.descriptor),
                  DNN_LINK(OPERATION_RESHAPE_YDESC, result.descriptor));
    return result;
}

static Term scores_of(DnnGraph *graph, const AttentionProblem *problem, Term q, Term k_transposed, Term scale)
{
    Term scores = binary(graph, CUDNN_POINTWISE_MUL, multiply(graph, FLOAT, q, k_transposed), scale);
    return problem->mask_pitch
               ? binary(graph, CUDNN_POINTWISE_ADD, scores, operand(graph, problem, ATTENTION_MASK))
               : scores;
}

static Term causal(DnnGraph *graph, const AttentionProblem *problem, Term scores)
{
    if (!problem->is_causal)
        return scores;
    Term query = indices(graph, scores, LINES), key = indices(graph, scores, COLUMNS);
    Term is_seen = like(graph, CUDNN_DATA_BOOLEAN, scores);
    add_pointwise(graph, is_seen, function_of(graph, CUDNN_POINTWISE_CMP_GE, CUDNN_DATA_BOOLEAN), query, key,
                  (Term){0});
    Term hidden = number(graph, -INFINITY), result = like(graph, FLOAT, scores);
    return add_pointwise(graph, result, function_of(graph, CUDNN_POINTWISE_BINARY_SELECT, FLOAT), scores,
                         hidden, is_seen);
}

static void describe_forward(DnnGraph *graph, const AttentionProblem *problem, Term scale)
{
    Term q = operand(graph, problem, ATTENTION_Q), k = transposed_operand(graph, problem, ATTENTION_K);
    Term v = operand(graph, problem, ATTENTION_V), y = operand(graph, problem, ATTENTION_Y);
    Term logsumexp = operand(graph, problem, ATTENTION_LOGSUMEXP);
    Term scores = causal(graph, problem, scores_of(graph, problem, q, k, scale));
    Term maxima = reduce_lines(graph, CUDNN_REDUCE_TENSOR_MAX, scores);
    Term powers = unary(graph, CUDNN_POINTWISE_EXP, binary(graph, CUDNN_POINTWISE_SUB, scores, maxima));
    Term totals = reduce_lines(graph, CUDNN_REDUCE_TENSOR_ADD, powers);
    binary_into(graph, logsumexp, CUDNN_POINTWISE_ADD, maxima, unary(graph, CUDNN_POINTWISE_LOG, totals));
    Term p = binary_into(graph, like(graph, BF16, powers), CUDNN_POINTWISE_DIV, powers, totals);
    multiply_into(graph, y, p, v);
}

/* result = weightsᵀ · by_query, summed over the heads of each group. */
static void mix_queries_into(DnnGraph *graph, Term result, Term weights, Term by_query)
{
    weights = transpose(graph, BF16, weights);
    if (result.tensor.dims[HEADS] == weights.tensor.dims[HEADS])
        multiply_into(graph, result, weights, by_query);
    else
        reduce_into(graph, result, CUDNN_REDUCE_TENSOR_ADD, multiply(graph, BF16, weights, by_query));
}

/* Here the last product writes dq itself, which asks for the deterministic algorithm: that keeps the scores'
 * gradient in the workspace. With an fp32 tensor in between, cuDNN would sum dq with atomics, and its engine
 * would have no note that says so. */
static void describe_gradient(DnnGraph *graph, const AttentionProblem *problem, Term scale)
{
    Term q = operand(graph, problem, ATTENTION_Q), k = transposed_operand(graph, problem, ATTENTION_K);
    Term v = transposed_operand(graph, problem, ATTENTION_V), y = operand(graph, problem, ATTENTION_Y);
    Term logsumexp = operand(graph, problem, ATTENTION_LOGSUMEXP), dy = operand(graph, problem, ATTENTION_DY);
    Term deltas = operand(graph, problem, ATTENTION_DELTAS);
    Term sums = reduce_lines(graph, CUDNN_REDUCE_TENSOR_ADD, binary(graph, CUDNN_POINTWISE_MUL, dy, y));
    binary_into(graph, deltas, CUDNN_POINTWISE_MUL, sums,
                number(graph, 1)); /* the share that dropout keeps */

    Term log_p = binary(graph, CUDNN_POINTWISE_SUB, scores_of(graph, problem, q, k, scale), logsumexp);
    Term p = unary(graph, CUDNN_POINTWISE_EXP, causal(graph, problem, log_p));
    mix_queries_into(graph, operand(graph, problem, ATTENTION_DV), p, dy);

    Term ds = binary(graph, CUDNN_POINTWISE_SUB, multiply(graph, FLOAT, dy, v), deltas);
    ds = binary(graph, CUDNN_POINTWISE_MUL, binary(graph, CUDNN_POINTWISE_MUL, ds, p), scale);
    mix_queries_into(graph, operand(graph, problem, ATTENTION_DK), ds, q);
    Term dq = operand(graph, problem, ATTENTION_DQ);
    multiply_into(graph, dq, ds, transpose(graph, FLOAT, k));
}

/* On Hopper, the gradient scores the missing half of a last tile of 128 keys as 0. Unless a causal mask hides
 * that, it gives NaNs for a query whose own scores are all below -88, as some of trained models are. */
static bool sees_half_a_tile(const AttentionProblem *problem)
{
    return problem->keys % 128 == 64 && (!problem->is_causal || problem->queries > problem->keys);
}

/* What cuDNN would accept, though it is known to get it wrong; or NULL. */
static const char *objection_to(const AttentionProblem *problem)
{
    if (dnn_version() < 91002)
        return "attention needs version 9.10.2 or later";
    if (problem->is_gradient && problem->keys % 128 && dnn_version() <= 91500)
        return "a length that is no multiple of 128 needs version 9.15.1 or later";
    if (problem->is_gradient && sees_half_a_tile(problem) && dnn_version() < 92600)
        return "a length that is an odd multiple of 64 needs version 9.26 or later";
    if (problem->queries == 1 || problem->keys == 1)
        return "there is only one query or key";
    return problem->is_aligned ? NULL : "heads must start at multiples of 8 features";
}

static void plan_attention(DfrunDevice *device, const void *described, LibraryAnswer *answer)
{
    const AttentionProblem *problem = described;
    DnnGraph *graph = dnn_begin(device, answer);
    if (graph && objection_to(problem))
        dnn_decline(answer, objection_to(problem));
    Term scale = number(graph, (float)(1 / sqrt((double)problem->depth)));
    if (problem->is_gradient)
        describe_gradient(graph, problem, scale);
    else
        describe_forward(graph, problem, scale);
    /* On Hopper, earlier gradients are reported to read workspace that they have not written. */
    bool zeroes_workspace = graph && problem->is_gradient && dnn_version() < 91800;
    dnn_finish(graph, (DnnLimits){true, MOST_WORKSPACE_BYTES, zeroes_workspace});
}

const Library cudnn_attention = {"cudnn", plan_attention, dnn_run, dnn_release};
