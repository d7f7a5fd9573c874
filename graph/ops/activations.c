/* Functions of each element. The formula is all that there is to one: its gradient, its kernels on every
 * device and its export follow. */
#include "graph/elementwise.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/ops/ops.h"
#include "graph/sharding/rules.h"

/* Defines the op and its gradient op. The further fields go to both. */
#define ACTIVATION(op, text, meaning, ...)                                                                   \
    const Op op_##op = {#op,                                                                                 \
                        text,                                                                                \
                        ROLE_LAYER,                                                                          \
                        ONE_INPUT,                                                                           \
                        .infer = infer_same_shape,                                                           \
                        .formula = "x: " meaning,                                                            \
                        .gradient = elementwise_gradient,                                                    \
                        .gradient_op = &op_##op##_grad,                                                      \
                        OPERANDS("float -> float", fits_one_shape),                                          \
                        .dimensions = label_by_broadcasting,                                                 \
                        __VA_ARGS__};                                                                        \
    const Op op_##op##_grad = {#op "_grad",                                                                  \
                               .role = ROLE_KERNEL,                                                          \
                               .forward_op = &op_##op,                                                       \
                               OPERANDS("float float -> float", fits_one_shape),                             \
                               .dimensions = label_by_broadcasting,                                          \
                               __VA_ARGS__}

static const Attribute leaky_attributes[] = {
    {"negative_slope", ATTR_FLOAT, .default_value = 0.01, .help = "slope below zero"},
};

static const Attribute gelu_attributes[] = {
    {"approximate", ATTR_CHOICE, .choices = (const char *const[]){"none", "tanh", NULL},
     .help = "the exact function, or its tanh approximation"},
};

static const Attribute elu_attributes[] = {
    {"alpha", ATTR_FLOAT, .default_value = 1, .help = "how far below zero it levels off"},
};

const Op op_relu = {"relu",
                    "max(x, 0)",
                    ROLE_LAYER,
                    ONE_INPUT,
                    .infer = infer_same_shape,
                    .formula = "x: relu(x)",
                    .gradient = elementwise_gradient,
                    .gradient_op = &op_relu_grad,
                    .mask_reader = &op_relu_grad,
                    OPERANDS("float -> float", fits_one_shape),
                    .dimensions = label_by_broadcasting};
const Op op_relu_grad = {"relu_grad", .role = ROLE_KERNEL, .forward_op = &op_relu,
                         OPERANDS("float float -> float", fits_one_shape),
                         .dimensions = label_by_broadcasting};

ACTIVATION(sigmoid, "1 / (1 + exp(-x))", "sigmoid(x)", );
ACTIVATION(tanh, "the hyperbolic tangent", "tanh(x)", );
ACTIVATION(silu, "x times its sigmoid", "x * sigmoid(x)", );
ACTIVATION(softplus, "log(1 + exp(x))", "softplus(x)", );
ACTIVATION(mish, "x times the tanh of its softplus", "x * tanh(softplus(x))", );
ACTIVATION(relu6, "x, kept between 0 and 6", "0 if x <= 0 else 6 if x >= 6 else x", );
ACTIVATION(hardsigmoid, "a straight line from 0 at -3 to 1 at 3",
           "0 if x <= -3 else 1 if x >= 3 else x * (1 / 6) + 0.5", );
ACTIVATION(hardswish, "x times its hardsigmoid",
           "0 if x <= -3 else x if x >= 3 else x * (x * (1 / 6) + 0.5)", );
ACTIVATION(leaky_relu, "x, scaled where it is negative", "x if x > 0 else x * negative_slope",
           ATTRIBUTES(leaky_attributes));
ACTIVATION(elu, "x, or exp(x) - 1 where it is negative", "x if x > 0 else alpha * expm1(x)",
           ATTRIBUTES(elu_attributes));
/* (1 + tanh(u)) / 2 is sigmoid(2u), and 1.5957691216 is 2 · sqrt(2 / π). */
ACTIVATION(gelu, "x times the normal distribution function",
           "x * sigmoid(x * (1.5957691216 + 1.5957691216 * 0.044715 * (x * x))) if approximate else "
           "x * (0.5 + 0.5 * erf(x * sqrt(0.5)))",
           ATTRIBUTES(gelu_attributes));
