# Data parallelism: each device has the whole net and takes its share of every batch. Only `placement`
# differs from a model for one device, and the results are the same but for rounding.
#
#   dfrun train configs/data_parallel.yaml
#   dfrun train configs/data_parallel.yaml --devices cpu:0           one device, to compare
#   dfrun train configs/data_parallel.yaml --devices 'cpu:0*3,cpu:1' three rows to cpu:0 for each to cpu:1
#   dfrun check configs/data_parallel.yaml                           memory and traffic for each device

vars:
  dir: /usr/share/datasets/fashion-mnist

inputs:
  image: {shape: [1, 28, 28], scale: 1/255, mean: 0.29, std: 0.35}
  label: {classes: 10}

data:
  train:
    arrays:
      image: $dir/train-images-idx3-ubyte.gz
      label: $dir/train-labels-idx1-ubyte.gz
  eval:
    arrays:
      image: $dir/t10k-images-idx3-ubyte.gz
      label: $dir/t10k-labels-idx1-ubyte.gz

blocks:
  halve:
    args: {width: null}
    net:
      - {op: conv2d, name: conv, out_channels: $width, kernel_size: 3, padding: 1, bias: false}
      - {op: batch_norm, name: norm}
      - relu
      - {op: max_pool2d, kernel_size: 2}

# Much arithmetic for each parameter suits this strategy, since the devices exchange every gradient.
net:
  - {op: halve, name: body, repeat: 3, width: 32 * 2 ** $i}
  - global_avg_pool
  - {op: linear, name: logits, out_features: $label.classes}
  - {op: cross_entropy, in: [logits, label]}
  - {op: accuracy, in: [logits, label]}

train:
  batch_size: 128 # 64 rows for each device
  epochs: 2
  optimizer: {type: adamw, lr: 3e-3} # each device keeps the moments of half the parameters
  schedule: {type: cosine, warmup_steps: 100}
  # Batch norm sees the whole batch. With false, each device normalises its own rows and waits less.
  sync_batch_norm: true

placement:
  devices: [cpu:0, cpu:1] # they divide the machine's cores
  strategy: data
