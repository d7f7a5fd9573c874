# A small vision transformer for Fashion-MNIST: the picture becomes a sequence of patches, and attention
# mixes them.
#
#   dfrun train configs/vit.yaml
#   dfrun train configs/vit.yaml --set patch=4 --epochs 20       49 patches in place of 16

vars:
  dir: /usr/share/datasets/fashion-mnist
  patch: 7 # its side, in pixels
  width: 64
  layers: 4
  heads: 4

inputs:
  image: {shape: [1, 28, 28], scale: 1/255, mean: 0.29, std: 0.35, augment: {hflip: true}}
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
  encoder:
    net:
      - {op: layer_norm, name: norm1}
      - {op: linear, name: attn.qkv, out_features: 3 * $width} # queries, keys and values, side by side
      - {op: attention, num_heads: $heads} # not causal: each patch sees all the others
      - {op: linear, name: attn.proj, out_features: $width}
      - {op: add, name: attended, in: [x, attn.proj]}
      - {op: layer_norm, name: norm2}
      - {op: linear, name: mlp.fc1, out_features: 2 * $width}
      - gelu
      - {op: linear, name: mlp.fc2, out_features: $width}
      - {op: add, in: [attended, mlp.fc2]}

net:
  # Windows that do not overlap: one vector for each patch.
  - {op: conv2d, name: patch_embed, out_channels: $width, kernel_size: $patch, stride: $patch}
  - {op: flatten, start_dim: 2} # [width, patches]
  - {op: transpose, name: patches, dims: [1, 2]} # [patches, width]
  # An extra, trained position in front, which gathers what the head needs.
  - {op: parameter, name: cls_token, shape: [1, $width], init: {normal: 0.02}}
  - {op: concat, in: [cls_token, patches]}
  - {op: positional_embedding, name: positions, init: {normal: 0.02}}
  - {op: encoder, name: blocks, repeat: $layers}
  - {op: slice, end: 1}
  - flatten
  - {op: layer_norm, name: norm}
  - {op: linear, name: head, out_features: $label.classes}
  - {op: cross_entropy, in: [head, label], label_smoothing: 0.1}
  - {op: accuracy, in: [head, label]}

train:
  batch_size: 128
  epochs: 5
  optimizer: {type: adamw, lr: 3e-3, weight_decay: 0.05}
  schedule: {type: cosine, warmup_steps: 200}
  no_decay: ["*.bias", "*norm*", cls_token, positions]
