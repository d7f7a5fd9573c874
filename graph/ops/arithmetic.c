/* Arithmetic with broadcasting, and free-standing parameters. */
#include "graph/decompose.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

static const Attribute parameter_attributes[] = {
    {"shape", ATTR_INTS, .is_required = true, .range = AT_LEAST(1), .help = "its shape, without a batch"},
};

static bool infer_parameter(Inference *inference)
{
    Shape shape;
    if (!read_shape(inference, "shape", &shape))
        return false;
    /* Fans as PyTorch counts them: [out, in, …]. */
    Shape matrix = shape_padded(shape, shape.rank < 2 ? 2 : shape.rank);
    int64_t fan_in = shape_product(matrix, 1, matrix.rank);
    return declare_weight(inference, NULL, shape, (Init){INIT_ZEROS, 0}, fan_in,
                          shape_elements(matrix) / matrix.dims[1]);
}

const Op op_parameter = {
    "parameter",
    "a trained tensor, the same for each sample",
    ROLE_PARAMETER,
    ATTRIBUTES(parameter_attributes),
    .has_init = true,
    .infer = infer_parameter,
    OPERANDS("f32 ->", fits_any_shapes),
};

static void add_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    for (int k = 0; k < node->in.count; k++)
        if (builder->wanted[k])
            dx[k] = emit_unbroadcast(builder, dy, node->in.items[k]);
}

/* More than two terms are added from the left. */
static void decompose_add(Builder *builder, const Node *node, ValueId *y)
{
    *y = node->in.items[0];
    for (int k = 1; k < node->in.count; k++)
        *y = emit_op(builder, &op_add, NULL, VALUES(*y, node->in.items[k]),
                     shape_of(builder, node->out.items[0]));
}

static void decompose_average(Builder *builder, const Node *node, ValueId *y)
{
    Shape shape = shape_of(builder, node->out.items[0]);
    ValueId sum = emit_op(builder, &op_add, NULL, node->in, shape);
    *y = emit_op(builder, &op_scale, settings_with(builder, &op_scale, "factor", 1.0 / node->in.count),
                 VALUES(sum), shape);
}

static bool fits_broadcast(const Operands *operands)
{
    for (int k = 0; k < operands->node->in.count; k++)
        if (!shape_broadcasts_to(node_input(operands->block, operands->node, k)->shape, operands->out[0]))
            return false;
    return true;
}

/* A gated unit, such as SwiGLU, as one formula. Its gradient is then one pass, which works the activation out
 * again, so that is not kept. A ReLU keeps only its result anyway. */
static bool absorb_activation(Builder *builder, const Node *producer, Node *node, Absorption where)
{
    if (!producer->op->gradient_op || producer->op->mask_reader || where.is_on_plugin ||
        !shape_equal(shape_of(builder, node->in.items[0]), shape_of(builder, node->out.items[0])))
        return false;
    Arena scratch = {0};
    Formula activation = node_formula(&scratch, producer), product = node_formula(&scratch, node);
    Formula both = {.arena = &scratch, .folds_in_floats = true};
    InstructionId in[] = {formula_input(&both, 0), formula_input(&both, 1)};
    in[0] = formula_inline(&both, &activation, in)[activation.results.items[0]];
    formula_add_result(&both, formula_inline(&both, &product, in)[product.results.items[0]]);
    node->op = &op_map;
    node->settings = formula_settings(builder->block->arena, &op_map, &both);
    node->in = ints_copy(builder->block->arena, node->in.items, node->in.count);
    node->in.items[0] = producer->in.items[0];
    arena_free(&scratch);
    return true;
}

#define BROADCASTING .takes_parameters = true, .infer = infer_broadcast

const Op op_add = {
    "add",
    "the sum of its inputs",
    ROLE_LAYER,
    MANY_INPUTS,
    BROADCASTING,
    .formula = "a, b: a + b",
    .decompose = decompose_add,
    .gradient = add_gradient,
    OPERANDS("float float float* -> float", fits_broadcast),
    .dimensions = label_as_sum,
};
const Op op_average = {
    "average",
    "the mean of its inputs",
    ROLE_LAYER,
    MANY_INPUTS,
    BROADCASTING,
    .decompose = decompose_average,
    OPERANDS("float float float* -> float", fits_broadcast),
    .dimensions = label_as_sum,
};
const Op op_sub = {
    "sub",
    "the first input minus the second",
    ROLE_LAYER,
    TWO_INPUTS,
    BROADCASTING,
    .formula = "a, b: a - b",
    .gradient = elementwise_gradient,
    OPERANDS("float float -> float", fits_broadcast),
    .dimensions = label_as_sum,
};
const Op op_mul = {
    "mul",
    "the product, element by element",
    ROLE_LAYER,
    TWO_INPUTS,
    BROADCASTING,
    .formula = "a, b: a * b",
    .absorb = absorb_activation,
    .gradient = elementwise_gradient,
    OPERANDS("float float -> float", fits_broadcast),
    .dimensions = label_by_broadcasting,
};

static const Attribute scale_attributes[] = {
    {"factor", ATTR_FLOAT, .default_value = 1, .help = "multiplies each element"},
    {"offset", ATTR_FLOAT, .default_value = 0, .help = "is then added"},
};

const Op op_scale = {
    "scale",
    "x times a factor, plus an offset",
    ROLE_LAYER,
    ATTRIBUTES(scale_attributes),
    ONE_INPUT,
    .infer = infer_same_shape,
    .formula = "x: x * factor + offset",
    .gradient = elementwise_gradient,
    OPERANDS("float -> float", fits_one_shape),
    .dimensions = label_by_broadcasting,
};
