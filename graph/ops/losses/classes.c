/* Cross-entropy and accuracy: logits against classes. */
#include <inttypes.h>

#include "graph/builder.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/ops/losses/common.h"

/* Checks the target against the logits, and gives the size of their class dimension. */
static bool infer_classifier(Inference *inference, int64_t *logits)
{
    const char *op = inference->node.op->name;
    Shape x = operand(inference, 0).shape, positions = {0};
    if (operand(inference, 1).type != TYPE_I32)
        return reject(inference, NULL,
                      "%s needs a target of classes, but %s holds floats; give that input 'classes'", op,
                      describe_operand(inference, 1).text);
    if (!resolve_dims(inference, "dim", x.rank))
        return false;
    int64_t dim = node_int(&inference->node, "dim");
    *logits = x.dims[dim];
    for (int d = 0; d < x.rank; d++)
        if (d != dim)
            positions.dims[positions.rank++] = x.dims[d];
    return shapes_agree(positions, operand(inference, 1).shape) ||
           reject(inference, NULL,
                  "%s has its classes in dimension %" PRId64
                  " of %s, so it needs a target of %s, not %s; set 'dim', or flatten or pool before it",
                  op, dim, describe_operand(inference, 0).text, format_shape(shape_of_sample(positions)).text,
                  describe_operand(inference, 1).text);
}

static bool require_classes(Inference *inference, int64_t logits, int64_t max_classes)
{
    Value target = operand(inference, 1);
    return target.classes <= max_classes ||
           reject(inference, NULL,
                  "%s gets %" PRId64 " logit%s from '%s', but '%s' has %" PRId64
                  " classes; give it one for each class ($INPUT.classes)",
                  inference->node.op->name, logits, plural(logits), operand(inference, 0).name, target.name,
                  target.classes);
}

/* There is one target for every `span` elements of the prediction. A gradient op's output has the
 * prediction's shape. */
static bool fits_target(const Operands *operands, int64_t span)
{
    Shape x = operands->in[0], target = operands->in[1];
    return x.rank > 0 && target.rank > 0 && target.dims[0] == x.dims[0] &&
           shape_elements(target) == shape_elements(x) / span &&
           (op_is_reported(operands->node->op) || shape_equal(operands->out[0], x));
}

static bool fits_classifier(const Operands *operands)
{
    const Node *node = operands->node;
    if (!names_dims_of(node, "dim", operands->in[0]))
        return false;
    int64_t logits = operands->in[0].dims[node_int(node, "dim")];
    int weights = node->op == &op_accuracy ? 0 : node_setting(node, "class_weights").count;
    return fits_target(operands, logits) && (!weights || weights == logits);
}

static bool fits_weights(Shape weights, Shape target)
{
    return weights.rank > 0 && target.rank > 0 && weights.dims[0] == target.dims[0] &&
           has_one_number_a_sample(weights);
}

static bool fits_weighted(const Operands *operands)
{
    return fits_classifier(operands) && fits_weights(operands->in[SAMPLE_WEIGHTS], operands->in[1]);
}

static bool fits_weighted_count(const Operands *operands)
{
    return fits_weights(operands->in[1], operands->in[0]);
}

static const Attribute cross_entropy_attributes[] = {CROSS_ENTROPY_ATTRIBUTES};

static bool infer_cross_entropy(Inference *inference)
{
    int64_t logits = 0;
    if (!infer_classifier(inference, &logits) || !require_classes(inference, logits, logits) ||
        !check_sample_weights(inference))
        return false;
    int weights = node_setting(&inference->node, "class_weights").count;
    return !weights || weights == logits ||
           reject(inference, "class_weights",
                  "class_weights has %d number%s for %" PRId64 " classes; give one for each", weights,
                  plural(weights), logits);
}

static void cross_entropy_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    (void)dy;
    bool is_weighted = node->in.count > SAMPLE_WEIGHTS;
    ValueId count = new_value(builder, "count", TYPE_F64, VALUE_STEP_SUM, SHAPE(1));
    emit(builder, is_weighted ? &op_weighted_cross_entropy_count : &op_cross_entropy_count, node->settings,
         (IntVec){node->in.items + 1, node->in.count - 1, 0}, VALUES(count));
    IntVec in = ints_copy(builder->block->arena, node->in.items, node->in.count);
    vec_push(builder->block->arena, &in, count);
    dx[0] = emit_gradient(builder, is_weighted ? &op_weighted_cross_entropy_grad : &op_cross_entropy_grad,
                          node->settings, in, node->in.items[0]);
}

static const Op *cross_entropy_variant(const Block *block, const Node *node)
{
    (void)block;
    return node->in.count > SAMPLE_WEIGHTS ? &op_weighted_cross_entropy : &op_cross_entropy;
}

const Op op_cross_entropy = {
    "cross_entropy",
    "the loss of logits against classes",
    ROLE_LOSS,
    ATTRIBUTES(cross_entropy_attributes),
    TARGET_AND_WEIGHTS,
    .infer = infer_cross_entropy,
    .variant = cross_entropy_variant,
    .absorb = absorb_linear,
    .gradient = cross_entropy_gradient,
    OPERANDS("float i32 i32[1]? -> f64[2]", fits_classifier),
    .dimensions = classifier_dimensions,
    .splits_in_parts = classes_can_split,
    .decompose = decompose_cross_entropy,
};
const Op op_cross_entropy_count = {"cross_entropy_count", .role = ROLE_KERNEL,
                                   ATTRIBUTES(cross_entropy_attributes),
                                   OPERANDS("i32 -> f64[1]", fits_any_shapes)};
const Op op_cross_entropy_grad = {
    "cross_entropy_grad", .role = ROLE_KERNEL, ATTRIBUTES(cross_entropy_attributes),
    OPERANDS("float i32 f64[1] -> float", fits_classifier), .dimensions = classifier_dimensions};
const Op op_weighted_cross_entropy = {"weighted_cross_entropy",
                                      .role = ROLE_LOSS,
                                      ATTRIBUTES(cross_entropy_attributes),
                                      .gradient = cross_entropy_gradient,
                                      OPERANDS("float i32 float/i32 i32[1]? -> f64[2]", fits_weighted),
                                      .dimensions = classifier_dimensions};
const Op op_weighted_cross_entropy_count = {"weighted_cross_entropy_count", .role = ROLE_KERNEL,
                                            ATTRIBUTES(cross_entropy_attributes),
                                            OPERANDS("i32 float/i32 -> f64[1]", fits_weighted_count)};
const Op op_weighted_cross_entropy_grad = {
    "weighted_cross_entropy_grad", .role = ROLE_KERNEL, ATTRIBUTES(cross_entropy_attributes),
    OPERANDS("float i32 float/i32 f64[1] -> float", fits_weighted), .dimensions = classifier_dimensions};

static const Attribute accuracy_attributes[] = {
    CLASS_ATTRIBUTES,
    {"top_k", ATTR_INT, .default_value = 1, .range = AT_LEAST(1),
     .help = "how many of the highest logits count as right"},
    BASELINE_ATTRIBUTE,
};

bool infer_class_metric(Inference *inference, int64_t *logits)
{
    return infer_classifier(inference, logits) && require_classes(inference, *logits, max_i64(*logits, 2)) &&
           check_sample_weights(inference);
}

static bool infer_accuracy(Inference *inference)
{
    if (inference->shape.rank == 1)
        reshape_operand(inference, 0, SHAPE(inference->net->rows, 1));
    int64_t logits = 0, top_k = node_int(&inference->node, "top_k");
    if (!infer_class_metric(inference, &logits))
        return false;
    return top_k <= logits ||
           reject(inference, "top_k", "top_k is %" PRId64 ", but there are only %" PRId64 " logits; lower it",
                  top_k, logits);
}

const Op op_accuracy = {
    "accuracy",
    "the share of right predictions",
    ROLE_METRIC,
    ATTRIBUTES(accuracy_attributes),
    TARGET_AND_WEIGHTS,
    .infer = infer_accuracy,
    OPERANDS("float i32 i32[1]? -> f64[2]", fits_classifier),
    .dimensions = classifier_dimensions,
    .splits_in_parts = classes_can_split,
    .decompose = decompose_accuracy,
};
