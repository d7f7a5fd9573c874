# Every layer with a rule of its own in the export, with the attributes that change how it is exported, and a choice
# of those that are decomposed. Each output ends one family of them.
inputs:
  image: {shape: [2, 7, 8], scale: 3, mean: [1, 2], std: [0.5, 2]}
  amounts: {shape: [3], transform: log1p, standardize: true}
  level: {mean: 0.5}
  words: {shape: [2, 3], classes: 11}
  segments: {shape: [5], classes: 3}
  hint: {shape: [3]}
  label: {classes: [cat, dog, "naïve, \"quoted\""]}

data:
  train: {synthetic: 32}

net:
  - {op: conv2d, name: conv, in: image, out_channels: 4, kernel_size: [3, 2], padding: [2, 1], dilation: [2, 1]}
  - batch_norm
  - relu
  - {op: max_pool2d, kernel_size: 3, stride: [2, 1], padding: 1}
  - {op: conv2d, out_channels: 4, kernel_size: 1, stride: [1, 2], groups: 2, bias: false}
  - {op: avg_pool2d, name: pooled, kernel_size: [2, 3], stride: 1, padding: 1}
  - {op: global_avg_pool, name: channels}

  - {op: conv_transpose2d, in: image, out_channels: 4, kernel_size: [2, 3], stride: [3, 2], padding: [0, 1],
     output_padding: [2, 1], dilation: [1, 2], groups: 2}
  - {op: group_norm, num_groups: 2}
  - {op: pad, name: framed, pad: [2, -3, -1, 1], value: 0.5}

  - {op: upsample, in: image, scale_factor: [2, 3]}
  - {op: upsample, size: [34, 14]}
  - {op: upsample, scale_factor: [0.7, 1.3]}
  - {op: upsample, scale_factor: [1, 2], mode: bilinear}
  - {op: upsample, size: [9, 47], mode: bilinear}
  - {op: upsample, name: resized, scale_factor: [1.7, 0.3], mode: bilinear}

  - {op: flatten, name: signal, in: image, start_dim: 2}
  - {op: conv1d, out_channels: 4, kernel_size: 3, stride: 2, padding: 2, dilation: 2, groups: 2}
  - {op: max_pool1d, kernel_size: 3, stride: 2, padding: 1}
  - {op: avg_pool1d, name: series, kernel_size: 2, padding: 1}
  - {op: max, name: highest, dim: [1, 2]}
  - {op: min, name: lowest, in: series, dim: 1, keepdim: true}
  - {op: logsumexp, dim: [1, 2]}
  - {op: sub, name: extremes, in: [highest, logsumexp]}

  - {op: transpose, in: words, dims: [1, 2]}
  - flatten
  - {op: slice, name: ids, start: 1}
  - {op: embedding, name: table, embedding_dim: 6}
  - {op: positional_embedding, max_length: 9}
  - positional_embedding
  - {op: layer_norm, name: tokens, eps: 0.01}
  - {op: linear, out_features: 18, transposed: true}
  - {op: attention, num_heads: 2, causal: true}
  - {op: parameter, name: first, shape: [6], init: {normal: 1}}
  - {op: concat, in: [first, attention]}
  - {op: rms_norm, name: queries, eps: 0.01}
  - {op: layer_norm, name: keys, in: tokens, bias: false}
  - {op: attention, name: seen, in: [queries, keys, tokens], num_heads: 3}
  - {op: attention, name: seen_so_far, in: [seen, keys, tokens], num_heads: 1, causal: true}
  - {op: linear, name: tied, out_features: 11, bias: false, share: table}
  - {op: softmax, name: sequence, dim: 1}

  - {op: linear, in: tokens, out_features: 24}
  - {op: rope, head_dim: 4, theta: 100}
  - {op: attention, name: grouped, in: [rope, segments], num_heads: 2, num_kv_heads: 1, causal: true}
  - {op: one_hot, name: indicators, in: segments, num_classes: 2}

  - {op: reshape, name: column, in: amounts, shape: [3, 1]}
  - {op: transpose, name: row, dims: [-1, -2]}
  - {op: matmul, name: square, in: [column, row]}
  - {op: parameter, name: matrix, shape: [3, 3], init: {normal: 1}}
  - {op: matmul, name: product, in: [square, matrix]}
  - {op: sub, name: difference, in: [matrix, row]}
  - {op: average, in: [product, difference, column]}
  - {op: mul, in: [average, column]}
  - {op: add, name: constant, in: [matrix, matrix]}
  - {op: add, name: added, in: [mul, constant, matrix]}
  - {op: mean, dim: 1, keepdim: true}
  - {op: sum, name: total, dim: [1, 2]}
  - {op: add, name: arithmetic, in: [total, level]}

  - {op: noise, in: hint, distribution: uniform}
  - {op: formula, name: wide, value: 5 * amounts + noise + (hint if training else 0)}
  - {op: formula, name: smooth, value: expm1(wide / 4) + log1p(abs(wide)) * rsqrt(softplus(wide)) + wide % -0.7}
  - {op: formula, name: guarded, value: log(wide) if 1 < wide <= 4 or not amounts else floor(wide) * sign(smooth)}
  - {op: formula, name: odd, value: segments % 2 == 1}
  - {op: relu6, in: wide}
  - {op: hardswish, in: wide}
  - {op: hardsigmoid, in: wide}
  - {op: elu, in: wide, alpha: 0.7}
  - {op: softplus, in: wide}
  - {op: mish, in: wide}
  - {op: concat, name: formulas, in: [smooth, guarded, odd, relu6, hardswish, hardsigmoid, elu, softplus, mish]}

  - {op: scale, in: amounts, factor: -1.5, offset: 0.25}
  - {op: leaky_relu, negative_slope: 0.2}
  - silu
  - {op: scale, name: stretched, factor: 4}
  - {op: gelu, name: rough, approximate: tanh}
  - {op: gelu, name: exact, in: stretched}
  - {op: add, name: bent, in: [rough, exact]}
  - sigmoid
  - tanh
  - dropout
  - identity
  - stop_gradient
  - copy
  - {op: log_softmax, name: curves}

  - {op: lstm, name: memory, in: tokens, hidden_size: 3, num_layers: 2, bidirectional: true}
  - {op: gru, name: gated, hidden_size: 4, bidirectional: true}
  - {op: concat, name: final_states, in: [memory.h_n, gated.h_n]}

  - {op: flatten, name: flat, in: sequence}
  - {op: reshape, name: single, in: arithmetic, shape: [1]}
  - {op: piecewise_linear, in: flat, bins: 3, embedding_dim: 2, init: {normal: 1}}
  - {op: layer_scale, name: pieces, init: {normal: 1}}
  - {op: concat, name: features, in: [channels, flat, single, curves]}
  - {op: batch_norm, name: normed, eps: 0.1}
  - {op: linear, name: hidden, out_features: 5, transposed: true, bias: false}
  - {op: linear, name: logits, out_features: 3}
  - {op: cross_entropy, in: [logits, label]}

outputs: [logits, pooled, channels, framed, resized, series, extremes, ids, seen, sequence, grouped, indicators,
          constant, arithmetic, noise, odd, formulas, bent, curves, gated, final_states, pieces]

train: {batch_size: 8, steps: 10, optimizer: {lr: 0.02}}
