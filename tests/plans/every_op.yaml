# Every op that has operands to check, and some composite ones, on the way from an input to a loss. Tests add
# `train` and `placement`.
inputs:
  image: {shape: [2, 6, 6]}
  label: {classes: 3}
  amount: {shape: [3]}
  tokens: {shape: [5], classes: 6}
data:
  train: {synthetic: 24}
net:
  - {op: conv2d, name: first, in: image, out_channels: 8, kernel_size: 3, padding: 1}
  - batch_norm
  - relu
  - {op: max_pool2d, kernel_size: 2}
  - {op: conv2d, name: second, out_channels: 4, kernel_size: 3, padding: 1, groups: 2, bias: false}
  - {op: batch_norm, name: fixed}
  - {op: avg_pool2d, name: pooled, kernel_size: 2, stride: 1}
  - {op: global_avg_pool, name: channels}
  - {op: flatten, in: pooled}
  - {op: reshape, name: square, shape: [4, 4]}
  - {op: transpose, name: turned, dims: [1, 2]}
  - {op: matmul, in: [square, turned]}
  - softmax
  - log_softmax
  - {op: mean, name: means, dim: 1}
  - {op: sum, name: sums, in: square, dim: 2}
  - {op: embedding, in: tokens, embedding_dim: 4}
  - positional_embedding
  - {op: layer_norm, name: normed}
  - {op: attention, in: [normed, normed, normed], num_heads: 2, causal: true}
  - rms_norm
  - {op: mean, name: words, dim: 1}
  - {op: conv_transpose2d, in: pooled, out_channels: 4, kernel_size: 2}
  - {op: group_norm, num_groups: 2}
  - {op: upsample, size: [2, 4], mode: bilinear}
  - {op: max, name: peaks, dim: [2, 3]}
  - {op: one_hot, in: tokens}
  - {op: lstm, hidden_size: 3, bidirectional: true}
  - {op: pad, pad: [1, 1]}
  - {op: rope, name: rotated, head_dim: 2}
  - {op: attention, in: [rotated, tokens], num_heads: 2, num_kv_heads: 1}
  - {op: gru, hidden_size: 4}
  - {op: min, name: lows, dim: 1}
  - {op: noise, name: jitter}
  - {op: parameter, name: offset, shape: [4]}
  - {op: formula, name: blend, value: sin(peaks) * exp(offset) + lows + 0.1 * jitter}
  - {op: add, name: added, in: [channels, means, words, blend, offset]}
  - {op: average, name: averaged, in: [added, sums]}
  - {op: stop_gradient, name: held, in: means}
  - {op: sub, name: less, in: [averaged, held]}
  - {op: mul, in: [less, channels]}
  - {op: scale, factor: 0.5}
  - leaky_relu
  - silu
  - gelu
  - sigmoid
  - tanh
  - dropout
  - identity
  - {op: copy, name: copied}
  - {op: concat, in: [copied, offset]}
  - {op: slice, start: 1, end: 7}
  - {op: linear, name: logits, out_features: 3}
  - {op: cross_entropy, in: [logits, label], class_weights: [1, 2, 3]}
  - {op: accuracy, in: [logits, label]}
  - {op: mse_loss, in: [logits, amount]}
  - {op: l1_loss, in: [logits, amount]}
  - {op: bce_with_logits, in: [logits, amount]}
  - {op: cross_entropy, name: weighted, in: [logits, label, label]}
  - {op: huber_loss, in: [logits, amount, label]}
  - {op: mean_metric, in: logits}
  - {op: linear, name: vocabulary, in: copied, out_features: 2048, bias: false}
  - {op: cross_entropy, name: absorbing, in: [vocabulary, label]}
