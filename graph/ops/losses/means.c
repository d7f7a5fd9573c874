/* Losses and metrics that are a mean of terms, one for each element. */
#include "graph/ops/losses/common.h"

#include <inttypes.h>

#include "graph/decompose.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

static Shape without_last_one(Shape shape)
{
    if (shape.rank > 1 && shape.dims[shape.rank - 1] == 1)
        shape.rank--;
    return shape;
}

bool shapes_agree(Shape a, Shape b)
{
    return shape_equal(a, b) || shape_equal(without_last_one(a), b) || shape_equal(a, without_last_one(b));
}

static bool check_weights(Inference *inference, int index)
{
    return !(inference->net->origins.items[inference->node.in.items[index]] & FROM_STATE) ||
           reject(inference, NULL,
                  "the weights %s of %s depend on a parameter, but its divisor must be known before the "
                  "step; multiply the terms by them in a formula instead",
                  describe_operand(inference, index).text, inference->node.op->name);
}

bool has_one_number_a_sample(Shape shape)
{
    return shape_product(shape, 1, shape.rank) == 1;
}

bool check_sample_weights(Inference *inference)
{
    if (inference->node.in.count <= SAMPLE_WEIGHTS)
        return true;
    Shape weights = operand(inference, SAMPLE_WEIGHTS).shape;
    const Op *op = inference->node.op;
    bool weighs_elements = op->is_host_metric && op_attribute_index(op, "dim") == NONE &&
                           shapes_agree(weights, inference->shape);
    if (!has_one_number_a_sample(weights) && !weighs_elements)
        return reject(inference, NULL,
                      "the third input of %s is one weight for each sample, not %s; to weigh each "
                      "element, give a formula and the weights to mean_loss",
                      inference->node.op->name, describe_operand(inference, SAMPLE_WEIGHTS).text);
    return check_weights(inference, SAMPLE_WEIGHTS);
}

static const Attribute weight_attributes[] = {WEIGHT_ATTRIBUTE};

/* A weight for each sample gets the rank of what it weighs. */
static ValueId emit_aligned_weights(Builder *builder, ValueId weights, int rank)
{
    Shape shape = shape_of(builder, weights);
    if (has_one_number_a_sample(shape))
        shape = shape_with_rows(shape.dims[0], shape_padded((Shape){0}, rank - 1));
    return emit_reshape(builder, weights, shape);
}

static bool infer_mean(Inference *inference)
{
    if (inference->node.in.count == 1)
        return true;
    Shape x = operand(inference, 0).shape, weights = operand(inference, 1).shape;
    if (!has_one_number_a_sample(weights) && (weights.rank != x.rank || !shape_broadcasts_to(weights, x)))
        return reject(
            inference, NULL,
            "%s cannot weigh %s by %s; the weights need the same dimensions, each of the same size or 1",
            inference->node.op->name, describe_operand(inference, 0).text,
            describe_operand(inference, 1).text);
    return check_weights(inference, 1);
}

/* A term of weight 0 is left out, even if it is NaN. */
static void decompose_mean(Builder *builder, const Node *node, ValueId *y)
{
    Arena scratch = {0};
    bool has_valid_rows = builder_value(builder, vec_last(node->in)).kind != VALUE_ROWS;
    IntVec in = ints_copy(&scratch, node->in.items, node->in.count);
    Formula formula = {.arena = &scratch};
    InstructionId weight = formula_constant(&formula, 1);
    if (in.count - has_valid_rows > 1) {
        in.items[1] = emit_aligned_weights(builder, in.items[1], shape_of(builder, in.items[0]).rank);
        weight = formula_input(&formula, 1);
    }
    InstructionId term = formula_binary(&formula, DFRUN_MULTIPLY, formula_input(&formula, 0), weight);
    formula_add_result(&formula, formula_select(&formula, weight, term, formula_constant(&formula, 0)));
    formula_add_result(&formula, weight);
    Setting *settings = formula_settings(builder->block->arena, &op_reduce, &formula);
    op_set_number(builder->block->arena, &op_reduce, settings, "has_valid_rows", has_valid_rows);
    *y = new_value(builder, "total", TYPE_F64, VALUE_STEP_SUM, SHAPE(2));
    emit(builder, &op_reduce, settings, in, VALUES(*y));
    arena_free(&scratch);
}

/* The divisor is known in advance, or is a sum over the whole step, of the weights alone. */
static void mean_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    (void)dy;
    ValueId x = node->in.items[0];
    Shape shape = shape_of(builder, x);
    if (node->in.count == 1) {
        Setting *settings = program_settings(builder, &op_map, ": weight / %" PRId64, shape_elements(shape));
        dx[0] = emit_gradient(builder, &op_map, settings, NO_VALUES, x);
        return;
    }
    ValueId weights = emit_aligned_weights(builder, node->in.items[1], shape.rank);
    ValueId count = new_value(builder, "count", TYPE_F64, VALUE_STEP_SUM, SHAPE(1));
    int64_t repeats = shape_elements(shape) / shape_elements(shape_of(builder, weights));
    Setting *settings = program_settings(builder, &op_reduce, "w: w");
    op_set_number(builder->block->arena, &op_reduce, settings, "factor", (double)repeats);
    emit(builder, &op_reduce, settings, VALUES(weights), VALUES(count));
    settings = program_settings(builder, &op_map, "w, count: w * (weight / count) if count else 0");
    dx[0] = emit_gradient(builder, &op_map, settings, VALUES(weights, count), x);
}

static const Attribute mean_metric_attributes[] = {
    {"higher_is_better", ATTR_BOOL, .default_value = true, .help = "which way early stopping looks"},
    BASELINE_ATTRIBUTE,
};

#define MEAN_OF_TERMS                                                                                        \
    .min_inputs = 1, .max_inputs = 2, .takes_any_type = true, .has_no_target = true, .infer = infer_mean,    \
    .decompose = decompose_mean, .dimensions = label_by_broadcasting

const Op op_mean_loss = {"mean_loss",   "the mean of its input, to be minimised",
                         ROLE_LOSS,     ATTRIBUTES(weight_attributes),
                         MEAN_OF_TERMS, .gradient = mean_gradient};
const Op op_mean_metric = {"mean_metric", "the mean of its input, only reported", ROLE_METRIC,
                           ATTRIBUTES(mean_metric_attributes), MEAN_OF_TERMS};

bool infer_regression(Inference *inference)
{
    if (!shapes_agree(operand(inference, 0).shape, operand(inference, 1).shape))
        return reject(inference, NULL,
                      "%s compares %s with %s, and does not broadcast; give both the same shape",
                      inference->node.op->name, describe_operand(inference, 0).text,
                      describe_operand(inference, 1).text);
    return check_sample_weights(inference);
}

static bool infer_binary(Inference *inference)
{
    Value target = operand(inference, 1);
    if (target.classes > 2)
        return reject(inference, NULL,
                      "bce_with_logits tells two classes apart, but '%s' has %" PRId64 "; use cross_entropy",
                      target.name, target.classes);
    return infer_regression(inference);
}

/* The mean of a formula of the prediction and the target. */
static ValueId emit_mean_of(Builder *builder, const Node *node, const char *formula)
{
    ValueId x = node->in.items[0], target = emit_reshape(builder, node->in.items[1], shape_of(builder, x));
    ValueId in[] = {emit_formula(builder, VALUES(x, target), "x, target: %s", formula), vec_last(node->in)};
    ValueId total = new_value(builder, "total", TYPE_F64, VALUE_STEP_SUM, SHAPE(2));
    emit(builder, &op_mean_loss, settings_like_source(builder, &op_mean_loss),
         (IntVec){in, node->in.count - 1, 0}, VALUES(total));
    return total;
}

#define ELEMENTWISE_LOSS(op, text, formula, rule, attributes)                                                \
    static void decompose_##op(Builder *builder, const Node *node, ValueId *y)                               \
    {                                                                                                        \
        *y = emit_mean_of(builder, node, formula);                                                           \
    }                                                                                                        \
    const Op op_##op = {#op,                                                                                 \
                        text,                                                                                \
                        ROLE_LOSS,                                                                           \
                        ATTRIBUTES(attributes),                                                              \
                        TARGET_AND_WEIGHTS,                                                                  \
                        .infer = (rule),                                                                     \
                        .decompose = decompose_##op}

static const Attribute huber_attributes[] = {
    {"delta", ATTR_FLOAT, .default_value = 1, .range = {1e-30, 1e30},
     .help = "the difference where it turns from a square to a line"},
    WEIGHT_ATTRIBUTE,
};

ELEMENTWISE_LOSS(mse_loss, "the mean squared difference", "(x - target) ** 2", infer_regression,
                 weight_attributes);
ELEMENTWISE_LOSS(l1_loss, "the mean absolute difference", "abs(x - target)", infer_regression,
                 weight_attributes);
ELEMENTWISE_LOSS(
    huber_loss, "squares small differences, and not large ones",
    "0.5 * (x - target) ** 2 if abs(x - target) < delta else delta * (abs(x - target) - 0.5 * delta)",
    infer_regression, huber_attributes);
ELEMENTWISE_LOSS(bce_with_logits, "the loss of logits against yes or no",
                 "(1 - target) * softplus(x) + target * softplus(-x)", infer_binary, weight_attributes);
