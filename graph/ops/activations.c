/* Functions of each element, softmax, and dropout. */
#include "base/random.h"
#include "graph/builder.h"
#include "graph/inference.h"
#include "graph/operands.h"

/* Defines an activation's gradient rule and its gradient op, which reads dy and the node's `in` or `out`. */
#define ACTIVATION_GRADIENT(op, side, ...)                                                                   \
    static void op##_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)                   \
    {                                                                                                        \
        dx[0] = emit_gradient(builder, &op_##op##_grad, node->settings, VALUES(dy, node->side.items[0]),     \
                              node->in.items[0]);                                                            \
    }                                                                                                        \
    const Op op_##op##_grad = {#op "_grad", .role = ROLE_KERNEL, .signature = "f32 f32 -> f32", __VA_ARGS__}

#define ACTIVATION_FORWARD(op, text, ...)                                                                    \
    const Op op_##op = {                                                                                     \
        #op, text, ROLE_LAYER, ONE_INPUT, .gradient = op##_gradient, .signature = "f32 -> f32", __VA_ARGS__}

/* Both, with the same further fields. */
#define ACTIVATION(op, side, text, ...)                                                                      \
    ACTIVATION_GRADIENT(op, side, __VA_ARGS__);                                                              \
    ACTIVATION_FORWARD(op, text, __VA_ARGS__)

static const Attribute leaky_attributes[] = {
    {"negative_slope", ATTR_FLOAT, .default_value = 0.01, .help = "slope below zero"},
};

static const Attribute gelu_attributes[] = {
    {"approximate", ATTR_CHOICE, .choices = (const char *const[]){"none", "tanh", NULL},
     .help = "the exact function, or its tanh approximation"},
};

static const Attribute softmax_attributes[] = {
    {"dim", ATTR_INT, .default_value = -1, .help = "the dimension that sums to one"},
};

static bool infer_softmax(Inference *inference)
{
    return resolve_dims(inference, "dim", inference->shape.rank);
}

static bool fits_softmax(const Operands *operands)
{
    return fits_one_shape(operands) && names_dims_of(operands->node, "dim", operands->in[0]);
}

#define EACH_ELEMENT .infer = infer_same_shape, .fits = fits_one_shape
#define EACH_LINE .infer = infer_softmax, .fits = fits_softmax, ATTRIBUTES(softmax_attributes)

ACTIVATION_GRADIENT(relu, out, EACH_ELEMENT);
ACTIVATION_FORWARD(relu, "max(x, 0)", EACH_ELEMENT, .mask_reader = &op_relu_grad);
ACTIVATION(sigmoid, out, "1 / (1 + exp(-x))", EACH_ELEMENT);
ACTIVATION(tanh, out, "the hyperbolic tangent", EACH_ELEMENT);
ACTIVATION(silu, in, "x times its sigmoid", EACH_ELEMENT);
ACTIVATION(leaky_relu, in, "x, scaled where it is negative", EACH_ELEMENT, ATTRIBUTES(leaky_attributes));
ACTIVATION(gelu, in, "x times the normal distribution function", EACH_ELEMENT, ATTRIBUTES(gelu_attributes));
ACTIVATION(softmax, out, "exp(x), scaled to sum to one", EACH_LINE);
ACTIVATION(log_softmax, out, "the logarithm of softmax", EACH_LINE);

static const Attribute dropout_attributes[] = {
    {"p", ATTR_FLOAT, .default_value = 0.5, .range = {0, 1},
     .help = "chance that an element is zeroed in training"},
    {"key", ATTR_INT, .is_internal = true},
};

/* The mask is drawn again for the gradient, not stored. */
static void emit_dropout(Builder *builder, const Node *node, ValueId x, ValueId y)
{
    Setting *settings = settings_with(builder, &op_dropout_apply, "p", node_number(node, "p"));
    RandomKey key =
        random_key(builder->recipe ? builder->recipe->seed : 0, node->name) >> 12; /* exact in a double */
    op_set_number(builder->block->arena, &op_dropout_apply, settings, "key", (double)key);
    ValueId step = emit_scalar(builder, FEED_STEP);
    emit(builder, &op_dropout_apply, settings, VALUES(x, step), VALUES(y));
}

static void train_dropout(Builder *builder, const Node *node)
{
    if (node_number(node, "p") == 0)
        emit(builder, node->op, node->settings, node->in, node->out);
    else
        emit_dropout(builder, node, node->in.items[0], node->out.items[0]);
}

static void dropout_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    dx[0] = dy;
    if (node_number(node, "p") != 0) {
        dx[0] = new_gradient(builder, node->in.items[0]);
        emit_dropout(builder, node, dy, dx[0]);
    }
}

static bool fits_dropout(const Operands *operands)
{
    return shape_equal(operands->in[0], operands->out[0]);
}

const Op op_dropout = {
    "dropout",
    "zeroes random elements in training",
    ROLE_LAYER,
    ATTRIBUTES(dropout_attributes),
    ONE_INPUT,
    .keeps_bytes = true,
    .infer = infer_same_shape,
    .train = train_dropout,
    .gradient = dropout_gradient,
    OPERANDS("f32 -> f32", fits_dropout),
};
const Op op_dropout_apply = {"dropout_apply", .role = ROLE_KERNEL, ATTRIBUTES(dropout_attributes),
                             OPERANDS("f32 i32[1] -> f32", fits_dropout)};
