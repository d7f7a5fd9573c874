# The smallest useful model: a perceptron with two hidden layers that sorts Fashion-MNIST's pictures into
# ten kinds of clothing. Start here; cnn.yaml and resnet.yaml add to it, and `man 5 dfrun` has every key.
#
#   dfrun check configs/mlp.yaml                    shapes, parameters and memory
#   dfrun train configs/mlp.yaml
#   dfrun train configs/mlp.yaml --set hidden=1024 --set train.optimizer.lr=5e-4

# Values with a name. `$name` uses one, and `--set name=VALUE` changes it.
vars:
  dir: /usr/share/datasets/fashion-mnist # where Debian's dataset-fashion-mnist puts its files
  hidden: 512

# What one sample is. The batch dimension is never written.
inputs:
  image:
    shape: [28, 28]
    scale: 1/255 # a number may be an expression
    standardize: true # learn the mean and deviation from the training rows, and keep them with the weights
  label:
    classes: 10 # having classes makes an input integer

# A file for each input, in IDX or .npy, gzipped or not. A relative path starts from this file's folder.
data:
  train:
    arrays:
      image: $dir/train-images-idx3-ubyte.gz
      label: $dir/train-labels-idx1-ubyte.gz
  eval:
    arrays:
      image: $dir/t10k-images-idx3-ubyte.gz
      label: $dir/t10k-labels-idx1-ubyte.gz

# Each node reads the one before it, and the first reads the first input. Input sizes are worked out.
net:
  - flatten # an op that needs no attributes is just its name
  - {op: linear, name: first, out_features: $hidden} # its parameters are first.weight and first.bias
  - relu
  - {op: linear, name: second, out_features: $hidden // 2}
  - relu
  - {op: linear, name: logits, out_features: $label.classes}
  # `in` names what a node reads. Training lowers the sum of the losses; a metric is only reported.
  - {op: cross_entropy, in: [logits, label]}
  - {op: accuracy, in: [logits, label]}

train:
  batch_size: 128
  epochs: 8
  optimizer: {type: adamw, lr: 1e-3}
  schedule: {type: linear} # from lr down to 0 at the last step
