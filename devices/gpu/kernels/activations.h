/* The GPUs' activations. Their formulas and their rows in dispatch.c are made from this list. */
#pragma once

/* The op; y from x; and dx from dy and `saved`, which is x or y, as graph/ops/ops.h says. */
/* clang-format off */
#define EVERY_ACTIVATION(X) \
    X(relu,       x < 0 ? 0 : x,          saved <= 0 ? 0 : dy) \
    X(leaky_relu, x > 0 ? x : x * factor, saved > 0 ? dy : dy * factor) \
    X(silu,       x * logistic(x),        dy * gated_derivative(saved, saved, 1)) \
    X(gelu,       0.5F * x * erfc(-x * SQRT_HALF), \
                  dy * (0.5F * erfc(-saved * SQRT_HALF) + NORMAL_PEAK * saved * exp(-0.5F * saved * saved))) \
    X(sigmoid,    logistic(x),            dy * saved * (1 - saved)) \
    X(tanh,       tanh(x),                dy * (1 - saved * saved))
/* clang-format on */
