/* The models of the self-test. Most add a parameter to the input, so that its gradient shows each element of
 * the gradients of the ops behind it; and momentum keeps that gradient as state, with all its digits.
 *
 * Sizes are odd, and some exceed a GPU's thread block (256) or what one block reduces alone (some thousands).
 * No parameter may have a gradient that is zero but for rounding, as a bias before a batch norm has. */
#include "run/measure/self_test.h"

#define NUMBERS(name, shape) name ": {shape: [" shape "], mean: 0.5, std: 0.3}, "
#define PAIR(x, target) NUMBERS("x", x) NUMBERS("target", target)
#define PARAMETER(name, shape) "{op: parameter, name: " name ", shape: [" shape "], init: {normal: 0.5}}, "
/* The node h, which has a gradient. */
#define START(shape) PARAMETER("shift", shape) "{op: add, name: h, in: [x, shift]}, "
#define SCORE "{op: identity, name: y}, {op: mse_loss, in: [y, target]}"
#define MOMENTUM "optimizer: {type: sgd, lr: 0.1, momentum: 0.5}"

/* `ops` lead from h, of the first shape, to a result of the second. */
#define THROUGH(from, ops, to) PAIR(from, to), START(from) ops ", " SCORE
#define TWO_LAYERS                                                                                           \
    PAIR("67", "5"), "{op: linear, out_features: 301}, tanh, {op: linear, out_features: 5}, " SCORE
#define PROJECT(name, from, width)                                                                           \
    "{op: linear, name: " name ", in: " from ", out_features: " width ", bias: false, init: {normal: "       \
    "0.4}}, "
#define CLASSIFY(shape, labels) NUMBERS("x", shape) "label: " labels, START(shape)

/* clang-format off */
const SelfTest self_tests[] = {
    {"linear",
     THROUGH("3, 67", "{op: linear, out_features: 301}, relu, "
                      "{op: linear, out_features: 33, transposed: true, bias: false}", "3, 33"), MOMENTUM},
    {"matmul",
     THROUGH("3, 19, 11", "{op: mean, dim: 1, keepdim: true}, {op: transpose, name: turned, dims: [2, 3]}, "
                          "{op: matmul, name: square, in: [h, turned]}, " PARAMETER("table", "19, 5")
                          "{op: matmul, in: [square, table]}, {op: scale, factor: 0.1}", "3, 19, 5"), MOMENTUM},
    {"convolution",
     THROUGH("3, 17, 19", "{op: conv2d, out_channels: 10, kernel_size: 3, padding: 1}, "
                          "{op: conv2d, out_channels: 7, kernel_size: 1, bias: false}", "7, 17, 19"), MOMENTUM},
    {"grouped convolution",
     THROUGH("6, 13, 16", "{op: conv2d, out_channels: 9, kernel_size: [3, 2], stride: [2, 3], padding: [2, 1], "
                          "dilation: [1, 2], groups: 3}, "
                          "{op: conv2d, out_channels: 9, kernel_size: 3, groups: 9}", "9, 6, 4"), MOMENTUM},
    {"sequences",
     THROUGH("5, 67", "{op: pad, pad: [3, -1, 1, 0], value: 0.25}, "
                      "{op: conv1d, out_channels: 9, kernel_size: 3, dilation: 2, groups: 3}, "
                      "{op: max_pool1d, kernel_size: 3, stride: 2}, {op: avg_pool1d, kernel_size: 3, padding: 1}", "9, 11"),
     MOMENTUM},
    {"upsampling",
     THROUGH("4, 5, 7", "{op: conv_transpose2d, out_channels: 6, kernel_size: 3, stride: 2, padding: 1, "
                        "output_padding: [1, 0]}, {op: group_norm, num_groups: 2}, {op: upsample, scale_factor: 1.5}, "
                        "{op: upsample, size: [23, 17], mode: bilinear}", "6, 23, 17"), MOMENTUM},
    {"pooling",
     THROUGH("3, 17, 19", "{op: max_pool2d, kernel_size: 3, stride: 2, padding: 1}, "
                          "{op: avg_pool2d, name: pooled, kernel_size: [3, 2], stride: [1, 2], padding: 1}, "
                          "global_avg_pool, {op: reshape, name: means, shape: [3, 1, 1]}, "
                          "{op: add, in: [pooled, means]}", "3, 9, 6"), MOMENTUM},
    {"batch norm",
     THROUGH("3, 31, 33", "{op: scale, offset: 3}, batch_norm, tanh, {op: batch_norm, name: fixed}, tanh, "
                          "flatten, batch_norm", "3069"), MOMENTUM ", freeze: [fixed]"},
    {"layer norms",
     THROUGH("5, 301", "layer_norm, tanh, rms_norm, {op: reshape, shape: [215, 7]}, tanh, "
                       "{op: layer_norm, bias: false}", "215, 7"), MOMENTUM},
    {"embeddings", "x: {shape: [45], classes: 53}, " NUMBERS("target", "45, 37"),
     "{op: embedding, embedding_dim: 37}, {op: positional_embedding, max_length: 50}, " SCORE, MOMENTUM},
    {"causal attention", THROUGH("261, 48", "{op: attention, num_heads: 2, causal: true}", "261, 16"), MOMENTUM},
    {"cross attention",
     THROUGH("13, 27", "{op: slice, name: q, end: 5}, {op: tanh, name: v, in: h}, "
                       "{op: attention, in: [q, h, v], num_heads: 9}", "5, 27"), MOMENTUM},
    {"grouped attention",
     THROUGH("13, 48", "{op: rope, head_dim: 6}, {op: attention, num_heads: 4, num_kv_heads: 2}", "13, 24"), MOMENTUM},
    {"segments", PAIR("71, 32", "71, 16") "ids: {shape: [71], classes: 3}",
     START("71, 32") "{op: attention, in: [h, ids], num_heads: 2, num_kv_heads: 1, causal: true}, " SCORE, MOMENTUM},
    {"recurrent layers",
     THROUGH("9, 5", "{op: lstm, hidden_size: 19, bidirectional: true}, "
                     "{op: gru, hidden_size: 11, bidirectional: true}", "9, 22"), MOMENTUM},
    {"activations",
     THROUGH("301", "{op: relu, name: a, in: h}, {op: leaky_relu, name: b, in: h, negative_slope: 0.2}, "
                    "{op: silu, name: c, in: h}, {op: gelu, name: d, in: h}, "
                    "{op: gelu, name: e, in: h, approximate: tanh}, {op: sigmoid, name: f, in: h}, "
                    "{op: tanh, name: g, in: h}, {op: concat, in: [a, b, c, d, e, f, g]}", "2107"), MOMENTUM},
    /* Apart, since their larger gradients would hide a wrong one above. */
    {"wide activations",
     THROUGH("301", "{op: scale, name: g, factor: 4}, {op: relu6, name: a}, {op: hardswish, name: b, in: g}, "
                    "{op: hardsigmoid, name: c, in: g}, {op: elu, name: d, in: g}, {op: softplus, name: e, in: g}, "
                    "{op: mish, name: f, in: g}, {op: concat, in: [a, b, c, d, e, f]}", "1806"), MOMENTUM},
    /* Only inputs pass through the functions that jump, so that rounding cannot take a device across. */
    {"formulas", PAIR("5, 67", "5, 67") "ids: {shape: [5], classes: 67}",
     START("5, 67") PARAMETER("gain", "67") "{op: one_hot, name: hot, in: ids}, "
     "{op: formula, name: a, value: 'sin(h * gain) + cos(h) * erf(h) - expm1(-abs(h)) / (2 + tanh(gain))'}, "
     "{op: formula, name: b, value: 'log(h) * sqrt(h) + rsqrt(h) if h > 1 else 1 + log1p(relu(1 - h)) ** 1.5'}, "
     "{op: formula, name: c, value: 'floor(4 * x) % 3 + sign(x) * (x // 0.25 == 2 or not hot and x != target)'}, "
     "{op: formula, value: 'clamp(a, -1, 1) * exp(-b) + min(a, b) + max(sigmoid(a), 0.6) + softplus(c * h) / 4'}, "
     SCORE, MOMENTUM},
    {"softmax", THROUGH("5, 301", "softmax, {op: scale, factor: 100}, {op: softmax, dim: 1}", "5, 301"), MOMENTUM},
    {"log softmax", THROUGH("5, 301", "log_softmax, {op: log_softmax, dim: 1}", "5, 301"), MOMENTUM},
    {"dropout and noise",
     THROUGH("3, 301", "{op: dropout, name: kept, p: 0.3}, {op: noise, name: normal}, "
                       "{op: noise, name: even, distribution: uniform, shape: [3, 1]}, "
                       "{op: formula, value: kept * even + normal}", "3, 301"), MOMENTUM ", microbatches: 2"},
    {"arithmetic",
     THROUGH("5, 3, 67", PARAMETER("gain", "5, 1, 67") PARAMETER("level", "3, 1")
                         "{op: mul, name: a, in: [h, gain]}, {op: sub, name: b, in: [level, a]}, "
                         "{op: average, in: [b, h, gain]}, {op: scale, factor: 1.5, offset: -1}", "5, 3, 67"),
     MOMENTUM},
    {"reductions",
     THROUGH("3, 9001", PARAMETER("level", "1") "{op: add, name: g, in: [h, level]}, "
                        "{op: mul, name: squares, in: [g, g]}, {op: mean, name: a, dim: 2, keepdim: true}, "
                        "{op: sum, name: b, in: g, dim: 1, keepdim: true}, "
                        "{op: max, name: c, in: g, dim: 2, keepdim: true}, {op: min, name: d, in: g, dim: 1, keepdim: true}, "
                        "{op: logsumexp, name: e, in: g, dim: 2, keepdim: true}, {op: add, in: [a, b, c, d, e]}", "3, 9001"),
     MOMENTUM},
    {"movement",
     THROUGH("5, 3, 67", PARAMETER("token", "5, 2, 67") "{op: concat, in: [token, h], dim: 2}, "
                         "{op: slice, dim: 3, start: 2, end: -4}, {op: transpose, dims: [1, 3]}, flatten", "1525"),
     MOMENTUM},
    {"cross entropy",
     CLASSIFY("301", "{classes: 301}") "{op: cross_entropy, in: [h, label], label_smoothing: 0.1}, "
     "{op: accuracy, in: [h, label], top_k: 150}", MOMENTUM},
    {"weighted classes",
     CLASSIFY("4, 9, 11", "{shape: [9, 11], classes: 4}, w: {classes: 3}")
     "{op: cross_entropy, in: [h, label], dim: 1, ignore_index: 2, class_weights: [1, 2, 3, 0.5]}, "
     "{op: cross_entropy, name: weighted, in: [h, label, w], dim: 1, ignore_index: 2}, "
     "{op: accuracy, in: [h, label], dim: 1, ignore_index: 2}", MOMENTUM},
    {"other losses", PAIR("301", "301") "label: {shape: [301], classes: 2}, w: {classes: 3}",
     START("301") "{op: mse_loss, in: [h, target]}, {op: l1_loss, in: [h, target], weight: 2}, "
     "{op: bce_with_logits, in: [h, label], weight: 3}, {op: huber_loss, in: [h, target, w], delta: 0.5}, "
     "{op: mean_loss, in: [h, label]}, {op: mean_metric, in: h}", MOMENTUM},
    {"sgd", TWO_LAYERS,
     "optimizer: {type: sgd, lr: 0.1, momentum: 0.9, nesterov: true, weight_decay: 0.1}, microbatches: 3"},
    {"plain sgd, clipped", TWO_LAYERS, "optimizer: {type: sgd, lr: 1}, clip_grad_norm: 0.1"},
    /* A large eps, since Adam would make a whole step of a gradient that is only rounding. */
    {"adam", TWO_LAYERS, "optimizer: {type: adam, lr: 0.01, eps: 1e-3, weight_decay: 0.1}"},
    {"adamw, clipped", TWO_LAYERS,
     "optimizer: {type: adamw, lr: 0.01, eps: 1e-3, weight_decay: 0.5}, clip_grad_norm: 0.5"},
    {"moving average", TWO_LAYERS, MOMENTUM ", ema: 0.7, lr_scale: {'*.bias': 2}"},
    /* Each attention's results go into the next one's keys. */
    {"decoding", "x: {shape: [8], classes: 31}",
     "{op: embedding, embedding_dim: 36}, {op: rope, name: q, head_dim: 18}, {op: slice, name: v, dim: 2, end: 18}, "
     "{op: rope, name: k, head_dim: 18}, {op: attention, in: [q, k, v], num_heads: 2, num_kv_heads: 1, causal: true}, "
     "{op: attention, num_heads: 3, causal: true}, {op: attention, num_heads: 1, causal: true}", "", .decodes = true},
    /* Only bf16 reaches cuDNN's attention, cuBLASLt's activations, and the tensor cores. */
    {"bf16 linear",
     THROUGH("3, 67", "{op: linear, out_features: 301}, {op: gelu, approximate: tanh}, {op: linear, out_features: 33}",
             "3, 33"), MOMENTUM, true},
    {"bf16 classes",
     CLASSIFY("67", "{classes: 100}") "{op: linear, name: y, out_features: 100}, {op: cross_entropy, in: [y, label]}",
     MOMENTUM, true},
    {"bf16 convolution",
     THROUGH("8, 9, 11", "{op: conv2d, out_channels: 16, kernel_size: 3, padding: 1, bias: false}, "
                         "{op: conv2d, out_channels: 8, kernel_size: 3, stride: 2, bias: false}", "8, 4, 5"), MOMENTUM, true},
    {"bf16 attention",
     THROUGH("128, 8", PROJECT("qkv", "h", "96") "{op: attention, num_heads: 2, causal: true}", "128, 32"), MOMENTUM, true},
    {"bf16 segments", PAIR("128, 8", "128, 32") "ids: {shape: [128], classes: 3}",
     START("128, 8") PROJECT("qkv", "h", "64")
     "{op: attention, in: [qkv, ids], num_heads: 2, num_kv_heads: 1, causal: true}, " SCORE, MOMENTUM, true},
};
/* clang-format on */

const int self_test_count = COUNT_OF(self_tests);
