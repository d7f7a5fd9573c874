# A convolutional net for Fashion-MNIST, and what `make demo` trains. It adds blocks and `repeat` to what
# mlp.yaml shows.
#
#   dfrun train configs/cnn.yaml --out runs/cnn
#   dfrun eval runs/cnn
#   dfrun train configs/cnn.yaml --devices cpu:0,cpu:1      uses both, if that is faster

vars:
  dir: /usr/share/datasets/fashion-mnist
  widths: [32, 64] # a var may be a list

inputs:
  # [channels, height, width]. The net is fed (pixel * scale - mean) / std.
  image: {shape: [1, 28, 28], scale: 1/255, mean: 0.29, std: 0.35}
  # Classes may have names, in the order of their numbers.
  label:
    classes: [top, trousers, pullover, dress, coat, sandal, shirt, sneaker, bag, boot]

data:
  train:
    arrays:
      image: $dir/train-images-idx3-ubyte.gz
      label: $dir/train-labels-idx1-ubyte.gz
  eval:
    arrays:
      image: $dir/t10k-images-idx3-ubyte.gz
      label: $dir/t10k-labels-idx1-ubyte.gz

# A block is a small net that is used like an op.
blocks:
  halve:
    args: {width: null} # an argument's default; null makes it required
    net:
      # Batch norm subtracts the mean, which would cancel a bias.
      - {op: conv2d, name: conv, out_channels: $width, kernel_size: 3, padding: 1, bias: false}
      - {op: batch_norm, name: norm}
      - relu
      - {op: max_pool2d, kernel_size: 2}

net:
  # `repeat` chains copies, each with its own parameters: body.0.conv.weight, body.1.conv.weight.
  # `$i` is the copy's number.
  - op: halve
    name: body
    repeat: 2
    width: $widths[$i] # [32, 14, 14], then [64, 7, 7]
  - flatten
  - {op: linear, name: hidden, out_features: 128}
  - relu
  - {op: dropout, p: 0.2} # only in training
  - {op: linear, name: logits, out_features: $label.classes}
  - {op: cross_entropy, in: [logits, label]}
  - {op: accuracy, in: [logits, label]}

train:
  batch_size: 128 # of the whole run, however many devices share it
  epochs: 3
  optimizer: {type: adamw, lr: 2e-3, weight_decay: 0.05}
  schedule: {type: cosine, warmup_steps: 100}
  no_decay: ["*.norm", "*.bias"] # patterns of parameters; YAML needs quotes around a leading *
