# A residual net for Fashion-MNIST. It adds branches, blocks that call blocks, `if` and augmentation to
# what cnn.yaml shows.
#
#   dfrun train configs/resnet.yaml
#   dfrun train configs/resnet.yaml --set depth=3 --epochs 20      ResNet-20's layout
#   dfrun train configs/resnet.yaml --devices cpu:0,cpu:1 --strategy pipeline --set train.microbatches=4

vars:
  dir: /usr/share/datasets/fashion-mnist
  width: 16 # channels of the first stage; each later one doubles them
  depth: 1 # residual units in a stage

inputs:
  image:
    shape: [1, 28, 28]
    scale: 1/255
    standardize: true
    augment: {hflip: true, crop_padding: 1} # training only: mirror at random, and shift by up to a pixel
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
  normed_conv:
    args: {channels: null, size: 3, stride: 1}
    net:
      - op: conv2d
        name: conv
        out_channels: $channels
        kernel_size: $size
        stride: $stride
        padding: $size // 2
        bias: false
        init: kaiming_normal
      - {op: batch_norm, name: norm}

  residual:
    args: {channels: null, stride: 1}
    net:
      - {op: normed_conv, name: first, channels: $channels, stride: $stride}
      - relu
      - {op: normed_conv, name: second, channels: $channels}
      # A branch starts wherever `in` names an earlier node; `x` is the block's input. Where `if` is
      # false, a node hands its input on unchanged, so only a unit that shrinks the picture has this one.
      - {op: normed_conv, name: shortcut, in: x, if: $stride > 1, channels: $channels, size: 1, stride: 2}
      - {op: add, in: [second, shortcut]}
      - relu # a block's result is its last node

  stage:
    args: {channels: null, shrinks: true}
    net:
      - op: residual
        name: unit
        repeat: $depth # blocks see the vars too
        channels: $channels
        stride: 2 if $shrinks and $i == 0 else 1 # expressions are Python's

net:
  - {op: normed_conv, name: stem, channels: $width}
  - relu
  # Names nest: stages.2.unit.0.first.conv.weight. The pattern `stages.2` matches all of the last stage,
  # as in --place stages.2=cpu:1 or --set train.freeze=stages.2.
  - {op: stage, name: stages, repeat: 3, channels: $width * 2 ** $i, shrinks: $i > 0}
  - global_avg_pool
  - {op: linear, name: logits, out_features: $label.classes}
  - {op: cross_entropy, in: [logits, label], label_smoothing: 0.1}
  - {op: accuracy, in: [logits, label]}
  - {op: accuracy, name: top3, in: [logits, label], top_k: 3} # a name tells two of a kind apart

train:
  batch_size: 128
  epochs: 5
  optimizer: {type: sgd, lr: 0.2, momentum: 0.9, nesterov: true, weight_decay: 5e-4}
  schedule: {type: cosine, warmup_steps: 200}
  no_decay: ["*.norm", "*.bias"]
