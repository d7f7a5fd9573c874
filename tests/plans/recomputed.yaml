# What recomputation must not disturb: back ends' fused kernels, masks and gates, dropout, batch norm, and a weight
# that is updated before the last use of a layer that reads it.
inputs: {image: {shape: [3, 12, 12]}, tokens: {shape: [6], classes: 9}, label: {classes: 3}, amount: {shape: [16]}}
data: {train: {synthetic: 24}}
blocks:
  unit:
    net:
      - {op: conv2d, out_channels: 16, kernel_size: 3, padding: 1, bias: false}
      - batch_norm
      - relu
      - {op: conv2d, out_channels: 16, kernel_size: 1, bias: false}
      - {op: batch_norm, name: main}
      - {op: add, in: [x, main]}
      - relu
  layer:
    net:
      - layer_norm
      - {op: linear, out_features: 48}
      - {op: attention, num_heads: 2, causal: true}
      - {op: linear, out_features: 16}
      - {op: dropout, name: mixed}
      - {op: add, name: half, in: [x, mixed]}
      - rms_norm
      - {op: linear, out_features: 32}
      - {op: gelu, approximate: tanh}
      - {op: linear, name: down, out_features: 16}
      - {op: add, in: [half, down]}
net:
  - {op: conv2d, name: stem, in: image, out_channels: 16, kernel_size: 3, padding: 1, bias: false}
  - {op: batch_norm, name: norm}
  - relu
  - {op: max_pool2d, name: pool, kernel_size: 3, stride: 2}
  - {op: unit, name: units, repeat: 3}
  - {op: global_avg_pool, name: seen}
  - {op: embedding, in: tokens, embedding_dim: 16}
  - {op: layer, name: layers, repeat: 2}
  - {op: lstm, name: memory, hidden_size: 16, num_layers: 2}
  - {op: mean, name: read, dim: 1}
  - {op: linear, name: early, out_features: 16}
  - {op: stop_gradient, name: held}
  - {op: formula, name: gated, value: tanh(held) * seen * read}
  - {op: linear, name: late, out_features: 16, share: early}
  - {op: tanh, name: guess}
  - {op: linear, name: logits, out_features: 3}
  - {op: cross_entropy, in: [logits, label]}
  - {op: mse_loss, in: [guess, amount]}
train: {batch_size: 8, steps: 3, optimizer: {type: sgd, lr: 0.05}}
