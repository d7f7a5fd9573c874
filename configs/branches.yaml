# Model parallelism: two equal branches that need nothing from each other, one on each device. They run at
# the same time, and dfrun adds the copies that bring their results together.
#
#   dfrun train configs/branches.yaml
#   dfrun train configs/branches.yaml --place right=cpu:0     both on one device, to compare
#   dfrun train configs/branches.yaml --dump-graph=placed     where each node is, and why
#   dfrun train configs/branches.yaml --dump-graph=copies     the copies that follow from that

vars:
  dir: /usr/share/datasets/fashion-mnist

inputs:
  # Each device is fed the rows that it reads, so the image is never copied between them.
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
  tower:
    net:
      - {op: halve, name: body, repeat: 3, width: 32 * 2 ** $i}
      - global_avg_pool # leaves 128 numbers a sample to cross between the devices

net:
  # A block's `device` holds for every node inside it.
  - {op: tower, name: left, in: image, device: cpu:0}
  - {op: tower, name: right, in: image, device: cpu:1}
  # Without parameters or a device of its own, this follows its first input to cpu:0.
  - {op: concat, in: [left, right]}
  - {op: linear, name: logits, out_features: $label.classes} # on the default device, cpu:0
  - {op: cross_entropy, in: [logits, label]}
  - {op: accuracy, in: [logits, label]}

train:
  batch_size: 128
  epochs: 2
  optimizer: {type: adamw, lr: 3e-3}
  schedule: {type: cosine, warmup_steps: 100}
