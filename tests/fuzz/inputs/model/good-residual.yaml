inputs:
  x: {shape: [3, 6, 6], mean: [0, 1, 2], augment: {hflip: true, crop_padding: 1}}
  y: {classes: 3}
data: {train: {synthetic: 4}}
net:
  - {op: conv2d, out_channels: 16, kernel_size: 3, padding: 1, bias: false}
  - batch_norm
  - relu
  - {op: max_pool2d, name: pooled, kernel_size: 3, stride: 2, padding: 1}
  - {op: conv2d, out_channels: 16, kernel_size: 1}
  - {op: batch_norm, name: normed}
  - {op: add, in: [normed, pooled]}
  - relu
  - global_avg_pool
  - {op: linear, name: logits, out_features: 3}
  - {op: cross_entropy, in: [logits, y], label_smoothing: 0.1}
train: {batch_size: 2, optimizer: {type: sgd, momentum: 0.9, nesterov: true}}
