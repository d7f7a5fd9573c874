# The model of the stored checkpoint beside it. Neither may change.
inputs:
  x: {shape: [1, 4, 4], standardize: true, augment: {hflip: true, crop_padding: 1}}
  y: {classes: 2}
data:
  train: {arrays: {x: x.npy, y: y.npy}}
  eval: {holdout: 0.25}
net:
  - {op: conv2d, name: conv, out_channels: 2, kernel_size: 3, bias: false}
  - {op: batch_norm, name: norm}
  - tanh
  - flatten
  - {op: dropout, p: 0.25}
  - {op: linear, name: logits, out_features: 2}
  - {op: cross_entropy, in: [logits, y]}
  - {op: accuracy, in: [logits, y]}
train:
  batch_size: 6
  epochs: 4
  optimizer: {type: adamw, lr: 0.05}
  schedule: {type: cosine, warmup_steps: 2}
  early_stopping: {metric: loss, patience: 9}
