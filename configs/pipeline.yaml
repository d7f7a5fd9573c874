# Pipeline parallelism: each device holds one stage of the net, and the batch passes through in
# microbatches, so that the first stage works on one while the second works on the one before.
#
#   dfrun train configs/pipeline.yaml
#   dfrun train configs/pipeline.yaml --devices cpu:0         one device, to compare
#   dfrun train configs/pipeline.yaml --dump-graph=placed     where the net is cut
#   dfrun train configs/pipeline.yaml --steps 20 --trace pipeline.json     the overlap, for Perfetto

vars:
  dir: /usr/share/datasets/fashion-mnist
  width: 784 # that of the flat image, so that all layers are equal work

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
  dense:
    net:
      - {op: linear, name: fc, out_features: $width, init: kaiming_normal}
      - relu

# Many parameters suit this strategy: they stay where they are, and only activations travel.
net:
  - flatten
  - {op: dense, name: body, repeat: 8} # four layers for each stage
  - {op: linear, name: logits, out_features: $label.classes}
  - {op: cross_entropy, in: [logits, label]}
  - {op: accuracy, in: [logits, label]}

train:
  batch_size: 1024
  # Of 128 rows each. Their gradients are added up, so a step is that of the whole batch. With more, the
  # stages idle less at its start and end.
  microbatches: 8
  epochs: 3
  optimizer: {type: adamw, lr: 1e-3}
  schedule: {type: cosine, warmup_steps: 20}

placement:
  devices: [cpu:0, cpu:1]
  strategy: pipeline # cuts the net where the stages' work is most nearly equal
