/* Scaled dot-product attention. As in FlashAttention, training keeps only the logsumexp of each query and
 * head, from which the backward pass recomputes the probabilities, so memory is linear in the length. */
#include <inttypes.h>

#include "graph/builder.h"
#include "graph/inference.h"
#include "graph/operands.h"

static const Attribute attributes[] = {
    {"num_heads", ATTR_INT, .is_required = true, .range = AT_LEAST(1),
     .help = "heads that share the features"},
    {"causal", ATTR_BOOL, .help = "a position sees only itself and those before it"},
};

/* A gradient op's operands start with dy, y and the logsumexp. */
enum { SAVED_OPERANDS = 3 };

static bool check_operands(Inference *inference)
{
    int count = inference->node.in.count;
    if (count == 2)
        return reject(
            inference, NULL,
            "attention takes one input that holds q, k and v side by side, or three; write in: [Q, K, V]");
    for (int k = 0; k < count; k++)
        if (operand(inference, k).shape.rank != 3)
            return reject(inference, NULL, "attention needs samples of [length, features], but gets %s",
                          describe_operand(inference, k).text);
    Shape q = operand(inference, 0).shape;
    if (count == 1)
        return q.dims[2] % 3 == 0 || reject(inference, NULL,
                                            "attention cannot cut %s into q, k and v; put a linear with "
                                            "three times the width before it",
                                            describe_operand(inference, 0).text);
    Shape keys = operand(inference, 1).shape;
    return (keys.dims[2] == q.dims[2] && shape_equal(keys, operand(inference, 2).shape)) ||
           reject(inference, NULL, "attention needs q [T, D], k [S, D] and v [S, D], but gets %s, %s and %s",
                  describe_operand(inference, 0).text, describe_operand(inference, 1).text,
                  describe_operand(inference, 2).text);
}

static bool infer(Inference *inference)
{
    if (!check_operands(inference))
        return false;
    bool has_packed_qkv = inference->node.in.count == 1;
    if (has_packed_qkv)
        inference->shape.dims[2] /= 3;
    int64_t width = inference->shape.dims[2];
    int64_t heads = node_int(&inference->node, "num_heads");
    return width % heads == 0 ||
           reject(inference, "num_heads",
                  "%" PRId64 " heads cannot share %" PRId64 " features evenly; choose a divisor", heads,
                  width);
}

static bool fits_inputs(const Node *node, const Shape *inputs, int count, Shape y, const Shape *logsumexp)
{
    int64_t heads = node_int(node, "num_heads");
    if (y.rank != 3 || y.dims[2] % heads ||
        (logsumexp && !shape_equal(*logsumexp, SHAPE(y.dims[0], heads, y.dims[1]))))
        return false;
    if (count == 1)
        return shape_equal(inputs[0], SHAPE(y.dims[0], y.dims[1], 3 * y.dims[2]));
    Shape keys = SHAPE(y.dims[0], inputs[1].dims[1], y.dims[2]);
    return shape_equal(inputs[0], y) && shape_equal(inputs[1], keys) && shape_equal(inputs[2], keys);
}

static bool fits(const Operands *operands)
{
    const Node *node = operands->node;
    return fits_inputs(node, operands->in, node->in.count, operands->out[0],
                       node->out.count > 1 ? &operands->out[1] : NULL);
}

static bool fits_grad(const Operands *operands)
{
    const Node *node = operands->node;
    for (int k = 0; k < node->out.count; k++)
        if (!shape_equal(operands->out[k], operands->in[SAVED_OPERANDS + k]))
            return false;
    return shape_equal(operands->in[0], operands->in[1]) &&
           fits_inputs(node, operands->out, node->out.count, operands->in[0], &operands->in[2]);
}

static void train(Builder *builder, const Node *node)
{
    Shape y = builder_value(builder, node->out.items[0]).shape;
    builder->kept = new_value(builder, "logsumexp", TYPE_F32, VALUE_ROWS,
                              SHAPE(y.dims[0], node_int(node, "num_heads"), y.dims[1]));
    emit(builder, node->op, node->settings, node->in, VALUES(node->out.items[0], builder->kept));
}

static void gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    ValueId in[SAVED_OPERANDS + 3] = {dy, node->out.items[0], builder->kept};
    for (int k = 0; k < node->in.count; k++) {
        in[SAVED_OPERANDS + k] = node->in.items[k];
        dx[k] = new_gradient(builder, node->in.items[k]);
    }
    emit(builder, &op_attention_grad, node->settings, (IntVec){in, SAVED_OPERANDS + node->in.count, 0},
         (IntVec){dx, node->in.count, 0});
}

/* Two gemms forward and five backward, over the pairs that the mask leaves. */
static double flops(const Block *block, const Node *node)
{
    bool is_gradient = node->op == &op_attention_grad;
    Shape y = is_gradient ? node_input(block, node, 0)->shape : node_output(block, node, 0)->shape;
    double queries = (double)y.dims[1],
           keys = (double)node_input(block, node, node->in.count - 1)->shape.dims[1];
    double diagonal = queries < keys ? queries : keys;
    double pairs = node_flag(node, "causal") ? diagonal * (diagonal + 1) / 2 + (queries - diagonal) * keys
                                             : queries * keys;
    return (is_gradient ? 10 : 4) * pairs * (double)(y.dims[0] * y.dims[2]);
}

/* Against one large gemm: its products are narrow, and a softmax lies between them. */
#define SLOWDOWN 2.5

const Op op_attention = {
    "attention",          "mixes positions by the match of queries and keys",
    ROLE_LAYER,           ATTRIBUTES(attributes),
    .min_inputs = 1,      .max_inputs = 3,
    .infer = infer,       .train = train,
    .gradient = gradient, .flops = flops,
    .slowdown = SLOWDOWN, OPERANDS("f32 -> f32 f32? | f32 f32 f32 -> f32 f32?", fits),
};
const Op op_grouped_attention = {
    "grouped_attention",    .role = ROLE_KERNEL,
    ATTRIBUTES(attributes), .train = train,
    .gradient = gradient,   .flops = flops,
    .slowdown = SLOWDOWN,   OPERANDS("f32 -> f32 f32? | f32 f32 f32 -> f32 f32?", fits)};
const Op op_grouped_attention_grad = {
    "grouped_attention_grad",
    .role = ROLE_KERNEL,
    ATTRIBUTES(attributes),
    .flops = flops,
    .slowdown = SLOWDOWN,
    OPERANDS("f32 f32 f32 f32 -> f32 | f32 f32 f32 f32 f32 f32 -> f32 f32 f32", fits_grad)};
const Op op_attention_grad = {
    "attention_grad",
    .role = ROLE_KERNEL,
    ATTRIBUTES(attributes),
    .flops = flops,
    .slowdown = SLOWDOWN,
    OPERANDS("f32 f32 f32 f32 -> f32 | f32 f32 f32 f32 f32 f32 -> f32 f32 f32", fits_grad)};
