# A small net on made-up data, for trying a launcher before there is data on the cluster.
inputs:
  x: {shape: [64]}
  label: {classes: 4}
data:
  train: {synthetic: 65536}
  eval: {synthetic: 256}
net:
  - {op: linear, out_features: 256}
  - batch_norm
  - relu
  - {op: dropout, p: 0.1}
  - {op: linear, name: logits, out_features: $label.classes}
  - {op: cross_entropy, in: [logits, label]}
train: {batch_size: 96, steps: 200}
placement:
  strategy: data # `auto` would find that one device is fastest for a net this small
