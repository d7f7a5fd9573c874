/* The recurrent ops, with their operands; see ops.h. */
#pragma once

/* clang-format off */
#define EVERY_RECURRENT_OP(X) \
    /* A `_layer` op is one direction of one layer: x[B, T, D] gives each step's h in y[B, T, H]. h and c \
       start at 0, and under `reverse` the steps run from T - 1 down. `weights` are weight_ih[G·H, D], \
       weight_hh[G·H, H], bias_ih[G·H] and bias_hh[G·H], for G gates. With a = weight_ih · x + bias_ih and \
       b = weight_hh · h + bias_hh, each cut into its gates: \
         LSTM (i, f, g, o): i, f, o = σ(a + b); g = tanh(a + b); c ← f·c + i·g; h ← o · tanh(c) \
         GRU (r, z, n):     r, z = σ(a + b); n = tanh(a + r·b); h ← (1 - z)·n + z·h \
       The gates are no operands, since cuDNN keeps them in a form and size of its own: a back end keeps \
       them privately, or makes them again. So a gradient op's y must be what its x and weights give */ \
    X(lstm_layer)      /* x, weights → y */ \
    X(lstm_layer_grad) /* dy, y, x, weights → [dx], [dweights]: one result, four or five */ \
    X(gru_layer)       /* x, weights → y */ \
    X(gru_layer_grad)  /* dy, y, x, weights → [dx], [dweights] */ \
    X(lstm) X(gru)     /* always decomposed into those, with concat and slice */
/* clang-format on */
