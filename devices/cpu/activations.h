/* The CPU's activations. Their loops, lowerings and costs are all made from this list. */
#pragma once

/* An element's work, as a multiple of moving it. */
enum { CHEAP = 1, TRANSCENDENTAL = 8 };

/* The op; its cost; whether it leaves a zero as zero, and so may run over a layout's padding; y from a vector
 * x; and dx from dy and `saved`, which is x or y, as graph/ops/ops.h says. X also gets `with`, unchanged. */
/* clang-format off */
#define EVERY_ACTIVATION(X, with) \
    X(with, relu,       CHEAP,          true,  relu(x),               keep(~(saved <= 0), dy)) \
    X(with, leaky_relu, CHEAP,          true,  choose(x > 0, x, x * job->factor), \
                                               choose(saved > 0, dy, dy * job->factor)) \
    X(with, silu,       TRANSCENDENTAL, true,  x * sigmoid(x), \
                                               dy * swish_derivative(saved, saved, splat(1))) \
    X(with, gelu,       TRANSCENDENTAL, true,  x * normal_cdf(x), \
                                               dy * (normal_cdf(saved) + \
                                                     INVERSE_SQRT_2PI * saved * gaussian(saved))) \
    X(with, sigmoid,    TRANSCENDENTAL, false, sigmoid(x),            dy * saved * (1 - saved)) \
    X(with, tanh,       TRANSCENDENTAL, true,  hyperbolic_tangent(x), dy * (1 - saved * saved))
/* clang-format on */
